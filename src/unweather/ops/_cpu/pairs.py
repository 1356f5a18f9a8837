"""Vectors whose lanes each hold two numbers of 16 bits, in the bits of a float."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from unweather.ops._cpu.simd import (
    HALF,
    INTEGERS,
    LANES,
    VECTOR,
    address_of,
    integers_like,
    lanewise,
    on_bits,
    some_lanes,
)


def _shorts(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(ir.IntType(16), 2 * vector.type.count))


def _paired(builder: Any, low: Any, high: Any) -> Any:
    count = low.type.count
    places = [place for lane in range(0, 2 * count, 2) for place in (lane, 2 * count + lane)]
    mask = ir.VectorType(ir.IntType(32), 2 * count)(places)
    both = builder.shuffle_vector(_shorts(builder, low), _shorts(builder, high), mask)
    return builder.bitcast(both, low.type)


@intrinsic
def pair(_: Any, low: Any, high: Any) -> Any:
    """Two int16 in the bits of each lane, from two vectors to which ROUNDER was added."""
    return lanewise(_paired, low, high)


@intrinsic
def store_paired(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Store eight items: the `pair` of the vector's first half and its second."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        halves = (some_lanes(builder, arguments[2], range(at, at + HALF)) for at in (0, HALF))
        pairs, address = (
            _paired(builder, *halves),
            address_of(context, builder, signature, arguments),
        )
        builder.store(pairs, builder.bitcast(address, pairs.type.as_pointer()), align=4)

    return types.void(array, types.intp, VECTOR), emit


@intrinsic
def multiply_add_pairs(_: Any, a: Any, b: Any, total: Any) -> Any:
    """For lanes that hold a `pair` each: both products, added to a `total` of int32 bits."""

    def build(builder: Any, a: Any, b: Any, total: Any) -> Any:
        count = 2 * total.type.count
        long = ir.VectorType(ir.IntType(32), count)
        products = builder.mul(*(builder.sext(_shorts(builder, side), long) for side in (a, b)))
        both = builder.add(*(some_lanes(builder, products, range(at, count, 2)) for at in (0, 1)))
        return builder.bitcast(builder.add(both, builder.bitcast(total, both.type)), total.type)

    return lanewise(build, a, b, total)


def _each(number: int) -> Any:
    return INTEGERS([number] * LANES)


@intrinsic
def pair_of_bfloat16(_: Any, first: Any, second: Any) -> Any:
    def build(builder: Any, *sides: Any) -> Any:
        low, high = (builder.add(side, _each(0x8000)) for side in sides)
        return builder.or_(builder.lshr(low, _each(16)), builder.and_(high, _each(-0x10000)))

    return lanewise(on_bits(build), first, second)


@intrinsic
def first_bfloat16(_: Any, both: Any) -> Any:
    return lanewise(on_bits(lambda builder, bits: builder.shl(bits, _each(16))), both)


@intrinsic
def second_bfloat16(_: Any, both: Any) -> Any:
    return lanewise(on_bits(lambda builder, bits: builder.and_(bits, _each(-0x10000))), both)


@intrinsic
def from_integers(_: Any, bits: Any) -> Any:
    return lanewise(
        lambda builder, x: builder.sitofp(builder.bitcast(x, integers_like(x)), x.type), bits
    )


@intrinsic
def to_integers(_: Any, x: Any) -> Any:
    """The bits of int32, rounded toward zero. x must be within their range."""
    return lanewise(
        lambda builder, x: builder.bitcast(builder.fptosi(x, integers_like(x)), x.type), x
    )
