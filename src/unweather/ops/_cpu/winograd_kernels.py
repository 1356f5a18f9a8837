"""Numba kernels for Winograd's F(4x4, 3x3) convolution (Lavin and Gray, CVPR 2016).

A 4x4 patch of output is A^T [(G g G^T) * (B^T d B)] A for a 6x6 patch of input d and a filter g:
36 products where the direct sum has 144. Each thread takes a few patches at a time through both
transforms and the 36 matrix products between them, so that nothing leaves the cache.

Maps are contiguous (B, H, W, C) float32, with C a multiple of LANES.
"""

from typing import Any

import numpy as np
from numba import prange
from numpy.typing import NDArray

from unweather.ops._cpu.rows import ROWS, product_block
from unweather.ops._cpu.running import helper, kernel
from unweather.ops._cpu.simd import (
    LANES,
    load,
    multiply_add,
    repeat,
    store,
    where_positive,
)

Floats = NDArray[np.float32]

POINTS = 36
RELU, ADD, GATE = range(3)  # what `convolve` does to each sum before storing it


@helper
def _input_transform(buffer: Floats, at: int, step: int, out: Floats, to: int, pace: int) -> None:
    """B^T along one axis: six values to six."""
    d0, d1, d2 = load(buffer, at), load(buffer, at + step), load(buffer, at + 2 * step)
    d3, d4 = load(buffer, at + 3 * step), load(buffer, at + 4 * step)
    d5 = load(buffer, at + 5 * step)
    even, odd = multiply_add(repeat(-4), d2, d4), multiply_add(repeat(-4), d1, d3)
    even_step, odd_step = d4 - d2, d3 - d1
    store(out, to, multiply_add(repeat(4), d0 - d2, even_step))
    store(out, to + pace, even + odd)
    store(out, to + 2 * pace, even - odd)
    store(out, to + 3 * pace, multiply_add(repeat(2), odd_step, even_step))
    store(out, to + 4 * pace, multiply_add(repeat(-2), odd_step, even_step))
    store(out, to + 5 * pace, multiply_add(repeat(-4), odd_step, d5 - d3))


@helper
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


@helper
def _gradient_transform(
    buffer: Floats, at: int, step: int, out: Floats, to: int, pace: int
) -> None:
    """A along one axis: four values to six."""
    g0, g1 = load(buffer, at), load(buffer, at + step)
    g2, g3 = load(buffer, at + 2 * step), load(buffer, at + 3 * step)
    far_even, far_odd = multiply_add(repeat(4), g2, g0), multiply_add(repeat(4), g3, g1)
    store(out, to, g0)
    store(out, to + pace, (g0 + g2) + (g1 + g3))
    store(out, to + 2 * pace, (g0 + g2) - (g1 + g3))
    store(out, to + 3 * pace, multiply_add(repeat(2), far_odd, far_even))
    store(out, to + 4 * pace, multiply_add(repeat(-2), far_odd, far_even))
    store(out, to + 5 * pace, g3)


@helper
def _patch_count(x: Floats) -> int:
    return int(x.shape[0] * ((x.shape[1] + 3) // 4) * ((x.shape[2] + 3) // 4))


@helper
def _locate(x: Floats, patch: int) -> tuple[int, int, int]:
    """The image, top row and left column of a patch."""
    down, across = (x.shape[1] + 3) // 4, (x.shape[2] + 3) // 4
    return patch // (down * across), patch // across % down * 4, patch % across * 4


@helper
def _transform_patch(
    x: Floats, patch: int, margin: int, scratch: Floats, out: Floats, to: int, plane: int
) -> None:
    """B^T d B for a patch with a `margin` of 1, or A d A^T with none; zeros lie outside `x`."""
    _, height, width, channels = x.shape
    image, top, left = _locate(x, patch)
    top, left, side = top - margin, left - margin, 4 + 2 * margin
    source, step = x, width * channels
    at = (image * height + top) * step + left * channels
    if top < 0 or left < 0 or top + side > height or left + side > width:
        copy = POINTS * LANES
        for row in range(side):
            for column in range(side):
                inside = 0 <= top + row < height and 0 <= left + column < width
                for channel in range(0, channels, LANES):
                    offset = column * channels + channel
                    value = load(x, at + row * step + offset) if inside else repeat(0)
                    store(scratch, copy + row * side * channels + offset, value)
        source, at, step = scratch, copy, side * channels
    for channel in range(0, channels, LANES):
        for column in range(side):
            start = at + column * channels + channel
            if margin:
                _input_transform(source, start, step, scratch, column * LANES, 6 * LANES)
            else:
                _gradient_transform(source, start, step, scratch, column * LANES, 6 * LANES)
        for row in range(6):
            start = to + 6 * row * plane + channel
            if margin:
                _input_transform(scratch, 6 * row * LANES, LANES, out, start, plane)
            else:
                _gradient_transform(scratch, 6 * row * LANES, LANES, out, start, plane)


@helper
def _finish_patch(
    sums: Floats,
    at: int,
    plane: int,
    scratch: Floats,
    bias: Floats,
    finish: int,
    other: Floats,
    out: Floats,
    patch: int,
) -> None:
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
                    value = values[column] + load(bias, channel)
                    if finish == ADD:
                        value = value + load(other, to)
                    else:
                        value = where_positive(value if finish == RELU else load(other, to), value)
                    store(out, to, value)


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
def _buffers(work: Floats, thread: int) -> tuple[Floats, Floats, Floats]:
    return work[3 * thread :], work[3 * thread + 1 :], work[3 * thread + 2 :]


@helper
def _share(x: Floats, work: Floats, thread: int) -> tuple[int, int]:
    patches, threads = _patch_count(x), work.shape[0] // 3
    return patches * thread // threads, patches * (thread + 1) // threads


@helper
def _convolve_share(
    x: Floats,
    filters: Floats,
    bias: Floats,
    finish: int,
    other: Floats,
    out: Floats,
    work: Floats,
    group: int,
    thread: int,
) -> None:
    channels, plane = x.shape[3], work.shape[3]
    inputs, sums, scratch = _buffers(work, thread)
    begin, end = _share(x, work, thread)
    for first in range(begin, end, group):
        count = min(group, end - first)
        for index in range(count):
            _transform_patch(x, first + index, 1, scratch, inputs, index * channels, plane)
        for point in range(POINTS):
            for channel in range(0, channels, LANES):
                panel = (point * channels + channel) * channels
                for index in range(0, count, ROWS):
                    at = point * plane + index * channels
                    _multiply_block(
                        inputs, at, channels, 1, filters, panel, LANES, channels,
                        sums, at + channel, channels, False,
                    )  # fmt: skip
        for index in range(count):
            at = index * channels
            _finish_patch(sums, at, plane, scratch, bias, finish, other, out, first + index)


@helper
def _correlate_share(
    x: Floats, gradient: Floats, out: Floats, work: Floats, group: int, thread: int
) -> None:
    channels, plane, rows = x.shape[3], work.shape[3], out.shape[2]
    inputs, gradients, scratch = _buffers(work, thread)
    begin, end = _share(x, work, thread)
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
def convolve(
    x: Floats,
    filters: Floats,
    bias: Floats,
    finish: int,
    other: Floats,
    out: Floats,
    work: Floats,
    group: int,
) -> None:
    """Convolve with (POINTS, C / LANES, C, LANES) transformed filters, `group` patches at a time.

    `work` is (3 * threads, 1, POINTS, more than group * C).
    """
    for thread in prange(work.shape[0] // 3):
        _convolve_share(x, filters, bias, finish, other, out, work, group, np.intp(thread))


@kernel
def correlate(x: Floats, gradient: Floats, out: Floats, work: Floats, group: int) -> None:
    """Each thread's part of the transformed filters' gradient.

    `out` is (threads, POINTS, C rounded up to ROWS, C); the rows past C are meaningless.
    """
    for thread in prange(work.shape[0] // 3):
        _correlate_share(x, gradient, out, work, group, np.intp(thread))
