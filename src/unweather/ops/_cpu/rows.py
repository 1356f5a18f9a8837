"""What kernels do to rows of pixels, one for each channel, in a buffer that stays in the cache."""

from typing import Any

from unweather.ops._cpu.running import Array, helper, inlined
from unweather.ops._cpu.simd import (
    LANES,
    get,
    load,
    multiply_add,
    put,
    repeat,
    sqrt,
    store,
)

ROWS = 6  # of the register block in a matrix product


def pitch_for(count: int) -> int:
    """From one row of a buffer to the next.

    It leaves a vector of margin after whole pairs of vectors. Being an odd number of cache lines,
    it keeps the rows out of each other's sets.
    """
    return count + -count % (2 * LANES) + LANES


@inlined
def copy(source: Array, at: int, out: Array, to: int, count: int) -> None:
    whole = count - count % LANES
    for place in range(0, whole, LANES):
        store(out, to + place, load(source, at + place))
    for place in range(whole, count):
        put(out, to + place, get(source, at + place))


@helper
def copy_rows(
    source: Array, at: int, step: int, out: Array, to: int, pace: int, rows: int, count: int
) -> None:
    for row in range(rows):
        copy(source, at + row * step, out, to + row * pace, count)


@inlined
def product_block(
    a: Array, a_at: int, a_row: int, a_step: int, b: Array, b_at: int, b_step: int, depth: int
) -> tuple[Any, ...]:
    """A (ROWS, depth) by (depth, LANES) matrix product, summed in registers."""
    s0 = s1 = s2 = s3 = s4 = s5 = repeat(0)
    for _ in range(depth):
        right = load(b, b_at)
        s0 = multiply_add(get(a, a_at), right, s0)
        s1 = multiply_add(get(a, a_at + a_row), right, s1)
        s2 = multiply_add(get(a, a_at + 2 * a_row), right, s2)
        s3 = multiply_add(get(a, a_at + 3 * a_row), right, s3)
        s4 = multiply_add(get(a, a_at + 4 * a_row), right, s4)
        s5 = multiply_add(get(a, a_at + 5 * a_row), right, s5)
        a_at += a_step
        b_at += b_step
    return s0, s1, s2, s3, s4, s5


@helper
def multiply(
    panels: Array, first: int, rows: int, depth: int, work: Array, at: int, to: int, pitch: int,
    count: int,
) -> None:  # fmt: skip
    """Mix `depth` rows into `rows`, rounded up to ROWS, by weights from `products.as_panels`."""
    for place in range(0, count, LANES):
        panel = first
        for row in range(0, rows, ROWS):
            sums = product_block(panels, panel, 1, ROWS, work, at + place, pitch, depth)
            panel += ROWS * (depth + 1)
            for index in range(ROWS):
                bias = get(panels, panel - ROWS + index)
                store(work, to + (row + index) * pitch + place, sums[index] + bias)


@inlined
def moments(work: Array, at: int, pitch: int, rows: int, epsilon: float) -> tuple[Any, Any]:
    """Over the rows: the mean, and one over the deviation."""
    total = squares = repeat(0)
    for row in range(rows):
        total = total + load(work, at + row * pitch)
    mean = total / rows
    for row in range(rows):
        centred = load(work, at + row * pitch) - mean
        squares = multiply_add(centred, centred, squares)
    return mean, 1 / sqrt(squares / rows + epsilon)


@helper
def normalise(
    work: Array, at: int, pitch: int, rows: int, count: int, affine: Array, epsilon: float
) -> None:
    """A layer norm over the rows, in place. `affine` is their gains and then their offsets."""
    for place in range(at, at + count, LANES):
        mean, scale = moments(work, place, pitch, rows, epsilon)
        for row in range(rows):
            unit = (load(work, place + row * pitch) - mean) * scale
            value = multiply_add(unit, get(affine, row), get(affine, rows + row))
            store(work, place + row * pitch, value)
