"""HOGformer's attention."""

from functools import partial

import torch.nn.functional as F
from torch import Tensor

from unweather import ops
from unweather.layers.ordered_attention import OrderedAttention, Undo
from unweather.layers.parts import convolution
from unweather.ops.votes import CELL

_BINS = 9


class HogSortedAttention(OrderedAttention):
    """Attention among pixels with like gradients: DHOGSA (Wu et al., AAAI 2026).

    m and o are the length of each channel's Sobel gradient and its direction, from 0 to 1. In half
    of the channels, the pixels of each 8x8 cell are sorted by Σ m (⌊9 o⌋ + 1), and a projection of
    the cell's 9-bin histogram is added. All pixels are then ordered by Σ m o of v and cut into
    bins. exp(S) v / (1 + Σ exp(S)), with S = t q kᵀ on rows of unit length, is taken across the
    bins and within them, and the two are multiplied: see `OrderedAttention`.

    Maps (B, C, H, W) of any size to the same shape. `heads` is also the number of bins; by
    default it is 4, 2 or 1, the first that divides the channels.

    >>> import torch
    >>> HogSortedAttention(24)(torch.rand(1, 24, 11, 13)).shape
    torch.Size([1, 24, 11, 13])
    """

    shares_order = True

    def __init__(self, channels: int, heads: int | None = None) -> None:
        super().__init__(channels, heads)
        self.embed_histogram = convolution(_BINS, channels // 2)

    def rearrange(self, half: Tensor) -> tuple[Tensor, Undo]:
        size, votes = half.shape[2:], _whole_cells(ops.direction_votes(half, _BINS))
        # In a cell that overhangs the map the padding sorts first, and pushes real pixels off the
        # edge. The published weights were trained that way.
        order, means = ops.rank_cells(votes)

        def moved(x: Tensor, move: Undo) -> Tensor:
            x = _whole_cells(x)
            return move(x.flatten(2)).reshape(x.shape)[..., : size[0], : size[1]]

        means = means / half.shape[1]
        histogram = means / (means.sum(1, keepdim=True) + 1e-8)
        embedded = self.embed_histogram(histogram.to(half.dtype))
        rearranged = ops.add_enlarged(moved(half, order.apply), embedded)
        return rearranged, lambda x: moved(x, partial(order.undo, overwrite=True))

    def sort_keys(self, values: Tensor) -> Tensor:
        return ops.weighted_direction(values)


def _whole_cells(x: Tensor) -> Tensor:
    missing = (0, -x.shape[3] % CELL, 0, -x.shape[2] % CELL)
    return F.pad(x, missing) if ops.is_recorded() or any(missing) else x
