"""A 1x1 expansion, a depthwise filter and a 1x1 projection, one row of the picture at a time.

The expanded rows live in a ring that is as high as the filter, so the wide maps never exist.
"""

from typing import Any

import torch
from numba import prange
from torch import Tensor

from unweather.ops import memory
from unweather.ops._cpu.maths import Vector, gelu, mish, times_sigmoid
from unweather.ops._cpu.rows import ROWS, copy, copy_rows, multiply, pitch_for
from unweather.ops._cpu.running import Array, helper, inlined, kernel, launch, share
from unweather.ops._cpu.simd import LANES, get, load, multiply_add, repeat, store

SPREAD, SCALES, PAIRS, DENSE = range(4)
"""The filters. Their taps, for each channel or each four that a shuffle makes one:

SPREAD: 9. There is no projection.
SCALES: 25 for a, 9 for b, and its weight in the shared part; after all, that part's bias. The
    filtered channels are followed by the four of gelu(shared).
PAIRS: 49 and a bias for the feature, and the same for the gate.
DENSE: none, and no expansion. The projection takes the nine shifts of each channel.
"""


def run(
    kind: int, front: Tensor, x: Tensor, expand: Tensor, taps: Tensor, project: Tensor,
    expanded: int, outputs: int,
) -> Tensor:  # fmt: skip
    """The weights are panels. The channels of `front` take the place of the first of x."""
    (batch, channels, height, width), reach = x.shape, 3 if kind == PAIRS else 1
    out, pitch = memory.empty(batch, outputs, height, width), pitch_for(width)
    filtered = 1 if kind == SPREAD else project.shape[1] - 1
    heights = [1, channels, filtered, (outputs + ROWS) * (kind != SPREAD)]
    heights += [expanded + ROWS] * (2 * reach + 2)
    starts = torch.tensor(heights).cumsum(0) * pitch
    launch(
        _strips, batch * height, int(starts[-1]),
        kind, front, x, expand, taps, project, out, starts, front.shape[1] * (front is not x),
        channels, expanded, filtered, outputs, height, width, pitch,
    )  # fmt: skip
    return out


@inlined
def _three_by_three(work: Array, rows: Any, at: int, taps: Array, first: int) -> Vector:
    total = repeat(0)
    for row in range(3):
        middle, tap = rows[row] + at, first + 3 * row
        line = get(taps, tap) * load(work, middle - 1)
        line = multiply_add(get(taps, tap + 1), load(work, middle), line)
        line = multiply_add(get(taps, tap + 2), load(work, middle + 1), line)
        total = total + line if row else line
    return total


@inlined
def _five_across(
    work: Array, even: int, odd: int, taps: Array, first: int, left: Vector, right: Vector
) -> tuple[Vector, Vector]:
    """One row of a 5x5 filter, on a shuffled row whose even and odd columns lie apart."""
    for step in range(3):
        at_even, at_odd, tap = load(work, even + step - 1), load(work, odd + step - 1), 2 * step
        left = multiply_add(get(taps, first + tap), at_even, left)
        right = multiply_add(get(taps, first + tap), at_odd, right)
        if step < 2:
            left = multiply_add(get(taps, first + tap + 1), at_odd, left)
        if step > 0:
            right = multiply_add(get(taps, first + tap - 1), at_even, right)
    return left, right


@helper
def _gate_scales(
    work: Array, rows: Any, taps: Array, half: int, to: int, pitch: int, width: int, shares: bool
) -> None:
    lower = 2 * pitch
    shuffled = rows[0], rows[0] + lower, rows[1], rows[1] + lower, rows[2], rows[2] + lower
    for channel in range(half // 4):
        first, begin = 35 * channel, 4 * channel * pitch
        for at in range(begin, begin + width, LANES):
            s0 = s1 = s2 = s3 = repeat(0)
            for row in range(5):
                top, bottom, tap = shuffled[row] + at, shuffled[row + 1] + at, first + 5 * row
                s0, s1 = _five_across(work, top, top + pitch, taps, tap, s0, s1)
                s2, s3 = _five_across(work, bottom, bottom + pitch, taps, tap, s2, s3)
            for corner, total in enumerate((s0, s1, s2, s3)):
                store(work, to + at + corner * pitch, total)
        for at in range(begin, begin + 4 * pitch, pitch):
            for place in range(at, at + width, LANES):
                gate = _three_by_three(work, rows, place + half * pitch, taps, first + 25)
                store(work, to + place, load(work, to + place) * mish(gate))
    if shares:
        for at in range(to, to + 4 * pitch, pitch):
            for place in range(at, at + width, LANES):
                total = repeat(get(taps, 35 * (half // 4)))
                for channel in range(half // 4):
                    value = load(work, place + 4 * channel * pitch)
                    total = multiply_add(get(taps, 35 * channel + 34), value, total)
                store(work, place + half * pitch, gelu(total))


@helper
def _gate_pairs(
    work: Array, rows: Any, taps: Array, channels: int, to: int, pitch: int, width: int
) -> None:
    for channel in range(channels):
        first, begin = 100 * channel, channel * pitch
        for at in range(begin, begin + width, 2 * LANES):
            f0 = f1 = repeat(get(taps, first + 49))
            g0 = g1 = repeat(get(taps, first + 99))
            for row in range(7):
                start, tap = rows[row] + at - 3, first + 7 * row
                for column in range(7):
                    x0, x1 = load(work, start + column), load(work, start + column + LANES)
                    feature, gate = get(taps, tap + column), get(taps, tap + column + 50)
                    f0, f1 = multiply_add(feature, x0, f0), multiply_add(feature, x1, f1)
                    g0, g1 = multiply_add(gate, x0, g0), multiply_add(gate, x1, g1)
            store(work, to + at, times_sigmoid(gelu(f0), g0))
            store(work, to + at + LANES, times_sigmoid(gelu(f1), g1))


@inlined
def _slot(starts: Array, row: int, height: int, slots: int) -> int:
    """Where an expanded row lies. The slot after the ring stays zero."""
    return get(starts, 3 + (row % slots if 0 <= row < height else slots))  # type: ignore


@helper
def _strips_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    kind, front, x, expand, taps, project, out, starts = arguments[:8]
    replaced, channels, expanded, filtered, outputs, height, width, pitch = arguments[8:]
    given, gated, projected = get(starts, 0), get(starts, 1), get(starts, 2)
    reach, plane = 3 if kind == PAIRS else 1, height * width
    slots = 2 * reach + 1
    for task in range(begin, end):
        image, y = task // height, task % height
        fresh, to = task == begin or y == 0, image * outputs * plane + y * width
        for row in range(max(0, y - reach) if fresh else y + reach, min(height, y + reach + 1)):
            at, slot = image * replaced * plane + row * width, _slot(starts, row, height, slots)
            copy_rows(front, at, plane, work, given, pitch, replaced, width)
            at, rest = (image * channels + replaced) * plane + row * width, channels - replaced
            if kind == DENSE:
                copy_rows(x, at, plane, work, slot, pitch, channels, width)
                continue
            copy_rows(x, at, plane, work, given + replaced * pitch, pitch, rest, width)
            multiply(expand, 0, expanded, channels, work, given, slot, pitch, width)
            if width % LANES:
                for channel in range(expanded):
                    store(work, slot + channel * pitch + width, repeat(0))
        near = (
            _slot(starts, y - 1, height, slots),
            _slot(starts, y, height, slots),
            _slot(starts, y + 1, height, slots),
        )
        if kind == SPREAD:
            for channel in range(expanded):
                for place in range(0, width, LANES):
                    value = _three_by_three(work, near, channel * pitch + place, taps, 9 * channel)
                    if place + LANES <= width:
                        store(out, to + channel * plane + place, value)
                    else:
                        store(work, gated, value)
                        copy(work, gated, out, to + channel * plane + place, width - place)
            continue
        if kind == DENSE:
            for tap in range(9):
                at = near[tap // 3] + tap % 3 - 1
                copy_rows(work, at, pitch, work, gated + tap * pitch, 9 * pitch, channels, width)
        elif kind == SCALES:
            half = expanded // 2
            _gate_scales(work, near, taps, half, gated, pitch, width, filtered > half)
        else:
            above = _slot(starts, y - 3, height, slots), _slot(starts, y - 2, height, slots)
            below = _slot(starts, y + 2, height, slots), _slot(starts, y + 3, height, slots)
            _gate_pairs(work, above + near + below, taps, expanded, gated, pitch, width)
        multiply(project, 0, outputs, filtered, work, gated, projected, pitch, width)
        copy_rows(work, projected, pitch, out, to, plane, outputs, width)


@kernel
def _strips(work: Array, tasks: int, arguments: Any) -> None:
    for thread in prange(len(work)):
        _strips_share(*share(work, tasks, thread), arguments)
