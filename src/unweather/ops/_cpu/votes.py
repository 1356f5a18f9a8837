"""HOGformer's sums over the channels of each pixel's gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from unweather.ops import memory
from unweather.ops._cpu.maths import Vector, direction
from unweather.ops._cpu.planes import filter_plane, frame_for, shifts_for
from unweather.ops._cpu.rows import copy, copy_rows, pitch_for
from unweather.ops._cpu.running import Array, helper, inlined, kernel, launch
from unweather.ops._cpu.simd import (
    LANES,
    floor,
    if_less,
    load,
    multiply_add,
    prefetch,
    repeat,
    sqrt,
    store,
)
from unweather.ops._cpu.threads import on_threads


def vote(x: Tensor, bins: int) -> Tensor:
    """(B, C, H, W) to the sums of m in each bin; with no bins, to the sum of m o."""
    (batch, channels, height, width), rows = x.shape, max(1, bins)
    out, pitch = memory.empty(batch, rows, height, width), pitch_for(width)
    sizes = bins, channels, height, width, pitch
    launch(_vote, batch * height, (rows + 10) * pitch, x, out, *sizes, zeroed=False)
    return out


class Vote(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bins: int) -> Tensor:
        ctx.save_for_backward(x)
        return vote(x, bins)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (x,), bins = ctx.saved_tensors, gradient.shape[1]
        frame, out = frame_for(x, 1), memory.empty(*x.shape)
        shifts = shifts_for(frame, 3)
        across = x.new_tensor([[1, 0, -1], [2, 0, -2], [1, 0, -1]])
        launch(
            _pass_back, len(x) * x.shape[1], (4 + bins) * frame.size,
            x, gradient, out, torch.cat([shifts, shifts + frame.size]),
            torch.cat([across, across.T]), bins, x.shape[1], *frame,
        )  # fmt: skip
        return out, None


@inlined
def _gradient(work: Array, middle: int, pitch: int) -> tuple[Vector, Vector, Vector]:
    """Sobel's, and its length."""
    top, bottom = middle - pitch, middle + pitch
    gx = load(work, top + 1) - load(work, top - 1)
    gx = gx + 2 * (load(work, middle + 1) - load(work, middle - 1))
    gx = gx + (load(work, bottom + 1) - load(work, bottom - 1))
    gy = load(work, bottom - 1) - load(work, top - 1)
    gy = gy + 2 * (load(work, bottom) - load(work, top))
    gy = gy + (load(work, bottom + 1) - load(work, top + 1))
    return gx, gy, sqrt(gx * gx + gy * gy + 1e-6)


@inlined
def _bin_of(turns: Vector, bins: int) -> Vector:
    chosen = floor(turns * bins)
    return if_less(chosen, bins, chosen, 0)


@helper
def _vote_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    """`work` is three rows of a channel and three of the next, m, gx, gy and the sums."""
    x, out, bins, channels, height, width, pitch = arguments
    rows, plane = max(1, bins), height * width
    lengths, across, down, sums = 7 * pitch, 8 * pitch, 9 * pitch, 10 * pitch
    for task in range(begin, end):
        image, y = task // height, task % height
        for place in range(0, sums + rows * pitch, LANES):
            store(work, place, repeat(0))
        # A channel is copied a turn early, because a load across two fresh stores waits long.
        for channel in range(channels + 1):
            at, to = (image * channels + channel) * plane, channel % 2 * 3 * pitch + LANES
            for row in range(max(0, y - 1), min(height, y + 2) if channel < channels else 0):
                copy(x, at + row * width, work, to + (row - y + 1) * pitch, width)
            if channel == 0:
                continue
            middle = (channel - 1) % 2 * 3 * pitch + LANES + pitch
            for place in range(0, width, LANES):
                prefetch(x, at + plane + (y + 1) * width + place)
                gx, gy, length = _gradient(work, middle + place, pitch)
                store(work, lengths + place, length)
                store(work, across + place, gx)
                store(work, down + place, gy)
            for at in range(across, across + width, LANES):
                store(work, at, direction(load(work, at), load(work, at + pitch)))
            for place in range(0, width, LANES):
                length, turns = load(work, lengths + place), load(work, across + place)
                chosen, to = _bin_of(turns, bins), sums + place
                if bins == 0:
                    store(work, to, multiply_add(length, turns, load(work, to)))
                for _ in range(bins):
                    store(work, to, load(work, to) + if_less(chosen * chosen, 0.5, length, 0))
                    chosen, to = chosen - 1, to + pitch
        copy_rows(work, sums, pitch, out, image * rows * plane + y * width, plane, rows, width)


@kernel
def _vote(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_vote_share, work, tasks, 1, arguments)


@helper
def _pass_back_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    """`work` is a plane, the gradients of its gx and gy, the result, and each bin's gradient."""
    x, gradient, out, shifts, adjoint, bins, channels, height, width, pitch, margin, size = (
        arguments
    )
    plane, count = height * width, height * pitch
    for task in range(begin, end):
        for bin in range(bins if task == begin or task % channels == 0 else 0):
            at, to = (task // channels * bins + bin) * plane, (4 + bin) * size + margin
            copy_rows(gradient, at, width, work, to, pitch, height, width)
        copy_rows(x, task * plane, width, work, margin, pitch, height, width)
        for place in range(margin, margin + count, LANES):
            gx, gy, length = _gradient(work, place, pitch)
            chosen, given = _bin_of(direction(gx, gy), bins), repeat(0)
            for bin in range(bins):
                given = if_less(chosen, bin, given, load(work, (4 + bin) * size + place))
            store(work, size + place, gx * (given / length))
            store(work, 2 * size + place, gy * (given / length))
        filter_plane(work, size + margin, shifts, adjoint, 0, np.float32(0), 3 * size, count)
        copy_rows(work, 3 * size, pitch, out, task * plane, width, height, width)


@kernel
def _pass_back(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_pass_back_share, work, tasks, 1, arguments)


voted: Callable[..., Tensor] = Vote.apply
