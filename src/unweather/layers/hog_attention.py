"""Window attention with a position bias that turns with the edges of the image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unweather import ops
from unweather.layers.parts import check_heads, check_positive, divisors


class HogBias(nn.Module):
    """The bias for query i and key j of one window, from their histograms h (see `ops.hog`):

        b(i, j) = Σ_k h_k(i) Q[head, k, j - i] + h_k(j) R[head, k, j - i]

    Q and R start at zero, so adding it to a trained network changes nothing at first.
    Maps (windows, window², bins), in row order, to (windows, heads, window², window²).
    """

    def __init__(self, heads: int, window: int = 8, bins: int = 8) -> None:
        super().__init__()
        self.window = window
        self.query_table = nn.Parameter(torch.zeros(heads, bins, (2 * window - 1) ** 2))
        self.key_table = nn.Parameter(torch.zeros(heads, bins, (2 * window - 1) ** 2))

    def forward(self, histograms: Tensor) -> Tensor:
        offsets = _offset_index(self.window, histograms.device)
        query, key = (
            table.index_select(2, offsets.flatten()).unflatten(2, offsets.shape)
            for table in (self.query_table, self.key_table)
        )
        histograms = histograms.to(query.dtype)
        from_queries = torch.einsum("wik,hkij->whij", histograms, query)
        return from_queries + torch.einsum("wjk,hkij->whij", histograms, key)


class HogAttention(nn.Module):
    """softmax(q kᵀ / √d + b) v within square windows, where b is a `HogBias`.

    A pixel on an edge can learn to attend along that edge, and flat regions get plain attention.
    Maps (B, C, H, W) of any size to the same shape. Normalisation and the residual connection are
    left to the caller. `heads` defaults to the most that keeps each at least 32 wide.

    >>> HogAttention(24)(torch.rand(1, 24, 5, 11), image=torch.rand(1, 3, 20, 44)).shape
    torch.Size([1, 24, 5, 11])
    """

    def __init__(
        self, channels: int, heads: int | None = None, window: int = 8, bins: int = 8
    ) -> None:
        super().__init__()
        check_positive(channels=channels, window=window, bins=bins)
        if heads is None:
            heads = max(count for count in divisors(channels) if count <= max(1, channels // 32))
        check_heads(channels, heads)
        self.heads, self.window, self.bins = heads, window, bins
        self.qkv = nn.Linear(channels, 3 * channels)
        self.prior = HogBias(heads, window, bins)
        self.project = nn.Linear(channels, channels)

    def forward(
        self, x: Tensor, image: Tensor | None = None, *, histogram: Tensor | None = None
    ) -> Tensor:
        """The guide is `image` at any size, or failing that x, which guides far less well.

        Layers of one level can share a `histogram` instead: `ops.hog` of the image at x's size.
        """
        batch, channels, height, width = x.shape
        if histogram is None:
            guide = x if image is None else F.adaptive_avg_pool2d(image.detach(), (height, width))
            histogram = ops.hog(guide, self.bins)
        if histogram.shape != (expected := (batch, self.bins, height, width)):
            raise ValueError(f"the histogram is {tuple(histogram.shape)}, not {expected}")

        bias = self.prior(self._windows(histogram))
        if height % self.window or width % self.window:
            padding = self._windows(x.new_ones(batch, 1, height, width)) == 0
            bias = bias.masked_fill(padding.mT.unsqueeze(1), -torch.inf)
        tokens = self.qkv(self._windows(x)).unflatten(2, (3 * self.heads, -1)).transpose(1, 2)
        query, key, value = tokens.chunk(3, dim=1)
        mixed = F.scaled_dot_product_attention(query, key, value, bias.to(query.dtype))
        mixed = self.project(mixed.transpose(1, 2).flatten(2))

        down, across, side = -(-height // self.window), -(-width // self.window), self.window
        grid = mixed.view(batch, down, across, side, side, channels).transpose(2, 3)
        merged: Tensor = grid.reshape(batch, down * side, across * side, channels)
        return merged[:, :height, :width].permute(0, 3, 1, 2)

    def _windows(self, x: Tensor) -> Tensor:
        """(B, C, H, W) to (windows, window², C), padded with zeros."""
        side = self.window
        if x.shape[2] % side or x.shape[3] % side:
            x = F.pad(x, (0, -x.shape[3] % side, 0, -x.shape[2] % side))
        grid: Tensor = x.unflatten(3, (-1, side)).unflatten(2, (-1, side))
        return grid.permute(0, 2, 4, 3, 5, 1).reshape(-1, side * side, x.shape[1])


def _offset_index(window: int, device: torch.device) -> Tensor:
    """For each pair (i, j) in a window, where j - i lies in a flat table of all offsets."""
    steps = torch.arange(window, device=device)
    place = (steps[:, None] * (2 * window - 1) + steps).flatten()
    return place - place[:, None] + place[-1]
