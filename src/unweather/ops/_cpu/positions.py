"""CODE's attention over positions, from the condensed map to the fused one."""

from typing import Any

import numpy as np
from torch import Tensor

from unweather.ops import memory
from unweather.ops._cpu.maths import FIXED_ONE, LOG2_E, exp2, rough_exp2
from unweather.ops._cpu.rows import (
    ROWS,
    copy_rows,
    moments,
    pitch_for,
    to_pairs,
    wide_paired_block,
    wide_product_block,
)
from unweather.ops._cpu.running import Array, helper, inlined, kernel, launch
from unweather.ops._cpu.simd import (
    SPAN,
    get,
    if_less,
    load_wide,
    multiply_add,
    repeat_wide,
    sqrt,
    store,
)
from unweather.ops._cpu.threads import on_threads
from unweather.ops.kernels import in_int16

HOTTEST = 60.0
"""Scores are cosines times the temperature. Up to this one, exp needs no maximum taken off,
and they fit in fixed point."""

_KEYS = 32 * ROWS
_VALUES = 4  # rows of the register block that sums them


def attend(x: Tensor, table: Tensor, fuse_bias: Tensor, temperature: Tensor) -> Tensor:
    """x is (B, G, r, P), and temperature is (slices, G).

    `table` (7, slices, G, r) is the gains of q, k and v, their offsets, and the fusing weight.
    """
    batch, groups, depth, places = x.shape
    out, pitch = memory.empty(*x.shape), pitch_for(places)
    launch(
        _attend, batch * groups, 5 * (depth + _VALUES) * pitch + (_KEYS + 2 * depth + 8) * SPAN,
        x, table, fuse_bias, temperature * LOG2_E, out,
        groups, len(temperature), depth, places, pitch, in_int16(),
    )  # fmt: skip
    return out


@helper
def _to_unit_columns(
    work: Array, at: int, pitch: int, depth: int, places: int, gain: float, int16: bool
) -> None:
    """Times the gain, and then rounded if asked."""
    for place in range(at, at + places, SPAN):
        zero, squares = moments(work, place, pitch, depth, False)
        length = sqrt(if_less(squares, 1e-24, 1e-24, squares))
        if int16:
            to_pairs(work, place, pitch, depth, zero, length / gain)
            continue
        scale = gain / length
        for row in range(depth):
            store(work, place + row * pitch, load_wide(work, place + row * pitch) * scale)


def _weighing_by(power: Any) -> Any:
    """In a loop of its own, with no branch, the function has the registers to itself."""

    @inlined
    def to_weights(work: Array, scores: int, count: int, total: Any) -> Any:
        for key in range(count):
            weight = power(load_wide(work, scores + key * SPAN))
            store(work, scores + key * SPAN, weight)
            total = total + weight
        return total

    return to_weights


_to_weights, _to_rough_weights = _weighing_by(exp2), _weighing_by(rough_exp2)


@inlined
def _add_values(work: Array, v: int, pitch: int, weights: int, count: int, to: int) -> None:
    s0, s1 = load_wide(work, to), load_wide(work, to + SPAN)
    s2, s3 = load_wide(work, to + 2 * SPAN), load_wide(work, to + 3 * SPAN)
    for key in range(count):
        weight = load_wide(work, weights + key * SPAN)
        s0 = multiply_add(get(work, v + key), weight, s0)
        s1 = multiply_add(get(work, v + pitch + key), weight, s1)
        s2 = multiply_add(get(work, v + 2 * pitch + key), weight, s2)
        s3 = multiply_add(get(work, v + 3 * pitch + key), weight, s3)
    for row, total in enumerate((s0, s1, s2, s3)):
        store(work, to + row * SPAN, total)


@helper
def _attend_from(
    work: Array, q: int, k: int, v: int, weights: int, sums: int, depth: int, places: int,
    pitch: int, int16: bool,
) -> None:  # fmt: skip
    """For one vector of queries: leaves the weighted means of v at `sums`."""
    queries = sums + (depth + _VALUES) * SPAN
    for row in range(depth):
        store(work, queries + row * SPAN, load_wide(work, q + row * pitch))
    for row in range(depth + _VALUES):
        store(work, sums + row * SPAN, repeat_wide(0))
    total = repeat_wide(0)
    for first in range(0, places, _KEYS):
        count = min(_KEYS, places - first)
        for key in range(0, count, ROWS):
            at = k + first + key
            if int16:
                scores = wide_paired_block(
                    work, at, 1, pitch, work, queries, SPAN, (depth + 1) // 2
                )
            else:
                scores = wide_product_block(work, at, 1, pitch, work, queries, SPAN, depth)
            for index in range(ROWS):
                store(work, weights + (key + index) * SPAN, scores[index])
        if int16:
            total = _to_rough_weights(work, weights, count, total)
        else:
            total = _to_weights(work, weights, count, total)
        for row in range(0, depth, _VALUES):
            _add_values(work, v + row * pitch + first, pitch, weights, count, sums + row * SPAN)
    for row in range(depth):
        store(work, sums + row * SPAN, load_wide(work, sums + row * SPAN) / total)


@helper
def _attend_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    x, table, fuse_bias, temperature, out, groups, slices, depth, places, pitch, int16 = arguments
    size = (depth + _VALUES) * pitch
    q, k, v, given, fused, weights = 0, size, 2 * size, 3 * size, 4 * size, 5 * size
    sums = weights + _KEYS * SPAN
    for task in range(begin, end):
        group = task % groups
        copy_rows(x, task * depth * places, places, work, given, pitch, depth, places)
        for row in range(depth):
            for place in range(row * pitch, row * pitch + places, SPAN):
                store(work, fused + place, repeat_wide(get(fuse_bias, group * depth + row)))
        for part in range(slices):
            entries, apart = (part * groups + group) * depth, slices * groups * depth
            for row in range(depth):
                for which in range(3):
                    entry = entries + which * apart + row
                    gain, offset = get(table, entry), get(table, entry + 3 * apart)
                    for place in range(row * pitch, row * pitch + places, SPAN):
                        value = multiply_add(gain, load_wide(work, given + place), offset)
                        store(work, which * size + place, value)
            heat = get(temperature, part * groups + group)
            # In int16 the two sides share the heat evenly, and give scores in fixed point.
            length = np.sqrt(abs(heat) * np.float32(FIXED_ONE)) if int16 else abs(heat)
            _to_unit_columns(
                work, q, pitch, depth, places, length if int16 else np.float32(1), int16
            )
            _to_unit_columns(work, k, pitch, depth, places, np.copysign(length, heat), int16)
            for place in range(0, places, SPAN):
                _attend_from(work, q + place, k, v, weights, sums, depth, places, pitch, int16)
                for row in range(depth):
                    weight, to = get(table, entries + 6 * apart + row), row * pitch + place
                    mean = load_wide(work, sums + row * SPAN)
                    store(work, fused + to, multiply_add(weight, mean, load_wide(work, fused + to)))
        copy_rows(work, fused, pitch, out, task * depth * places, places, depth, places)


@kernel
def _attend(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_attend_share, work, tasks, 1, arguments)
