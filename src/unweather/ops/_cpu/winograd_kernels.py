"""Numba kernels for Winograd's F(4x4, 3x3) convolution (Lavin and Gray, CVPR 2016).

A 4x4 patch of output is A^T [(G g G^T) * (B^T d B)] A for a 6x6 patch of input d and a filter g:
36 products where the direct sum has 144. Each thread takes a few patches at a time through both
transforms and the 36 matrix products between them, so that nothing leaves the cache.

Maps are contiguous (B, H, W, C) float32, with C a multiple of LANES.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unweather.ops._cpu.pairs import from_integers, store_paired
from unweather.ops._cpu.rows import INT16_LENGTH, ROWS, paired_block, product_block
from unweather.ops._cpu.running import helper, inlined, kernel
from unweather.ops._cpu.simd import (
    LANES,
    ROUNDER,
    get,
    larger,
    largest_magnitude,
    load,
    multiply_add,
    prefetch,
    put,
    repeat,
    store,
    where_positive,
)
from unweather.ops._cpu.threads import FIXED, on_threads, row_of

Floats = NDArray[np.float32]

POINTS = 36
GROWTH = (10, 10, 10, 6, 6, 10)  # the most by which each row of B^T enlarges
RELU, ADD, GATE, KEEP = range(4)  # what `convolve` does to each sum before storing it


@inlined
def _input_transform(buffer: Floats, at: int, step: int) -> tuple[Any, ...]:
    """B^T along one axis: six values to six."""
    d0, d1, d2 = load(buffer, at), load(buffer, at + step), load(buffer, at + 2 * step)
    d3, d4 = load(buffer, at + 3 * step), load(buffer, at + 4 * step)
    d5 = load(buffer, at + 5 * step)
    even, odd = multiply_add(-4, d2, d4), multiply_add(-4, d1, d3)
    even_step, odd_step = d4 - d2, d3 - d1
    return (
        multiply_add(4, d0 - d2, even_step),
        even + odd,
        even - odd,
        multiply_add(2, odd_step, even_step),
        multiply_add(-2, odd_step, even_step),
        multiply_add(-4, odd_step, d5 - d3),
    )


@inlined
def _output_transform(buffer: Floats, at: int, step: int) -> tuple[Any, Any, Any, Any]:
    """A^T along one axis: six values to four."""
    m1, m2 = load(buffer, at + step), load(buffer, at + 2 * step)
    m3, m4 = load(buffer, at + 3 * step), load(buffer, at + 4 * step)
    near_sum, near_step, far_sum, far_step = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return (
        load(buffer, at) + near_sum + far_sum,
        multiply_add(repeat(2), far_step, near_step),
        multiply_add(repeat(4), far_sum, near_sum),
        multiply_add(repeat(8), far_step, near_step) + load(buffer, at + 5 * step),
    )


@inlined
def _gradient_transform(buffer: Floats, at: int, step: int) -> tuple[Any, ...]:
    """A along one axis: four values to six."""
    g0, g1 = load(buffer, at), load(buffer, at + step)
    g2, g3 = load(buffer, at + 2 * step), load(buffer, at + 3 * step)
    far_even, far_odd = multiply_add(4, g2, g0), multiply_add(4, g3, g1)
    return (
        g0,
        (g0 + g2) + (g1 + g3),
        (g0 + g2) - (g1 + g3),
        multiply_add(2, far_odd, far_even),
        multiply_add(-2, far_odd, far_even),
        g3,
    )


@inlined
def _store_six(out: Floats, to: int, pace: int, values: tuple[Any, ...]) -> None:
    for index in range(6):
        store(out, to + index * pace, values[index])


@helper
def _patch_count(x: Floats) -> int:
    return int(x.shape[0] * ((x.shape[1] + 3) // 4) * ((x.shape[2] + 3) // 4))


@helper
def _locate(x: Floats, patch: int) -> tuple[int, int, int]:
    """The image, top row and left column of a patch."""
    down, across = (x.shape[1] + 3) // 4, (x.shape[2] + 3) // 4
    return patch // (down * across), patch // across % down * 4, patch % across * 4


@inlined
def _find_patch(x: Floats, patch: int, margin: int, scratch: Floats) -> tuple[Floats, int, int]:
    """Its array, its corner and the step between its rows. Zeros lie outside `x`."""
    _, height, width, channels = x.shape
    image, top, left = _locate(x, patch)
    top, left, side, step = top - margin, left - margin, 4 + 2 * margin, width * channels
    at, copy = (image * height + top) * step + left * channels, POINTS * LANES
    if top >= 0 and left >= 0 and top + side <= height and left + side <= width:
        return x, at, step
    for row in range(side):
        for column in range(side):
            inside = 0 <= top + row < height and 0 <= left + column < width
            for channel in range(0, channels, LANES):
                offset = column * channels + channel
                value = load(x, at + row * step + offset) if inside else repeat(0)
                store(scratch, copy + row * side * channels + offset, value)
    return scratch, copy, side * channels


@helper
def _transform_patch(
    x: Floats, patch: int, margin: int, scratch: Floats, out: Floats, to: int, plane: int
) -> None:
    """B^T d B for a patch with a `margin` of 1, or A d A^T with none."""
    (source, at, step), channels = _find_patch(x, patch, margin, scratch), x.shape[3]
    for channel in range(0, channels, LANES):
        for column in range(4 + 2 * margin):
            start, spot = at + column * channels + channel, column * LANES
            if margin:
                _store_six(scratch, spot, 6 * LANES, _input_transform(source, start, step))
            else:
                _store_six(scratch, spot, 6 * LANES, _gradient_transform(source, start, step))
        for row in range(6):
            start, spot = to + 6 * row * plane + channel, 6 * row * LANES
            if margin:
                _store_six(out, start, plane, _input_transform(scratch, spot, LANES))
            else:
                _store_six(out, start, plane, _gradient_transform(scratch, spot, LANES))


@helper
def _round_patch(x: Floats, patch: int, scratch: Floats, out: Floats, to: int, plane: int) -> Any:
    """B^T d B as pairs of int16. Each point's unit is the one returned, times its two GROWTHs.

    Each lane's share of a point is at most INT16_LENGTH long, and so the whole is four times that.
    """
    (source, at, step), channels = _find_patch(x, patch, 1, scratch), x.shape[3]
    longest = repeat(0)
    for row in range(6):
        for column in range(0, 6, 2):
            start = at + row * step + column * channels
            left = right = repeat(0)
            for place in range(start, start + channels, LANES):
                left = multiply_add(load(source, place), load(source, place), left)
                other = load(source, place + channels)
                right = multiply_add(other, other, right)
                prefetch(source, place + 8 * channels)
                prefetch(source, place + 9 * channels)
            longest = larger(longest, larger(left, right))
    unit = np.sqrt(largest_magnitude(longest) + np.float32(1e-36)) / np.float32(INT16_LENGTH)
    scale = repeat(np.float32(1) / unit)
    for channel in range(0, channels, LANES):
        for column in range(6):
            values = _input_transform(source, at + column * channels + channel, step)
            _store_six(scratch, column * LANES, 6 * LANES, values)
        for row in range(6):
            values = _input_transform(scratch, 6 * row * LANES, LANES)
            for column in range(6):
                share = scale * (1 / (GROWTH[row] * GROWTH[column]))
                place = to + (6 * row + column) * plane + channel // 2
                store_paired(out, place, multiply_add(values[column], share, ROUNDER))
    return unit


@helper
def _finish_patch(
    sums: Floats, at: int, plane: int, scratch: Floats, unit: Any, bias: Floats, finish: int,
    other: Floats, out: Floats, patch: int,
) -> None:  # fmt: skip
    _, height, width, channels = out.shape
    image, top, left = _locate(out, patch)
    for channel in range(0, channels, LANES):
        for column in range(6):
            values = _output_transform(sums, at + column * plane + channel, 6 * plane)
            for row in range(4):
                store(scratch, (6 * row + column) * LANES, values[row])
        for row in range(min(4, height - top)):
            values = _output_transform(scratch, 6 * row * LANES, LANES)
            for column in range(4):
                if left + column < width:
                    to = ((image * height + top + row) * width + left + column) * channels + channel
                    value = multiply_add(values[column], unit, load(bias, channel))
                    if finish == ADD:
                        value = value + load(other, to)
                    elif finish != KEEP:
                        value = where_positive(value if finish == RELU else load(other, to), value)
                    store(out, to, value)
                    prefetch(out, to + 8 * channels)


@helper
def _multiply_block(
    a: Floats, a_at: int, a_row: int, a_step: int, b: Floats, b_at: int, b_step: int, depth: int,
    out: Floats, to: int, out_row: int, accumulate: bool,
) -> None:  # fmt: skip
    sums = product_block(a, a_at, a_row, a_step, b, b_at, b_step, depth)
    for row in range(ROWS):
        place = to + row * out_row
        store(out, place, sums[row] + load(out, place) if accumulate else sums[row])


@helper
def _multiply_points(
    inputs: Floats, filters: Floats, sums: Floats, channels: int, outputs: int, count: int,
    int16: bool,
) -> None:  # fmt: skip
    plane, items = inputs.shape[3], channels // 2 if int16 else channels
    for point in range(POINTS):
        for output in range(0, outputs, LANES):
            panel = (point * outputs + output) * (items + int16)
            for index in range(0, count, ROWS):
                at, to = point * plane + index * items, point * plane + index * outputs + output
                if not int16:
                    _multiply_block(
                        inputs, at, items, 1, filters, panel, LANES, items, sums, to, outputs, False
                    )
                    continue
                block = paired_block(inputs, at, items, 1, filters, panel, LANES, items)
                units = load(filters, panel + items * LANES)
                for row in range(ROWS):
                    store(sums, to + row * outputs, from_integers(block[row]) * units)


@helper
def _convolve_share(work: Floats, begin: int, end: int, arguments: Any) -> None:
    x, filters, bias, finish, other, out, group, int16 = arguments
    channels, plane = x.shape[3], work.shape[3]
    inputs, sums, scratch, units = work, work[1:], work[2:], POINTS * plane - group
    for first in range(begin, end, group):
        count = min(group, end - first)
        for index in range(count):
            unit, at = np.float32(1), index * channels
            if int16:
                unit = _round_patch(x, first + index, scratch, inputs, at // 2, plane)
            else:
                _transform_patch(x, first + index, 1, scratch, inputs, at, plane)
            put(scratch, units + index, unit)
        _multiply_points(inputs, filters, sums, channels, out.shape[3], count, int16)
        for index in range(count):
            unit, at = get(scratch, units + index), index * out.shape[3]
            _finish_patch(sums, at, plane, scratch, unit, bias, finish, other, out, first + index)


@helper
def _correlate_share(work: Floats, begin: int, end: int, arguments: Any) -> None:
    x, gradient, out, group = arguments
    channels, plane, rows = x.shape[3], work.shape[3], out.shape[2]
    inputs, gradients, scratch = work, work[1:], work[2:]
    thread = row_of(begin, _patch_count(x), len(out))
    for first in range(begin, end, group):
        count = min(group, end - first)
        for index in range(count):
            at = index * channels
            _transform_patch(x, first + index, 1, scratch, inputs, at, plane)
            _transform_patch(gradient, first + index, 0, scratch, gradients, at, plane)
        for point in range(POINTS):
            for row in range(0, rows, ROWS):
                to = ((thread * POINTS + point) * rows + row) * channels
                for channel in range(0, channels, LANES):
                    _multiply_block(
                        inputs, point * plane + row, 1, channels,
                        gradients, point * plane + channel, channels, count,
                        out, to + channel, channels, first > begin,
                    )  # fmt: skip


@kernel
def convolve(work: Floats, arguments: Any) -> None:
    """Convolve with (POINTS, M / LANES, C, LANES) transformed filters, `group` patches at a time.

    In int16 they are as from `weights.in_columns`. `work` is (threads, 3, 1, POINTS, more than
    group * max(M, C)).
    """
    x, group = arguments[0], arguments[6]
    on_threads(_convolve_share, work, _patch_count(x), group, arguments)


@kernel
def correlate(work: Floats, arguments: Any) -> None:
    """Each thread's part of the transformed filters' gradient.

    `out` is (threads, POINTS, C rounded up to ROWS, C); the rows past C are meaningless.
    """
    on_threads(_correlate_share, work, _patch_count(arguments[0]), FIXED, arguments)
