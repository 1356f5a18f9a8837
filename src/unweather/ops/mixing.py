"""Biases for window attention, mixed from a few shapes or tables."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from unweather.ops.kernels import is_captured, may_overwrite, suit_kernels

# Fewer scores than this do not repay loading a kernel.
_KERNEL_FROM = 2**18


class Shaped(NamedTuple):
    """A bias as the factors that `mix_shapes` takes, so that it need not be written out."""

    codes: Tensor
    mixture: Tensor
    shapes: Tensor

    def fits(self, scores: Sequence[int]) -> bool:
        """Kernels check no bounds, so a wrong shape must go to PyTorch and fail there."""
        (windows, heads, places, keys), channels = scores, self.codes.shape[-1]
        return keys == places and [factor.shape for factor in self] == [
            (windows, places, channels),
            (heads, channels, 6),
            (places, 6, places),
        ]


def repays_kernel(scores: Sequence[int]) -> bool:
    return not is_captured() and math.prod(scores) >= _KERNEL_FROM


def mix_shapes(
    codes: Tensor,
    mixture: Tensor,
    shapes: Tensor,
    base: Tensor | None = None,
    overwrite: bool = False,
) -> Tensor:
    """base[w, h, i, j] + Σ codes[w, i, k] mixture[h, k, s] shapes[i, s, j], as (w, h, i, j).

    `base` is broadcast. With `overwrite`, inference may write the result over it.
    """
    (windows, places, _), (heads, _, count) = codes.shape, mixture.shape
    size = (windows, heads, places, places)
    overwrite = overwrite and base is not None and base.shape == size and may_overwrite()
    if base is not None and _suits_kernel(Shaped(codes, mixture, shapes), base, size):
        from unweather.ops._cpu.shapes import mix

        out = base if overwrite else base.new_empty(size)
        return mix(out, base, codes, mixture, shapes, softmax=False)
    # Mixing the codes first leaves a few products for each pair, and no table to lay out.
    amounts = codes.to(mixture.dtype) @ mixture.transpose(0, 1).flatten(1)
    bias = amounts.transpose(0, 1).reshape(places, -1, count).bmm(shapes)
    bias = bias.view(places, windows, heads, places).permute(1, 2, 0, 3)
    if base is None:
        return bias
    return base.add_(bias) if overwrite else base + bias.to(base)


def softmax_with_shapes(scores: Tensor, shaped: Shaped, plain: Callable[[], Tensor]) -> Tensor:
    """The softmax over the keys of `scores` plus that bias: in one pass, or else by `plain`.

    A bias of zero is left to `plain` too, so that it changes no bit.
    """
    if _suits_kernel(shaped, scores, scores.shape) and shaped.mixture.any():
        from unweather.ops._cpu.shapes import mix

        return mix(torch.empty_like(scores), scores, *shaped, softmax=True)
    return plain()


def _suits_kernel(shaped: Shaped, base: Tensor, size: Sequence[int]) -> bool:
    windows, heads, places, _ = size
    return (
        suit_kernels(base, *shaped, trains=False, worth=repays_kernel(size))
        and places % 16 == 0
        and shaped.fits(size)
        and base.shape in [(w, h, places, places) for w in (1, windows) for h in (1, heads)]
        and base.is_contiguous()
    )


def mix_tables(codes: Tensor, query: Tensor, key: Tensor | None) -> Tensor:
    """Σ_k codes[w, i, k] query[i, k, h, j] + codes[w, j, k] key[i, k, h, j], as (w, h, i, j)."""
    heads = query.shape[2]
    by_place = codes.transpose(0, 1)
    bias: Tensor = by_place.bmm(query.flatten(2)).unflatten(2, (heads, -1)).permute(1, 2, 0, 3)
    if key is None:
        return bias
    from_keys: Tensor = by_place.bmm(key.transpose(0, 3).flatten(2)).unflatten(2, (heads, -1))
    return bias + from_keys.permute(1, 2, 3, 0)
