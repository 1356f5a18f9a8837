"""Moving float32 values into an int32 order, and back."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from unweather.ops import memory
from unweather.ops._cpu.rows import copy
from unweather.ops._cpu.running import Array, helper, inlined, kernel, launch
from unweather.ops._cpu.simd import LANES, get, prefetch, put
from unweather.ops._cpu.threads import on_threads


def move(x: Tensor, index: Tensor, piles: int, undo: bool, overwrite: bool = False) -> Tensor:
    """x is (B, ..., C, N), and index is (B, 1 or C, N)."""
    out = x if overwrite and x.is_contiguous() else memory.empty(*x.shape)
    batch, channels, count = len(x), *x.shape[-2:]
    launch(
        _move, batch * channels, count,
        x, index, out, undo, x.shape[1:-2].numel(), channels, index.shape[1], count, piles,
        zeroed=False,
    )  # fmt: skip
    return out


class Move(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, piles: int, undo: bool) -> Tensor:
        ctx.index, ctx.piles, ctx.undo = index, piles, undo
        return move(x, index, piles, undo)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return move(gradient, ctx.index, ctx.piles, not ctx.undo), None, None, None


@inlined
def _within(index: Array, at: int, count: int) -> Any:
    """An order that is no permutation must still stay inside the buffer."""
    return min(np.uint32(get(index, at)), np.uint32(count - 1))


@inlined
def _move_row(
    work: Array, x: Array, out: Array, at: int, index: Array, order: int, count: int, piles: int,
    undo: bool, following: int,
) -> None:  # fmt: skip
    """Only the copy in `work`, which is in the cache, is visited out of turn."""
    height = count // piles
    if not undo:
        copy(x, at, work, 0, count)
    for pile in range(piles):
        row, first = at + pile * height, order + pile
        if undo:
            for place in range(height):
                put(work, _within(index, first + place * piles, count), get(x, row + place))
            continue
        for line in range(0, height - height % LANES, LANES):
            prefetch(x, row + following + line)
            for place in range(line, line + LANES):
                put(out, row + place, get(work, _within(index, first + place * piles, count)))
        for place in range(height - height % LANES, height):
            put(out, row + place, get(work, _within(index, first + place * piles, count)))
    if undo:
        copy(work, 0, out, at, count)


@helper
def _move_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    x, index, out, undo, parts, channels, orders, count, piles = arguments
    for task in range(begin, end):
        image, channel = task // channels, task % channels
        order = (image * orders + channel % orders) * count
        for part in range(parts):
            at = ((image * parts + part) * channels + channel) * count
            following = count * (channels if part + 1 < parts else 1 - part * channels)
            _move_row(work, x, out, at, index, order, count, piles, undo, following)


@kernel
def _move(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_move_share, work, tasks, 1, arguments)


moved: Callable[..., Tensor] = Move.apply
