"""Attention over pixels that are sorted first: the core of Histoformer and of HOGformer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unweather import ops
from unweather.layers.parts import add_to, check_heads, convolution, is_dense, is_hooked, weight_of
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

    shares_order: ClassVar[bool]
    """All channels have the same one. With one head it then changes nothing, and is skipped."""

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
        front = self.rearrange(x[:, : x.shape[1] // 2])[0]
        index = self._order(ops.spread_in_pairs(front, x, *self._filters())[:, -1]).index
        count = index.shape[2]
        ranks = Order(index).undo(torch.arange(count, device=x.device).expand_as(index))
        bins = ranks[..., : x.shape[2] * x.shape[3]] // (count // self.heads)
        return bins.reshape(len(x), -1, *x.shape[2:])

    def forward(self, x: Tensor, *, around: ops.Norm | None = None) -> Tensor:
        """With a norm `around` it, x + forward(norm(x)) in less memory."""
        half = x.shape[1] // 2
        out, put_back = self._mix(x, around)
        if not ops.may_overwrite():
            front, rest = out.split([half, x.shape[1] - half], 1)
            out = torch.cat([put_back(front), rest], 1)
        else:
            # Without the axis of a batch of one, PyTorch sees when it is already in its place.
            out[:, :half].squeeze(0).copy_(put_back(out[:, :half]).squeeze(0))
        return out if around is None else add_to(out, x)

    def _filters(self) -> tuple[Tensor, Tensor]:
        return weight_of(self.qkv), weight_of(self.qkv_depthwise)

    def _mix(self, x: Tensor, norm: ops.Norm | None) -> tuple[Tensor, Undo]:
        """All but the last undoing."""
        shape, project = x.shape, self.project
        plain = is_dense(project) and project.bias is None
        bare = norm is not None and plain and not is_hooked(project)
        x = x if norm is None else norm(x)
        front, put_back = self.rearrange(x[:, : x.shape[1] // 2])
        if self.heads == 1 and self.shares_order:
            first, second, v = ops.compare_spread(front, x, *self._filters(), self.temperature)
            then = project.weight if bare else None
            mixed = ops.product_of_mixes(first, second, v, overwrite=True, then=then).reshape(shape)
            return mixed if bare else project(mixed.contiguous()), put_back
        parts = ops.spread_in_pairs(front, x, *self._filters())
        del front, x  # the next steps need their memory
        attend = self._attend_as_one if self.heads == 1 else self._attend_in_bins
        mixed = attend(parts.flatten(3), self._order(parts[:, -1])).reshape(shape).contiguous()
        out = ops.pointwise(mixed, project.weight, overwrite=True) if bare else project(mixed)
        return out, put_back

    def _order(self, v: Tensor) -> Order:
        return Order.of(self._whole_bins(self.sort_keys(v.detach()).flatten(2), math.inf))

    def _whole_bins(self, x: Tensor, filler: float) -> Tensor:
        missing = -x.shape[-1] % self.heads
        if self.heads > 1 and (ops.is_recorded() or missing):
            return F.pad(x, (0, missing), value=filler)
        return x

    def _attend_as_one(self, parts: Tensor, order: Order) -> Tensor:
        """With one head, both kinds of row are whole channels."""
        *pairs, v = ops.in_pairs(order.apply(parts, overwrite=True))
        first, second = (ops.affinities(self.temperature, *pair) for pair in pairs)
        return order.undo(ops.product_of_mixes(first, second, v, overwrite=True), overwrite=True)

    def _attend_in_bins(self, parts: Tensor, order: Order) -> Tensor:
        first, second, v = ops.in_pairs(self._whole_bins(parts, 0))
        one, other = self._attend(first, v, order), self._attend(second, v, order.dealt(self.heads))
        both = one.mul_(other) if ops.may_overwrite() else one * other
        return both[..., : parts.shape[3]]

    def _attend(self, pair: tuple[Tensor, ...], v: Tensor, order: Order) -> Tensor:
        rows = (self._rows(order.apply(part, overwrite=True)) for part in pair)
        weights, values = ops.affinities(self.temperature, *rows), self._rows(order.apply(v))
        mixed = ops.mix_rows(weights, values, overwrite=True)
        return order.undo(mixed.reshape(v.shape), overwrite=True)

    def _rows(self, x: Tensor) -> Tensor:
        return x.reshape(x.shape[0] * self.heads, x.shape[1], -1)
