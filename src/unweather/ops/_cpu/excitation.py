"""The kernels behind `excite`. Each thread keeps to its own channels.

The second pass over a batch runs backwards, so that it starts with what is still in the cache.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from unweather.ops import memory
from unweather.ops._cpu.maths import times_sigmoid
from unweather.ops._cpu.rows import ROWS, add_rows, copy, product_block
from unweather.ops._cpu.running import Array, helper, inlined, kernel, launch
from unweather.ops._cpu.simd import (
    LANES,
    get,
    largest_lane,
    load,
    multiply_add,
    put,
    repeat,
    store,
    sum_of_lanes,
)
from unweather.ops._cpu.threads import FIXED, on_threads

Between = tuple[Array, Array, Array]
"""The spectrum, the hidden units and the gates, flat."""
_BLOCK = 1024  # of a long sum, which is added to the rest in float64


def forward(x: Tensor, *weights: Tensor) -> tuple[Tensor, Between]:
    """The weights are the filters, each channel's choice of them, and the two layers."""
    out, (batch, channels, units, _) = memory.empty(*x.shape), (sizes := _sizes(x, weights[2]))
    spectrum, hidden, gates = (np.empty(batch * n, np.float32) for n in (channels, units, channels))
    between = spectrum, hidden, gates
    arguments: tuple[Any, ...] = (*sizes, *between, x, out, *weights)
    launch(_forward, -(-channels // LANES), batch * units, *arguments, zeroed=False)
    return out, between


def backward(gradient: Tensor, between: Between, x: Tensor, *weights: Tensor) -> tuple[Any, ...]:
    """The gradients of x, the spectrum (as a flat array) and the two layers."""
    batch, channels, units, _ = sizes = _sizes(x, weights[2])
    of_spectrum, of_hidden = (np.empty(batch * n, np.float32) for n in (channels, units))
    of_x, of_layers = memory.empty(*x.shape), [torch.empty(each.shape) for each in weights[2:]]
    arguments: tuple[Any, ...] = (
        *sizes,
        *between,
        x,
        gradient,
        *weights,
        of_x,
        of_spectrum,
        of_hidden,
        *of_layers,
    )
    launch(_backward, -(-channels // LANES), batch * units, *arguments, zeroed=False)
    return of_x, of_spectrum, *of_layers


def _sizes(x: Tensor, reduce: Tensor) -> tuple[int, int, int, int]:
    batch, channels, height, width = x.shape
    return batch, channels, reduce.shape[0], height * width


@inlined
def _short_dot(a: Array, at: int, b: Array, beside: int, count: int) -> Any:
    even = odd = repeat(0)
    for step in range(count // (2 * LANES)):
        place = 2 * LANES * step
        even = multiply_add(load(a, at + place), load(b, beside + place), even)
        odd = multiply_add(load(a, at + place + LANES), load(b, beside + place + LANES), odd)
    if count & LANES:
        place = count - count % (2 * LANES)
        even = multiply_add(load(a, at + place), load(b, beside + place), even)
    total = sum_of_lanes(even + odd)
    for place in range(count - count % LANES, count):
        total += get(a, at + place) * get(b, beside + place)
    return total


@inlined
def _dot(a: Array, at: int, b: Array, beside: int, count: int) -> Any:
    if count <= _BLOCK:
        return _short_dot(a, at, b, beside, count)
    total = 0.0
    for start in range(0, count, _BLOCK):
        total += _short_dot(a, at + start, b, beside + start, min(_BLOCK, count - start))
    return np.float32(total)


@helper
def _product(left: Any, right: Any, result: Any, rows: int, columns: int, depth: int) -> None:
    """Each matrix is an array, a place in it and the step between rows. The left one has a step
    between columns too, so that it may be transposed."""
    (a, a_at, a_row, a_step), (b, b_at, b_row), (out, to, out_row) = left, right, result
    whole, block = columns - columns % LANES, ROWS if rows >= ROWS else 1
    for start in range(0, rows, block):
        row = min(start, rows - block)  # the last block overlaps the one before
        at, apart = a_at + row * a_row, a_row * (block > 1)
        for column in range(0, whole, LANES):
            sums = product_block(a, at, apart, a_step, b, b_at + column, b_row, depth)
            store(out, to + row * out_row + column, sums[0])
            if block > 1:
                for index in range(1, ROWS):
                    store(out, to + (row + index) * out_row + column, sums[index])
    for row in range(rows):
        for column in range(whole, columns):
            total = np.float32(0)
            for step in range(depth):
                factor = get(a, a_at + row * a_row + step * a_step)
                total += factor * get(b, b_at + step * b_row + column)
            put(out, to + row * out_row + column, total)


@helper
def _squeeze(work: Array, begin: int, end: int, arguments: Any) -> None:
    """Leaves in `work` what these channels give to the hidden units."""
    batch, channels, units, area, spectrum, _, _, x, _, filters, choice, reduce, _ = arguments
    low, high = begin * LANES, min(channels, end * LANES)
    for item in range(batch):
        for channel in range(low, high):
            plane = item * channels + channel
            put(spectrum, plane, _dot(x, plane * area, filters, get(choice, channel) * area, area))
    for unit in range(units):
        for item in range(batch):
            total = _dot(reduce, unit * channels + low, spectrum, item * channels + low, high - low)
            put(work, item * units + unit, total)


@helper
def _scale(work: Array, begin: int, end: int, arguments: Any) -> None:
    batch, channels, units, area, _, hidden, gates, x, out, _, _, _, expand = arguments
    low, high = begin * LANES, min(channels, end * LANES)
    for channel in range(low, high):
        for item in range(batch):
            total = _dot(expand, channel * units, hidden, item * units, units)
            put(gates, item * channels + channel, total)
    for item in range(batch - 1, -1, -1):
        first, stop = item * channels + low, item * channels + high
        for at in range(first, stop - high % LANES, LANES):
            store(gates, at, times_sigmoid(1, load(gates, at)))
        for at in range(stop - high % LANES, stop):
            put(gates, at, largest_lane(times_sigmoid(1, repeat(get(gates, at)))))
        for plane in range(first, stop):
            at, gate = plane * area, get(gates, plane)
            for step in range((area + LANES - 1) // LANES):
                place = at + min(step * LANES, area - LANES)
                store(out, place, load(x, place) * gate)


@helper
def _through_gates(work: Array, begin: int, end: int, arguments: Any) -> None:
    """Leaves in `work` what these channels give to the gradient of the hidden units."""
    batch, channels, units, area, _, hidden, gates, x, gradient = arguments[:9]
    expand, _, of_odds, _, _, of_expand = arguments[12:]
    low, high = begin * LANES, min(channels, end * LANES)
    for item in range(batch):
        for plane in range(item * channels + low, item * channels + high):
            gate, at = get(gates, plane), plane * area
            put(of_odds, plane, _dot(gradient, at, x, at, area) * gate * (np.float32(1) - gate))
    by_channel, by_item = (of_odds, low, 1, channels), (of_odds, low, channels, 1)
    count, at = high - low, low * units
    _product(by_channel, (hidden, 0, units), (of_expand, at, units), count, units, batch)
    _product(by_item, (expand, at, units), (work, 0, units), batch, units, count)


@helper
def _through_spectrum(work: Array, begin: int, end: int, arguments: Any) -> None:
    batch, channels, units, area, spectrum, _, gates, _, gradient = arguments[:9]
    filters, choice, reduce, _, of_x, of_spectrum, of_hidden, of_reduce, _ = arguments[9:]
    low, high = begin * LANES, min(channels, end * LANES)
    by_unit, by_item, count = (of_hidden, 0, 1, units), (of_hidden, 0, units, 1), high - low
    _product(by_unit, (spectrum, low, channels), (of_reduce, low, channels), units, count, batch)
    _product(by_item, (reduce, low, channels), (of_spectrum, low, channels), batch, count, units)
    for item in range(batch - 1, -1, -1):
        for channel in range(low, high):
            plane, beside = item * channels + channel, get(choice, channel) * area
            at, gate, amount = plane * area, get(gates, plane), get(of_spectrum, plane)
            for step in range((area + LANES - 1) // LANES):
                place = min(step * LANES, area - LANES)
                direct = load(gradient, at + place) * gate
                store(of_x, at + place, multiply_add(load(filters, beside + place), amount, direct))


@helper
def _gather_units(work: Array, out: Array, hidden: Array) -> None:
    """The threads' sum, where the hidden unit is not shut."""
    copy(work[0], 0, out, 0, len(out))
    for thread in range(1, len(work)):
        add_rows(work[thread], 0, 0, out, out, 0, 0, 1, len(out))
    for at in range(len(out)):
        if get(hidden, at) <= 0:
            put(out, at, 0)


@kernel
def _forward(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_squeeze, work, tasks, FIXED, arguments)
    _gather_units(work, arguments[5], arguments[5])
    on_threads(_scale, work, tasks, FIXED, arguments)


@kernel
def _backward(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_through_gates, work, tasks, FIXED, arguments)
    _gather_units(work, arguments[15], arguments[5])
    on_threads(_through_spectrum, work, tasks, FIXED, arguments)
