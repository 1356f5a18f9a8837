"""The depthwise filters and gates of `strips`, for one row of the picture.

`rows` says where in `work` the rows around it lie, each with a line for every channel and margins
of zeros.
"""

from typing import Any

from unweather.ops._cpu.maths import Vector, gelu, mish, rough_gated_gelu, rough_mish, times_sigmoid
from unweather.ops._cpu.rows import copy
from unweather.ops._cpu.running import Array, helper, inlined
from unweather.ops._cpu.simd import (
    LANES,
    SPAN,
    get,
    lanes_after,
    lanes_before,
    load,
    load_wide,
    multiply_add,
    repeat_wide,
    store,
)

_SCALE_TAPS = 25 + 9


@inlined
def _columns(work: Array, rows: Any, at: int, t: Any) -> tuple[Vector, Vector, Vector]:
    """What each place gives to the pixel on its right, to its own, and to that on its left."""
    above, middle, below = (
        load(work, rows[0] + at),
        load(work, rows[1] + at),
        load(work, rows[2] + at),
    )
    return (
        multiply_add(t[6], below, multiply_add(t[3], middle, t[0] * above)),
        multiply_add(t[7], below, multiply_add(t[4], middle, t[1] * above)),
        multiply_add(t[8], below, multiply_add(t[5], middle, t[2] * above)),
    )


@inlined
def _nine_loads(work: Array, rows: Any, at: int, t: Any) -> Vector:
    above, middle, below = rows[0] + at, rows[1] + at, rows[2] + at
    even, odd = t[0] * load(work, above - 1), t[1] * load(work, above)
    even = multiply_add(t[2], load(work, above + 1), even)
    odd = multiply_add(t[3], load(work, middle - 1), odd)
    even = multiply_add(t[4], load(work, middle), even)
    odd = multiply_add(t[5], load(work, middle + 1), odd)
    even = multiply_add(t[6], load(work, below - 1), even)
    odd = multiply_add(t[7], load(work, below), odd)
    return multiply_add(t[8], load(work, below + 1), even) + odd


@inlined
def _three_by_three(
    work: Array, rows: Any, at: int, taps: Array, first: int, out: Array, to: int, count: int
) -> Vector:
    """Store that many whole vectors, and give the next.

    With AVX-512 each unaligned load spans two cache lines, so the sums are shifted instead. AVX2
    has too few registers for that.
    """
    t = (
        get(taps, first), get(taps, first + 1), get(taps, first + 2),
        get(taps, first + 3), get(taps, first + 4), get(taps, first + 5),
        get(taps, first + 6), get(taps, first + 7), get(taps, first + 8),
    )  # fmt: skip
    if SPAN == LANES:
        for index in range(count):
            store(out, to + index * LANES, _nine_loads(work, rows, at + index * LANES, t))
        return _nine_loads(work, rows, at + count * LANES, t)
    rightward, own, leftward = _columns(work, rows, at, t)
    total = own + lanes_before(0, rightward)
    for index in range(count):
        further, own, back = _columns(work, rows, at + (index + 1) * LANES, t)
        store(out, to + index * LANES, total + lanes_after(leftward, back))
        total, rightward, leftward = own + lanes_before(rightward, further), further, back
    return total + lanes_after(leftward, 0)


@inlined
def _five_across(
    work: Array, even: int, odd: int, taps: Array, first: int, left: Vector, right: Vector
) -> tuple[Vector, Vector]:
    """One row of a 5x5 filter, on a shuffled row whose even and odd columns lie apart."""
    for step in range(3):
        at_even, at_odd, tap = (
            load_wide(work, even + step - 1),
            load_wide(work, odd + step - 1),
            2 * step,
        )
        left = multiply_add(get(taps, first + tap), at_even, left)
        right = multiply_add(get(taps, first + tap), at_odd, right)
        if step < 2:
            left = multiply_add(get(taps, first + tap + 1), at_odd, left)
        if step > 0:
            right = multiply_add(get(taps, first + tap - 1), at_even, right)
    return left, right


def _gating_by(function: Any) -> Any:
    @inlined
    def times(work: Array, at: int, gates: int, width: int) -> None:
        for step in range((width + SPAN - 1) // SPAN):
            gate = function(load_wide(work, gates + step * SPAN))
            store(work, at + step * SPAN, load_wide(work, at + step * SPAN) * gate)

    return times


_times_mish, _times_rough_mish = _gating_by(mish), _gating_by(rough_mish)


@helper
def _add_contrast(
    work: Array, at: int, taps: Array, weights: int, channels: int, pitch: int, width: int
) -> None:
    scales, bias = weights + channels, get(taps, weights + 2 * channels)
    for corner in range(at, at + 4 * pitch, pitch):
        for first in range(corner, corner + width, SPAN):
            total = repeat_wide(bias)
            for channel in range(channels):
                value = load_wide(work, first + 4 * channel * pitch)
                total = multiply_add(get(taps, weights + channel), value, total)
            shared = gelu(total)
            for channel in range(channels):
                place, scale = first + 4 * channel * pitch, get(taps, scales + channel)
                value = load_wide(work, place)
                store(work, place, multiply_add(scale, value - shared, value))


@helper
def gate_scales(
    work: Array, rows: Any, taps: Array, half: int, to: int, spare: int, pitch: int, width: int,
    int16: bool,
) -> None:  # fmt: skip
    lower, channels = 2 * pitch, half // 4
    shuffled = rows[0], rows[0] + lower, rows[1], rows[1] + lower, rows[2], rows[2] + lower
    for channel in range(channels):
        first, begin = _SCALE_TAPS * channel, 4 * channel * pitch
        for at in range(begin, begin + width, SPAN):
            s0 = s1 = s2 = s3 = repeat_wide(0)
            for row in range(5):
                top, bottom, tap = shuffled[row] + at, shuffled[row + 1] + at, first + 5 * row
                s0, s1 = _five_across(work, top, top + pitch, taps, tap, s0, s1)
                s2, s3 = _five_across(work, bottom, bottom + pitch, taps, tap, s2, s3)
            for corner, total in enumerate((s0, s1, s2, s3)):
                store(work, to + at + corner * pitch, total)
        for at in range(begin, begin + 4 * pitch, pitch):
            gate, vectors = at + half * pitch, (width + LANES - 1) // LANES
            _three_by_three(work, rows, gate, taps, first + 25, work, spare, vectors)
            if int16:
                _times_rough_mish(work, to + at, spare, width)
            else:
                _times_mish(work, to + at, spare, width)
    if len(taps) > _SCALE_TAPS * channels:
        _add_contrast(work, to, taps, _SCALE_TAPS * channels, channels, pitch, width)


@helper
def gate_pairs(
    work: Array, rows: Any, taps: Array, channels: int, to: int, spare: int, pitch: int, width: int,
    int16: bool,
) -> None:  # fmt: skip
    for channel in range(channels):
        first, begin = 100 * channel, channel * pitch
        for at in range(begin, begin + width, 2 * SPAN):
            f0 = f1 = repeat_wide(get(taps, first + 49))
            g0 = g1 = repeat_wide(get(taps, first + 99))
            for row in range(7):
                start, tap = rows[row] + at - 3, first + 7 * row
                for column in range(7):
                    x0, x1 = load_wide(work, start + column), load_wide(work, start + column + SPAN)
                    feature, gate = get(taps, tap + column), get(taps, tap + column + 50)
                    f0, f1 = multiply_add(feature, x0, f0), multiply_add(feature, x1, f1)
                    g0, g1 = multiply_add(gate, x0, g0), multiply_add(gate, x1, g1)
            store(work, to + at, f0)
            store(work, to + at + SPAN, f1)
            store(work, spare + at - begin, g0)
            store(work, spare + at - begin + SPAN, g1)
        if int16:
            for place in range(0, width, SPAN):
                at = to + begin + place
                store(
                    work, at, rough_gated_gelu(load_wide(work, at), load_wide(work, spare + place))
                )
            continue
        # In loops of their own, the functions' long chains of steps overlap.
        for at in range(to + begin, to + begin + width, SPAN):
            store(work, at, gelu(load_wide(work, at)))
        for place in range(0, width, SPAN):
            at = to + begin + place
            store(work, at, times_sigmoid(load_wide(work, at), load_wide(work, spare + place)))


@helper
def spread_row(
    work: Array, rows: Any, taps: Array, first: int, count: int, spare: int, out: Array, to: int,
    step: int, pitch: int, width: int,
) -> None:  # fmt: skip
    """Filter `count` channels from the `first` into rows of `out` that are `step` apart."""
    for channel in range(first, first + count):
        whole, rest = width // LANES, width % LANES
        last = _three_by_three(work, rows, channel * pitch, taps, 9 * channel, out, to, whole)
        if rest:
            store(work, spare, last)
            copy(work, spare, out, to + whole * LANES, rest)
        to += step
