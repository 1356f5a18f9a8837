"""For training: two depthwise filters and the gate between them, in one pass each way.

The backward pass filters again, so that only the inputs are kept.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from unweather.ops import memory
from unweather.ops._cpu.maths import gelu, gelu_slope, mish, mish_slope, times_sigmoid
from unweather.ops._cpu.planes import correlate, filter_plane, frame_for, shifts_for
from unweather.ops._cpu.rows import copy_rows
from unweather.ops._cpu.running import Array, helper, inlined, kernel, launch, reordered
from unweather.ops._cpu.simd import LANES, get, load, put, store
from unweather.ops._cpu.threads import on_threads


def _run(x: Tensor, table: Tensor, flipped: Tensor, out: Tensor, *gradients: Tensor) -> None:
    scales = table.shape[2] == 26
    frame = frame_for(x, 1 if scales else 3)
    shifts = (
        (shifts_for(frame, 5, 1, 2), shifts_for(frame, 3, 2, 2))
        if scales
        else (shifts_for(frame, 7),) * 2
    )
    launch(
        _gate, len(x) * len(table), (5 * len(shifts[0]) + 2) * frame.size,
        x, table, flipped, out, *(gradients or (x.new_empty(0),) * 2), *shifts,
        len(table), len(shifts[0]), table.shape[2], *frame,
    )  # fmt: skip


class Gate(torch.autograd.Function):
    """`table` (C, 2, taps + 1) has the two filters, each padded and then followed by its bias.

    With 25 taps it is `gate_scales`' 5x5 and 3x3, and with 49 it is `gate_pairs`'.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, table: Tensor) -> Tensor:
        x = x.contiguous()
        ctx.save_for_backward(x, table)
        out = memory.empty(len(x), len(table) * (4 if table.shape[2] == 26 else 1), *x.shape[2:])
        _run(x, table, table, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, table = ctx.saved_tensors
        out, of_table = memory.empty(*x.shape), x.new_zeros(len(x), *table.shape)
        _run(x, table, table.flip(2), out, gradient, of_table)
        return out, of_table.sum(0)


@helper
def _activate(work: Array, first: int, apart: int, count: int, scales: bool, back: bool) -> None:
    """The filtered maps and the gradient lie `apart`. The results replace the filtered maps."""
    for at in range(first, first + count, LANES):
        feature, gate = load(work, at), load(work, at + apart)
        if not back:
            store(work, at, feature * mish(gate) if scales else times_sigmoid(gelu(feature), gate))
        elif scales:
            given = load(work, at + 2 * apart)
            store(work, at, given * mish(gate))
            store(work, at + apart, given * feature * mish_slope(gate))
        else:
            passed = times_sigmoid(load(work, at + 2 * apart), gate)
            store(work, at, passed * gelu_slope(feature))
            store(work, at + apart, times_sigmoid(passed * gelu(feature), 0 - gate))


@reordered
def _total(work: Array, at: int, count: int) -> Any:
    total = get(work, at)
    for place in range(at + 1, at + count):
        total += get(work, place)
    return total


@helper
def _filter_both(work: Array, task: int, arguments: Any) -> None:
    x, table, _, _, _, _, first_shifts, second_shifts = arguments[:8]
    channels, corners, entries, height, width, pitch, margin, size = arguments[8:]
    for side, shifts in enumerate((first_shifts, second_shifts)):
        taps, row = len(shifts) // corners, (2 * (task % channels) + side) * entries
        given, bias = side * corners * size + margin, get(table, row + entries - 1)
        for corner in range(corners):
            at = (_first_plane(task, side, channels, corners) + corner) * height * width
            copy_rows(x, at, width, work, given + corner * size, pitch, height, width)
        for corner in range(corners):
            own, to = shifts[corner * taps : (corner + 1) * taps], (2 * corners + corner) * size
            filter_plane(work, given, own, table, row, bias, given + to, height * pitch)


@helper
def _pass_back(work: Array, task: int, arguments: Any) -> None:
    _, _, flipped, out, _, of_table, first_shifts, second_shifts = arguments[:8]
    channels, corners, entries, height, width, pitch, margin, size = arguments[8:]
    count, spare = height * pitch, 5 * corners * size
    for side, shifts in enumerate((first_shifts, second_shifts)):
        taps, row = len(shifts) // corners, (2 * task + side) * entries
        given, last = side * corners * size + margin, row + entries - 1
        filtered, first = given + 2 * corners * size, last % len(flipped) + 1 - taps
        for corner in range(corners):
            own, at = shifts[corner * taps : (corner + 1) * taps], filtered + corner * size
            correlate(work, given, own, at, of_table, row, count)
            put(of_table, last, get(of_table, last) + _total(work, at, count))
            to = spare + side * size
            filter_plane(work, filtered, own, flipped, first, np.float32(0), to, count)
            if side and corners == 1:  # both filters saw the same plane
                for place in range(to, to + count, LANES):
                    store(work, place, load(work, place) + load(work, place - size))
            plane = _first_plane(task, side, channels, corners) + corner
            copy_rows(work, to, pitch, out, plane * height * width, width, height, width)


@inlined
def _first_plane(task: int, side: int, channels: int, corners: int) -> int:
    return corners * (task + (task // channels + side) * channels) if corners > 1 else task


@helper
def _gate_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    """`work` is five sets of planes: the two inputs, each of them filtered, and the gradient."""
    out, gradient = arguments[3:5]
    corners, _, height, width, pitch, margin, size = arguments[9:]
    apart, back = corners * size, len(gradient) > 0
    for task in range(begin, end):
        _filter_both(work, task, arguments)
        for corner in range(corners):
            at, result = (
                2 * apart + corner * size + margin,
                (task * corners + corner) * height * width,
            )
            if back:
                copy_rows(gradient, result, width, work, at + 2 * apart, pitch, height, width)
            # The gradient's zeros also clear what the filters left in the margins.
            _activate(work, at, apart, height * pitch + 4 * LANES, corners > 1, back)
            if not back:
                copy_rows(work, at, pitch, out, result, width, height, width)
        if back:
            _pass_back(work, task, arguments)


@kernel
def _gate(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_gate_share, work, tasks, 1, arguments)


gated: Callable[..., Tensor] = Gate.apply
