"""Attention over pixels that are sorted first: the core of Histoformer and of HOGformer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unweather.layers.parts import check_heads, convolution, unit_length
from unweather.ops import Order

Undo = Callable[[Tensor], Tensor]


class OrderedAttention(nn.Module, ABC):
    """With n heads, on (B, C, H, W):

    1. Rearrange the first half of the channels in space.
    2. Make q1, k1, q2, k2 and v by a 1x1 and a depthwise 3x3 convolution, and put the pixels of
       all five in one order.
    3. Cut each channel into n rows: of neighbouring ranks for q1 and k1 (bin-wise), and of every
       n-th rank for q2 and k2 (frequency-wise). With rows of unit length, S = t q kᵀ, and the
       result is exp(S) v / (1 + Σ exp(S)).
    4. Multiply the two results, undo the order, mix by a 1x1 convolution, and undo step 1.

    A subclass supplies the rearrangement and the order.
    """

    def __init__(self, channels: int, heads: int | None = None) -> None:
        super().__init__()
        if channels < 2:
            raise ValueError(f"half of the channels are rearranged: use 2 or more, not {channels}")
        self.heads = math.gcd(channels, 4) if heads is None else heads
        check_heads(channels, self.heads)
        self.temperature = nn.Parameter(torch.ones(self.heads, 1, 1))
        self.qkv = convolution(channels, 5 * channels)
        self.qkv_depthwise = convolution(5 * channels, 5 * channels, 3, groups=5 * channels)
        self.project = convolution(channels, channels)

    @abstractmethod
    def rearrange(self, half: Tensor) -> tuple[Tensor, Undo]:
        """Step 1 on (B, C // 2, H, W), and the function that puts pixels back."""

    @abstractmethod
    def sort_keys(self, values: Tensor) -> Tensor:
        """From v, what step 2 sorts by: (B, C, H, W), or (B, 1, H, W) for all channels at once."""

    def bins(self, x: Tensor) -> Tensor:
        """The bin of each pixel in step 3, from 0, in the shape of the sort keys."""
        order = self._project(x)[1]
        count = order.index.shape[2]
        ranks = order.undo(torch.arange(count, device=x.device).expand_as(order.index))
        return (ranks // -(-count // self.heads)).view(len(x), -1, *x.shape[2:])

    def _project(self, x: Tensor) -> tuple[tuple[Tensor, ...], Order, Undo]:
        half = x.shape[1] // 2
        rearranged, put_back = self.rearrange(x[:, :half])
        parts = self.qkv_depthwise(self.qkv(torch.cat([rearranged, x[:, half:]], 1))).chunk(5, 1)
        return parts, Order(self.sort_keys(parts[-1].detach()).flatten(2), 2), put_back

    def forward(self, x: Tensor) -> Tensor:
        half, (parts, order, put_back) = x.shape[1] // 2, self._project(x)
        pixels = x.shape[2] * x.shape[3]
        q1, k1, q2, k2, v = (
            F.pad(order.apply(part.flatten(2)), (0, -pixels % self.heads)) for part in parts
        )
        mixed = self._attend(q1, k1, v, bin_wise=True) * self._attend(q2, k2, v, bin_wise=False)

        out = self.project(order.undo(mixed[..., :pixels]).reshape(x.shape))
        return torch.cat([put_back(out[:, :half]), out[:, half:]], 1)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, bin_wise: bool) -> Tensor:
        (batch, channels, _), count = v.shape, self.heads

        def rows(x: Tensor) -> Tensor:
            cut = x.unflatten(2, (count, -1)) if bin_wise else x.unflatten(2, (-1, count)).mT
            return torch.reshape(cut, (batch, count, channels, -1))

        scores = unit_length(rows(q), -1) @ unit_length(rows(k), -1).mT * self.temperature
        # A further score of zero is the 1 in the denominator: a row may attend to nothing.
        weights = F.pad(scores, (0, 1)).softmax(-1)[..., :-1]
        out = (weights @ rows(v)).reshape(batch, channels, count, -1)
        return (out if bin_wise else out.mT).flatten(2)
