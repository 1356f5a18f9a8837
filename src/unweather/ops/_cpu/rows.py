"""What kernels do to rows of pixels, one for each channel, in a buffer that stays in the cache."""

from typing import Any

import numpy as np

from unweather.ops._cpu.pairs import from_integers, multiply_add_pairs, pair, store_paired
from unweather.ops._cpu.running import Array, helper, inlined
from unweather.ops._cpu.simd import (
    LANES,
    ROUNDER,
    SPAN,
    absolute,
    get,
    load,
    load_wide,
    multiply_add,
    prefetch,
    put,
    repeat,
    repeat_wide,
    sqrt,
    store,
    sum_of_lanes,
)

ROWS = 6  # of the register block in a matrix product
# Each item of such a vector fits in 16 bits, and its product with another in 32.
INT16_LENGTH = 32_700
NO_NORM = -1.0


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


@helper
def add_rows(
    source: Array, at: int, step: int, onto: Array, out: Array, to: int, pace: int, rows: int,
    count: int,
) -> None:  # fmt: skip
    """`copy_rows`, plus what `onto` has in the same places as `out`."""
    whole = count - count % LANES
    for row in range(rows):
        given, start = at + row * step, to + row * pace
        for place in range(0, whole, LANES):
            store(out, start + place, load(onto, start + place) + load(source, given + place))
        for place in range(whole, count):
            put(out, start + place, get(onto, start + place) + get(source, given + place))


@inlined
def _whole(b: Array, at: int, _: int) -> Any:
    return load(b, at)


@inlined
def _wide(b: Array, at: int, _: int) -> Any:
    return load_wide(b, at)


def block_with(step: Any, left: Any = get, fetch: Any = _whole, filled: Any = repeat) -> Any:
    @inlined
    def block(
        a: Array, a_at: int, a_row: int, a_step: int, b: Array, b_at: int, b_step: int, depth: int
    ) -> tuple[Any, ...]:
        s0 = s1 = s2 = s3 = s4 = s5 = filled(0)
        for _ in range(depth):
            right = fetch(b, b_at, a_row)
            s0 = step(left(a, a_at), right, s0)
            s1 = step(left(a, a_at + a_row), right, s1)
            s2 = step(left(a, a_at + 2 * a_row), right, s2)
            s3 = step(left(a, a_at + 3 * a_row), right, s3)
            s4 = step(left(a, a_at + 4 * a_row), right, s4)
            s5 = step(left(a, a_at + 5 * a_row), right, s5)
            a_at += a_step
            b_at += b_step
        return s0, s1, s2, s3, s4, s5

    return block


product_block = block_with(multiply_add)
"""A (ROWS, depth) by (depth, LANES) matrix product, summed in registers."""
paired_block = block_with(multiply_add_pairs)
"""The same for items that are pairs of int16. It gives the bits of int32."""
wide_product_block, wide_paired_block = (
    block_with(step, get, _wide, repeat_wide) for step in (multiply_add, multiply_add_pairs)
)


@inlined
def int16_step(squares: Any) -> Any:
    """The unit in which a vector with that sum of squares has a length of at most INT16_LENGTH."""
    return sqrt(squares + 1e-36) * (1 / INT16_LENGTH)


@inlined
def moments(work: Array, at: int, pitch: int, rows: int, centred: bool) -> tuple[Any, Any]:
    """Over a column of wide vectors: the mean (0 unless `centred`) and the squares around it."""
    # Sums around a sample, rather than around zero, do not cancel.
    origin = load_wide(work, at) if centred else repeat_wide(0)
    odd = load_wide(work, at + (rows - 1) * pitch) - origin if rows % 2 else repeat_wide(0)
    even = even_squares = repeat_wide(0)
    odd_squares = odd * odd
    for row in range(rows // 2):
        first = load_wide(work, at + 2 * row * pitch)
        second = load_wide(work, at + (2 * row + 1) * pitch)
        if centred:
            first, second = first - origin, second - origin
            even, odd = even + first, odd + second
        even_squares = multiply_add(first, first, even_squares)
        odd_squares = multiply_add(second, second, odd_squares)
    if not centred:
        return origin, even_squares + odd_squares
    shift = (even + odd) / rows
    return origin + shift, absolute(even_squares + odd_squares - shift * (even + odd))


@inlined
def to_pairs(work: Array, at: int, pitch: int, rows: int, mean: Any, step: Any) -> None:
    """Round a column of wide vectors, less the mean, into its own upper half."""
    scale = 1 / step
    for row in range(rows // 2):
        first = multiply_add(load_wide(work, at + 2 * row * pitch) - mean, scale, ROUNDER)
        second = multiply_add(load_wide(work, at + (2 * row + 1) * pitch) - mean, scale, ROUNDER)
        store(work, at + row * pitch, pair(first, second))
    if rows % 2:
        last = multiply_add(load_wide(work, at + (rows - 1) * pitch) - mean, scale, ROUNDER)
        store(work, at + rows // 2 * pitch, pair(last, ROUNDER))


@inlined
def measure_row(work: Array, at: int, count: int, int16: bool) -> tuple[Any, Any]:
    """A row's sum of squares, and its unit after it is rounded into its first half, if asked."""
    for place in range(count, count + -count % SPAN, LANES):
        store(work, at + place, repeat(0))
    squares = sum_of_lanes(moments(work, at, SPAN, (count + SPAN - 1) // SPAN, False)[1])
    if not int16:
        return squares, np.float32(1)
    step = np.sqrt(squares + np.float32(1e-36)) / np.float32(INT16_LENGTH)
    scale = repeat(np.float32(1) / step)
    for place in range(0, count, LANES):
        store_paired(work, at + place // 2, multiply_add(load(work, at + place), scale, ROUNDER))
    return squares, step


@helper
def _prepare(work: Array, at: int, pitch: int, rows: int, epsilon: float, int16: bool) -> Any:
    """Normalise a column unless epsilon is NO_NORM, round it if asked, and give its unit."""
    if epsilon == NO_NORM:
        step = int16_step(moments(work, at, pitch, rows, False)[1])
        to_pairs(work, at, pitch, rows, repeat_wide(0), step)
        return step
    mean, squares = moments(work, at, pitch, rows, True)
    scale = 1 / sqrt(squares / rows + epsilon)
    if int16:
        to_pairs(work, at, pitch, rows, mean, int16_step(squares))
        return int16_step(squares) * scale
    for place in range(at, at + rows * pitch, pitch):
        store(work, place, (load_wide(work, place) - mean) * scale)
    return repeat_wide(1)


@helper
def multiply(
    table: Array, first: int, rows: int, depth: int, work: Array, at: int, to: int, pitch: int,
    count: int, epsilon: float, int16: bool, coming: tuple[Array, int, int, int],
) -> None:  # fmt: skip
    """Mix `depth` rows, which may be spoilt, into `rows` rounded up to ROWS.

    The weights are from `weights.lay_out`, and `epsilon` is that of a layer norm to come first.
    `coming` is an array, a place, a step and a number of rows to bring into the cache meanwhile.
    """
    items = (depth + 1) // 2 if int16 else depth
    line, (wanted, ahead, apart, lines) = items + 2, coming
    across, each = 0, (lines * ROWS * (SPAN // LANES) + rows - 1) // rows
    for place in range(0, count, SPAN):
        step = repeat_wide(1)
        if int16 or epsilon != NO_NORM:
            step = _prepare(work, at + place, pitch, depth, epsilon, int16)
        for row in range(0, rows, ROWS):
            for _ in range(each if lines > 0 else 0):
                prefetch(wanted, ahead + across)
                across += LANES
                if across >= count:
                    ahead, across, lines = ahead + apart, 0, lines - 1
            start, out = first + row * line, to + row * pitch + place
            if int16:
                sums = wide_paired_block(table, start, line, 1, work, at + place, pitch, items)
                for index in range(ROWS):
                    end = start + index * line + items
                    total = from_integers(sums[index]) * step
                    total = multiply_add(total, get(table, end + 1), get(table, end))
                    store(work, out + index * pitch, total)
            else:
                sums = wide_product_block(table, start, line, 1, work, at + place, pitch, items)
                for index in range(ROWS):
                    total = sums[index] + get(table, start + index * line + items)
                    store(work, out + index * pitch, total)
