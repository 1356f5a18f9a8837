"""Moving values into an order and back. Orders are constants to autograd."""

from typing import Self

import torch
from torch import Tensor

from unweather.ops.kernels import may_overwrite, needs_gradient, suit_kernels

_MOST_PLACES = 2**28  # that the kernels have bits for
_LONGEST_SIDE = 2**13  # for a sorting network, which grows faster than its line


class Order:
    """For each channel of (B, C, N), or for all at once, the place that each value is taken from.

    Sorts are ascending, and ties keep their places, so they are repeatable.

    >>> order = Order.of(torch.tensor([[[3, 1, 2]]]))
    >>> order.apply(torch.tensor([[[30, 10, 20]]])), order.undo(torch.tensor([[[10, 20, 30]]]))
    (tensor([[[10, 20, 30]]]), tensor([[[30, 10, 20]]]))
    """

    def __init__(self, index: Tensor, piles: int = 1) -> None:
        """`index` is (B, 1 or C, N), and each of its rows must be a permutation."""
        self.index, self._piles = index, piles

    def dealt(self, piles: int) -> Self:
        """Every n-th place from the first, then every n-th from the second, and so on."""
        return type(self)(self.index, piles)

    @classmethod
    def of(cls, keys: Tensor) -> Self:
        """Along the last axis."""
        keys = keys.detach()
        if suit_kernels(keys) and keys.shape[-1] <= _MOST_PLACES:
            from unweather.ops._cpu import sorting

            return cls(sorting.argsort(keys))
        return cls(keys.argsort(dim=-1, stable=True))

    @classmethod
    def of_planes(cls, keys: Tensor) -> Self:
        """For the pixels of (B, C, H, W): down each column, and then along each row."""
        keys, (height, width) = keys.detach(), keys.shape[2:]
        if suit_kernels(keys) and max(height, width) <= _LONGEST_SIDE:
            from unweather.ops._cpu import sorting

            return cls(sorting.argsort_planes(keys))
        keys, down = keys.sort(dim=2, stable=True)
        across = keys.argsort(dim=3, stable=True)
        return cls((down.gather(3, across) * width + across).flatten(2))

    def apply(self, x: Tensor, overwrite: bool = False) -> Tensor:
        """x is (B, C, N) or (B, parts, C, N). With `overwrite`, inference may write over it."""
        return self._move(x, False, overwrite)

    def undo(self, x: Tensor, overwrite: bool = False) -> Tensor:
        return self._move(x, True, overwrite)

    def _move(self, x: Tensor, undo: bool, overwrite: bool) -> Tensor:
        index, piles = self.index, self._piles
        if (
            suit_kernels(x)
            and x.dim() in (3, 4)
            and index.shape in [(len(x), rows, x.shape[-1]) for rows in (1, x.shape[-2])]
            and x.shape[-1] % piles == 0
        ):
            from unweather.ops._cpu import moving

            if needs_gradient(x):
                return moving.moved(x, index.int(), piles, undo)
            return moving.move(x, index.int(), piles, undo, overwrite and may_overwrite())
        if piles > 1:
            index = index.unflatten(2, (-1, piles)).mT.flatten(2)
        index = (index[:, None] if x.dim() == 4 else index).expand_as(x)
        return torch.empty_like(x).scatter_(-1, index, x) if undo else x.gather(-1, index)
