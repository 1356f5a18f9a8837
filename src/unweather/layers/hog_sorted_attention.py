"""HOGformer's attention."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from unweather import ops
from unweather.layers.ordered_attention import OrderedAttention, Undo
from unweather.layers.parts import convolution

_BINS, _CELL = 9, 8


class HogSortedAttention(OrderedAttention):
    """Attention among pixels with like gradients: DHOGSA (Wu et al., AAAI 2026).

    m and o are the length of each channel's Sobel gradient and its direction, from 0 to 1. In half
    of the channels, the pixels of each 8x8 cell are sorted by Σ m (⌊9 o⌋ + 1), and a projection of
    the cell's 9-bin histogram is added. All pixels are then ordered by Σ m o of v and cut into
    bins. exp(S) v / (1 + Σ exp(S)), with S = t q kᵀ on rows of unit length, is taken across the
    bins and within them, and the two are multiplied: see `OrderedAttention`.

    Maps (B, C, H, W) of any size to the same shape. `heads` is also the number of bins; by
    default it is 4, 2 or 1, the first that divides the channels.

    >>> HogSortedAttention(24)(torch.rand(1, 24, 11, 13)).shape
    torch.Size([1, 24, 11, 13])
    """

    def __init__(self, channels: int, heads: int | None = None) -> None:
        super().__init__(channels, heads)
        self.embed_histogram = convolution(_BINS, channels // 2)

    def rearrange(self, half: Tensor) -> tuple[Tensor, Undo]:
        size = half.shape[2:]
        length, direction = _gradients(half)
        length, bins = _to_cells(length), _to_cells((direction * _BINS).floor() % _BINS)
        # In a cell that overhangs the map the padding sorts first, and pushes real pixels off the
        # edge. The published weights were trained that way.
        order = ops.Order((length * (bins + 1)).sum(1, keepdim=True), 4)

        votes = torch.stack([(length * (bins == bin)).mean((1, 4)) for bin in range(_BINS)], 1)
        histogram = votes / (votes.sum(1, keepdim=True) + 1e-8)
        embedded = self.embed_histogram(histogram.to(half.dtype))
        embedded = F.interpolate(embedded, size, mode="bilinear", align_corners=False)
        return (
            _from_cells(order.apply(_to_cells(half)), size) + embedded,
            lambda x: _from_cells(order.undo(_to_cells(x)), size),
        )

    def sort_keys(self, values: Tensor) -> Tensor:
        length, direction = _gradients(values)
        return (length * direction).sum(1, keepdim=True)


def _gradients(x: Tensor) -> tuple[Tensor, Tensor]:
    gx, gy = ops.sobel(ops.precise(x), border="constant")
    direction = (torch.atan2(gy.detach(), gx.detach()) + math.pi) / (2 * math.pi)
    return (gx * gx + gy * gy + 1e-6).sqrt(), direction


def _to_cells(x: Tensor) -> Tensor:
    """(B, C, H, W) to (B, C, H / 8, W / 8, 64), padded with zeros."""
    x = F.pad(x, (0, -x.shape[3] % _CELL, 0, -x.shape[2] % _CELL))
    grid: Tensor = x.unflatten(3, (-1, _CELL)).unflatten(2, (-1, _CELL))
    return grid.transpose(3, 4).flatten(4)


def _from_cells(cells: Tensor, size: torch.Size) -> Tensor:
    grid: Tensor = cells.unflatten(4, (_CELL, _CELL)).transpose(3, 4)
    return grid.flatten(4).flatten(2, 3)[..., : size[0], : size[1]]
