"""What attention kernels do to one query's row of scores, which is a whole number of vectors."""

from typing import Any

import numpy as np

from unweather.ops._cpu.maths import exp
from unweather.ops._cpu.rows import copy_rows
from unweather.ops._cpu.running import Array, inlined
from unweather.ops._cpu.simd import (
    LANES,
    get,
    if_less,
    largest_lane,
    load,
    multiply_add,
    put,
    repeat,
    store,
    sum_of_lanes,
)

SHAPES = 6


def room_for_mixture(values: int) -> int:
    return 2 * LANES + values


@inlined
def lay_mixture(work: Array, at: int, mixture: Array) -> None:
    """After a vector for a query's amounts, and where each row can be read as a whole vector."""
    copy_rows(mixture, 0, 0, work, at + LANES, 0, 1, len(mixture))


@inlined
def add_shapes(
    source: Array, at: int, out: Array, to: int, work: Array, laid: int,
    shaped: tuple[Array, Array, int, int], window: int, head: int, place: int,
) -> None:  # fmt: skip
    codes, shapes, places, channels = shaped
    total, first = repeat(0), (window * places + place) * channels
    for channel in range(channels):
        row = load(work, laid + LANES + (head * channels + channel) * SHAPES)
        total = multiply_add(get(codes, first + channel), row, total)
    store(work, laid, total)
    a0, a1, a2 = get(work, laid), get(work, laid + 1), get(work, laid + 2)
    a3, a4, a5 = get(work, laid + 3), get(work, laid + 4), get(work, laid + 5)
    for step in range(places // LANES):
        key = step * LANES
        first = SHAPES * place * places + key
        total = multiply_add(a0, load(shapes, first), load(source, at + key))
        total = multiply_add(a1, load(shapes, first + places), total)
        total = multiply_add(a2, load(shapes, first + 2 * places), total)
        total = multiply_add(a3, load(shapes, first + 3 * places), total)
        total = multiply_add(a4, load(shapes, first + 4 * places), total)
        total = multiply_add(a5, load(shapes, first + 5 * places), total)
        store(out, to + key, total)


@inlined
def largest(scores: Array, at: int, count: int) -> Any:
    highest = load(scores, at)
    for step in range(1, count // LANES):
        score = load(scores, at + step * LANES)
        highest = if_less(highest, score, score, highest)
    return largest_lane(highest)


@inlined
def exponentiate(scores: Array, at: int, count: int, top: Any) -> Any:
    """Each score becomes exp(score - top). Gives one over their sum."""
    total = repeat(0)
    for step in range(count // LANES):
        score = load(scores, at + step * LANES) - top
        weight = exp(score)
        store(scores, at + step * LANES, weight)
        total = total + if_less(score, 1, weight, score)  # which passes NaN on
    return np.float32(1) / sum_of_lanes(total)


@inlined
def softmax(scores: Array, at: int, count: int) -> Any:
    """`exponentiate` for any count, with room after it for the rest of a vector."""
    whole = count + -count % LANES
    for place in range(at + count, at + whole):
        put(scores, place, -np.inf)
    return exponentiate(scores, at, whole, largest(scores, at, whole))
