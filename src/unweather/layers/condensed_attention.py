"""CODE's attention."""

from typing import cast

import torch
from torch import Tensor, nn

from unweather import ops
from unweather.layers.parts import check_positive, convolution, divisors, is_dense, weight_of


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

    def forward(self, x: Tensor, *, around: ops.Norm | None = None) -> Tensor:
        """With a norm `around` it, x + forward(norm(x)) in fewer passes."""
        first, last = self.squeeze_channels, self.spread_channels
        if around is None:
            out: Tensor = last(self._attend(first(x)))
            return out
        if not (is_dense(first) and is_dense(last)):
            return x + self.forward(around(x))
        squeezed = ops.normed_pointwise(x, around, weight_of(first), first.bias)
        return ops.add_pointwise(x, self._attend(squeezed), weight_of(last), last.bias)

    def _attend(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        x = self._squeeze(ops.pad_to_multiple(x, self.cell))
        # Dealt out, so that a head's channels come from across the groups.
        dealt = self.over_channels(_transpose_channels(x, x.shape[1] // self.groups))
        x = self._spread(self.over_positions(_transpose_channels(dealt, self.groups)))
        return x[:, :, :height, :width]

    # As matrix products, these two run several times faster than as grouped convolutions.
    def _squeeze(self, x: Tensor) -> Tensor:
        return self._mix_groups(self.squeeze_cells, ops.unshuffled(x, self.cell))

    def _spread(self, x: Tensor) -> Tensor:
        return ops.shuffled(self._mix_groups(self.spread_cells, x), self.cell)

    def _mix_groups(self, layer: nn.Conv2d, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        weights = weight_of(layer).reshape(self.groups, -1, channels // self.groups)
        rows = x.reshape(batch * self.groups, -1, height * width)
        weights = weights.expand(batch, -1, -1, -1).flatten(0, 1)
        mixed = ops.mix_rows(weights, rows).reshape(batch, -1, height, width)
        bias = cast(Tensor, layer.bias)[:, None, None]
        return mixed.add_(bias) if ops.may_overwrite() else mixed + bias.to(mixed.dtype)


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
        groups = self.temperature.shape[1] // self.slices
        gains, offsets, fuse, bias = (
            parameter.reshape(groups, x.shape[1] // groups, -1).permute(2, 0, 1)
            for parameter in (
                weight_of(self.qkv),
                self.qkv.bias,
                weight_of(self.fuse),
                self.fuse.bias,
            )
            if parameter is not None
        )
        slicing = ops.Slicing(
            gains.unflatten(0, (3, -1)),
            offsets.unflatten(0, (3, -1)),
            self.temperature.reshape(self.slices, groups),
            fuse,
            bias[0],
        )
        attend = ops.attend_over_positions if self.over_positions else ops.attend_over_channels
        return attend(x.flatten(2).unflatten(1, (groups, -1)), slicing).reshape(x.shape)
