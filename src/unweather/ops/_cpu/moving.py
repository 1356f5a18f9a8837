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


def move(x: Tensor, index: Tensor, undo: bool, overwrite: bool = False) -> Tensor:
    """x is (B, ..., C, N), and index is (B, 1 or C, N)."""
    out = x if overwrite and x.is_contiguous() else memory.empty(*x.shape)
    batch, channels, count = len(x), *x.shape[-2:]
    launch(
        _move, batch * channels, count,
        x, index, out, undo, x[0, ..., 0, 0].numel(), channels, index.shape[1], count,
        zeroed=False,
    )  # fmt: skip
    return out


class Move(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, undo: bool) -> Tensor:
        ctx.index, ctx.undo = index, undo
        return move(x, index, undo)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return move(gradient, ctx.index, not ctx.undo), None, None


@inlined
def _within(index: Array, at: int, count: int) -> Any:
    """An order that is no permutation must still stay inside the buffer."""
    return min(np.uint32(get(index, at)), np.uint32(count - 1))


@helper
def _move_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    x, index, out, undo, parts, channels, orders, count = arguments
    for task in range(begin, end):
        image, channel = task // channels, task % channels
        order = (image * orders + channel % orders) * count
        for part in range(parts):
            at = ((image * parts + part) * channels + channel) * count
            # Only the copy, which is in the cache, is visited out of turn.
            if undo:
                for place in range(count):
                    put(work, _within(index, order + place, count), get(x, at + place))
                copy(work, 0, out, at, count)
            else:
                copy(x, at, work, 0, count)
                following = at + count * (channels if part + 1 < parts else 1 - part * channels)
                for line in range(0, count - count % LANES, LANES):
                    prefetch(x, following + line)
                    for place in range(line, line + LANES):
                        put(out, at + place, get(work, _within(index, order + place, count)))
                for place in range(count - count % LANES, count):
                    put(out, at + place, get(work, _within(index, order + place, count)))


@kernel
def _move(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_move_share, work, tasks, arguments)


moved: Callable[..., Tensor] = Move.apply
