"""CODE's attention."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unweather import ops
from unweather.layers.parts import check_positive, convolution, divisors, unit_length


class CondensedAttention(nn.Module):
    """Global attention among superpixels, where it is cheap (Zhao et al., CVPR 2023).

    The channels are squeezed into G = C // `channel_squeeze` groups, and each group's cell of
    `cell` x `cell` pixels into r = cell² / `spatial_squeeze` values. On those P superpixels, with
    q, k and v of shape r x P, it attends over channels and then over positions:

        softmax(t q kᵀ) v, with rows of unit length;   v softmax(t qᵀ k)ᵀ, with such columns.

    The result is spread back over the pixels. Each channel is cut into `slices` on the way, which
    multiplies the heads. Time grows with P², but the P x P matrix is never stored.

    Maps (B, C, H, W) of any size to the same shape.

    >>> CondensedAttention(100)(torch.rand(1, 100, 20, 9)).shape
    torch.Size([1, 100, 20, 9])
    """

    def __init__(
        self,
        channels: int,
        cell: int = 8,
        spatial_squeeze: int = 4,
        channel_squeeze: int = 4,
        slices: int = 4,
    ) -> None:
        super().__init__()
        check_positive(channels=channels, cell=cell, channel_squeeze=channel_squeeze, slices=slices)
        if spatial_squeeze not in divisors(cell**2):
            raise ValueError(
                f"with a cell of {cell}, spatial_squeeze is one of {divisors(cell**2)}"
            )
        self.cell, self.groups = cell, max(1, channels // channel_squeeze)
        groups, condensed = self.groups, self.groups * cell**2 // spatial_squeeze
        self.squeeze_channels = convolution(channels, groups, bias=True)
        self.squeeze_cells = nn.Conv2d(groups, condensed, cell, stride=cell, groups=groups)
        self.over_channels = _SlicedAttention(condensed, groups, slices, over_positions=False)
        self.over_positions = _SlicedAttention(condensed, groups, slices, over_positions=True)
        self.spread_cells = convolution(condensed, groups * cell**2, groups=groups, bias=True)
        self.spread_channels = convolution(groups, channels, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        x = self.squeeze_cells(ops.pad_to_multiple(self.squeeze_channels(x), self.cell))
        # Dealt out, so that a head's channels come from across the groups.
        dealt = self.over_channels(_transpose_channels(x, x.shape[1] // self.groups))
        x = self.over_positions(_transpose_channels(dealt, self.groups))
        x = F.pixel_shuffle(self.spread_cells(x), self.cell)
        out: Tensor = self.spread_channels(x[:, :, :height, :width])
        return out


def _transpose_channels(x: Tensor, rows: int) -> Tensor:
    """Write the channels into a table of that many rows, and read them out by columns."""
    table: Tensor = x.unflatten(1, (rows, -1))
    return table.transpose(1, 2).flatten(1, 2)


class _SlicedAttention(nn.Module):
    def __init__(self, channels: int, groups: int, slices: int, over_positions: bool) -> None:
        super().__init__()
        self.slices, self.over_positions = slices, over_positions
        self.temperature = nn.Parameter(torch.ones(1, slices * groups, 1, 1))
        self.qkv = convolution(channels, 3 * slices * channels, groups=channels, bias=True)
        self.fuse = convolution(slices * channels, channels, groups=channels, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        heads = _transpose_channels(self.qkv(x), channels).reshape(
            batch, 3, self.temperature.shape[1], -1, height * width
        )
        # A copy, because `contiguous` leaves an axis of length 1 a stride that CUDA refuses.
        heads = heads.mT if self.over_positions else heads
        q, k, v = heads.clone(memory_format=torch.contiguous_format).unbind(1)
        q = (unit_length(q, -1) * self.temperature).to(v.dtype)
        mixed = F.scaled_dot_product_attention(q, unit_length(k, -1), v, scale=1.0)
        mixed = (mixed.mT if self.over_positions else mixed).reshape(batch, -1, height, width)
        out: Tensor = self.fuse(_transpose_channels(mixed, self.slices))
        return out
