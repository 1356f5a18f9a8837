"""Functions of vectors, each within a few units in the last place of float32 unless rough."""

import math
from typing import Any

import numpy as np

from unweather.ops._cpu.pairs import to_integers
from unweather.ops._cpu.running import inlined
from unweather.ops._cpu.simd import (
    ROUNDER,
    absolute,
    add_bits,
    add_to_exponent,
    if_less,
    mantissa,
    multiply_add,
)

Vector = Any

LOG2_E = math.log2(math.e)
FIXED_ONE = 2**23


def _fit(function: Any, degree: int, low: float, high: float) -> tuple[float, ...]:
    """A polynomial's coefficients, from the highest."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, [low, high])
    return tuple(series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist())


_EXP2 = _fit(np.exp2, 5, -0.5, 0.5)
# Read as a float's bits, a fixed-point n + f is 2ⁿ (1 + f). The bits of this make it 2ⁿ 2ᶠ.
_TO_CURVE = _fit(lambda m: 1 + (np.exp2(m - 1) - m) / 2, 3, 1, 2)
_ATAN = _fit(lambda square: np.arctan(square**0.5) / square**0.5 / math.tau, 8, 0, 1)
# Abramowitz and Stegun, 7.1.26, halved.
_ERFC = tuple(c / 2 for c in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592))
_ERFC_SCALE = 0.3275911 / math.sqrt(2)
# Fitted so that x sigmoid(x p(x²)) is within 3e-5 of gelu(x).
_GELU_ODDS = tuple(c * -LOG2_E * FIXED_ONE for c in (-7.072914e-4, 7.403753e-2, 1.594987))


@inlined
def _polynomial(coefficients: tuple[float, ...], x: Vector) -> Vector:
    total = multiply_add(coefficients[0], x, coefficients[1])
    for index in range(2, len(coefficients)):
        total = multiply_add(total, x, coefficients[index])
    return total


@inlined
def _within(x: Vector, limit: float) -> Vector:
    """NaN becomes the limit."""
    x = if_less(x, limit, x, limit)
    return if_less(-limit, x, x, -limit)


@inlined
def exp2(x: Vector) -> Vector:
    """For x within ±125."""
    rounded = x + ROUNDER
    return add_to_exponent(_polynomial(_EXP2, x - (rounded - ROUNDER)), rounded)


@inlined
def rough_exp2(fixed: Vector) -> Vector:
    """Of int32 bits that count in 1 / FIXED_ONE. To two parts in 10,000, as int16 products are."""
    return add_bits(fixed, _polynomial(_TO_CURVE, mantissa(fixed)))


@inlined
def exp(x: Vector) -> Vector:
    """Held within 2^±40, where a square neither overflows nor slows to denormal numbers."""
    return exp2(_within(x * LOG2_E, 40))


@inlined
def mish(x: Vector) -> Vector:
    grown = exp(x)
    ratio = grown * (grown + 2)
    return x * ratio / (ratio + 2)


@inlined
def rough_mish(x: Vector) -> Vector:
    """As rough as `rough_exp2`."""
    grown = rough_exp2(to_integers(_within(x, 27) * (LOG2_E * FIXED_ONE)))
    ratio = grown * (grown + 2)
    return x * ratio / (ratio + 2)


@inlined
def mish_slope(x: Vector) -> Vector:
    grown = exp(x)
    inverse = 1 / multiply_add(grown, grown + 2, 2)
    return grown * inverse * multiply_add(4 * x, (grown + 1) * inverse, grown + 2)


@inlined
def _beyond(x: Vector) -> tuple[Vector, Vector]:
    """The normal distribution's share beyond |x|, and exp(-x² / 2)."""
    t, bell = 1 / multiply_add(absolute(x), _ERFC_SCALE, 1), exp(x * x * -0.5)
    return t * _polynomial(_ERFC, t) * bell, bell


@inlined
def gelu(x: Vector) -> Vector:
    return if_less(x, 0, 0, x) - absolute(x) * _beyond(x)[0]


@inlined
def gelu_slope(x: Vector) -> Vector:
    tail, bell = _beyond(x)
    return multiply_add(x * bell, math.tau**-0.5, if_less(x, 0, tail, 1 - tail))


@inlined
def times_sigmoid(value: Vector, gate: Vector) -> Vector:
    # The last term is nothing, unless the gate is NaN.
    return multiply_add(gate, 0, value / (1 + exp(0 - gate)))


@inlined
def rough_gated_gelu(x: Vector, gate: Vector) -> Vector:
    """gelu(x) · sigmoid(gate), as two sigmoids. It is as rough as `rough_exp2`."""
    held = _within(x, 7)
    first = rough_exp2(to_integers(held * _polynomial(_GELU_ODDS, held * held))) + 1
    second = rough_exp2(to_integers(_within(gate, 27) * (-LOG2_E * FIXED_ONE)))
    return multiply_add(gate, 0, x / multiply_add(first, second, first))


@inlined
def direction(gx: Vector, gy: Vector) -> Vector:
    """(atan2(gy, gx) + π) / 2π."""
    across, down = absolute(gx), absolute(gy)
    larger = if_less(across, down, down, across)
    slope = if_less(across, down, across, down) / if_less(0, larger, larger, 1)
    turns = slope * _polynomial(_ATAN, slope * slope)
    turns = if_less(across, down, 0.25 - turns, turns)
    turns = if_less(gx, 0, 0.5 - turns, turns)
    return if_less(gy, 0, 0.5 - turns, 0.5 + turns)
