"""Histoformer's attention."""

from torch import Tensor

from unweather.layers.ordered_attention import OrderedAttention, Undo
from unweather.ops import Order


class HistogramAttention(OrderedAttention):
    """Attention among pixels of like intensity, wherever they lie (Sun et al., ECCV 2024).

    Half of the channels are sorted along the height and then the width, so that the convolution
    which makes q, k and v mixes neighbours in value (the dynamic-range convolution). Each channel
    is then ordered by its own v and cut into bins. exp(S) v / (1 + Σ exp(S)), with S = t q kᵀ on
    rows of unit length, is taken across the bins and within them, and the two are multiplied:
    see `OrderedAttention`.

    Maps (B, C, H, W) of any size to the same shape. `heads` is also the number of bins; by
    default it is 4, 2 or 1, the first that divides the channels.

    >>> import torch
    >>> HistogramAttention(24)(torch.rand(1, 24, 7, 9)).shape
    torch.Size([1, 24, 7, 9])
    """

    shares_order = False

    def rearrange(self, half: Tensor) -> tuple[Tensor, Undo]:
        order, shape = Order.of_planes(half), half.shape
        return (
            order.apply(half.flatten(2)).reshape(shape),
            lambda x: order.undo(x.flatten(2), overwrite=True).reshape(shape),
        )

    def sort_keys(self, values: Tensor) -> Tensor:
        return values
