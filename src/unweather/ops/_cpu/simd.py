"""A vector of 16 floats for Numba kernels, which LLVM maps to the processor's registers.

Numba's own vectoriser gives up on loops with dozens of loads and stores that might overlap.
Offsets count items from the start of a contiguous array, and are not checked. Wherever a vector is
expected, a number stands for itself in each lane.

A wide vector has SPAN lanes. With AVX-512 that is 32, so that a loop has two registers of sums for
each value, as it has for 16 lanes with AVX2. With fewer, the core waits for each sum's last step.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

LANES, HALF = 16, 8
SPAN = 2 * LANES if "+avx512bw" in _FEATURES else LANES
ROUNDER = 1.5 * 2**23  # added to a small number, it leaves the nearest integer in the last bits
FLOATS, INTEGERS = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), ir.IntType(32)))


class _VectorType(types.Type):
    def __init__(self, lanes: int) -> None:
        super().__init__(f"float32x{lanes}")
        self.floats = ir.VectorType(ir.FloatType(), lanes)


VECTOR, _WIDE = _VectorType(LANES), _VectorType(SPAN)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.floats)


def integers_like(vector: Any) -> Any:
    return ir.VectorType(ir.IntType(32), vector.type.count)


def address_of(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]], inbounds=True)


def lanewise(build: Callable[..., Any], *kinds: Any, unless_given: Any = VECTOR) -> Any:
    (result,) = {kind for kind in kinds if isinstance(kind, _VectorType)} or {unless_given}

    def spread(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if kind == result:
            return value
        number = context.cast(builder, value, kind, types.float32)
        first = builder.insert_element(result.floats(ir.Undefined), number, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, integers_like(first)(None))

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pairs = zip(kinds, arguments, strict=True)
        return build(builder, *(spread(context, builder, kind, value) for kind, value in pairs))

    return result(*kinds), emit


def _llvm(name: str) -> Callable[..., Any]:
    def build(builder: Any, *vectors: Any) -> Any:
        floats = vectors[0].type
        kind, mangled = (
            ir.FunctionType(floats, [floats] * len(vectors)),
            f"{name}.v{floats.count}f32",
        )
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, mangled), vectors)

    return build


@intrinsic
def get(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address_of(context, builder, signature, arguments))

    return array.dtype(array, types.intp), emit


@intrinsic
def put(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        item = context.cast(builder, arguments[2], value, array.dtype)
        builder.store(item, address_of(context, builder, signature, arguments))

    return types.void(array, types.intp, value), emit


def _loader(kind: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = address_of(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, kind.floats.as_pointer()), align=4)

    return intrinsic(lambda _, array, offset: (kind(array, types.intp), emit))


load, load_wide = _loader(VECTOR), _loader(_WIDE)


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = address_of(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, value.floats.as_pointer()), align=4)

    return types.void(array, types.intp, value), emit


@intrinsic
def order_pair(_: Any, array: Any, first: Any, second: Any) -> Any:
    """Of two cache lines of items, the first gets the lesser of each pair.

    Items of 64 bits are read as floats, for which AVX2 has instructions.
    """
    wide = array.dtype.bitwidth == 64
    vector = ir.VectorType(ir.DoubleType(), HALF) if wide else INTEGERS
    names = ("minnum.v8f64", "maxnum.v8f64") if wide else ("umin.v16i32", "umax.v16i32")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        places = (
            address_of(context, builder, signature, (arguments[0], at)) for at in arguments[1:]
        )
        low, high = (builder.bitcast(place, vector.as_pointer()) for place in places)
        a, b = builder.load(low, align=4), builder.load(high, align=4)
        # Written as a choice between the two, this becomes a masked store, which AMD does slowly.
        for name, to in zip(names, (low, high), strict=True):
            kind = ir.FunctionType(vector, [vector] * 2)
            function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
            flags = ["nnan", "nsz"] * wide
            builder.store(builder.call(function, [a, b], fastmath=flags), to, align=4)

    return types.void(array, types.intp, types.intp), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring that place into the second-level cache. It need not exist."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        address = builder.bitcast(builder.gep(array.data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 2, 1))])

    return types.void(array, types.intp), emit


@intrinsic
def repeat(_: Any, value: Any) -> Any:
    return lanewise(lambda _, vector: vector, value)


@intrinsic
def repeat_wide(_: Any, value: Any) -> Any:
    return lanewise(lambda _, vector: vector, value, unless_given=_WIDE)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    return lanewise(_llvm("llvm.fmuladd"), a, b, c)


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    return lanewise(_llvm("llvm.sqrt"), x)


@intrinsic
def absolute(_: Any, x: Any) -> Any:
    return lanewise(_llvm("llvm.fabs"), x)


@intrinsic
def floor(_: Any, x: Any) -> Any:
    return lanewise(_llvm("llvm.floor"), x)


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """NaN is less than nothing, and nothing is less than it."""

    def build(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return lanewise(build, a, b, then, otherwise)


def on_bits(build: Callable[..., Any]) -> Callable[..., Any]:
    """For `lanewise`: a `build` that takes and gives the vectors as int32."""

    def built(builder: Any, *vectors: Any) -> Any:
        bits = (builder.bitcast(vector, integers_like(vector)) for vector in vectors)
        return builder.bitcast(build(builder, *bits), vectors[0].type)

    return built


_larger = on_bits(lambda builder, a, b: builder.select(builder.icmp_unsigned(">", a, b), a, b))


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """Of magnitudes, which are ordered as their bits are. NaN is the largest."""
    return lanewise(_larger, a, b)


@intrinsic
def add_to_exponent(_: Any, x: Any, low_bits: Any) -> Any:
    """x · 2ⁿ, where n is the integer in the last nine bits of the other."""
    build = on_bits(lambda builder, x, n: builder.add(x, builder.shl(n, n.type(23))))
    return lanewise(build, x, low_bits)


@intrinsic
def add_bits(_: Any, a: Any, b: Any) -> Any:
    return lanewise(on_bits(ir.IRBuilder.add), a, b)


@intrinsic
def mantissa(_: Any, x: Any) -> Any:
    """From 1 to 2."""

    def build(builder: Any, x: Any) -> Any:
        return builder.or_(builder.and_(x, x.type(2**23 - 1)), x.type(127 << 23))

    return lanewise(on_bits(build), x)


@intrinsic
def where_positive(_: Any, gate: Any, value: Any) -> Any:
    """`value` where `gate` is positive or NaN, and zero elsewhere."""

    def build(builder: Any, gate: Any, value: Any) -> Any:
        return builder.select(builder.fcmp_unordered(">", gate, FLOATS(None)), value, FLOATS(None))

    return lanewise(build, gate, value)


def some_lanes(builder: Any, vector: Any, chosen: range) -> Any:
    places = ir.VectorType(ir.IntType(32), len(chosen))(list(chosen))
    return builder.shuffle_vector(vector, vector, places)


@intrinsic
def load_halves(_: Any, array: Any, first: Any, second: Any) -> Any:
    """Eight items from each of two places."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = ir.VectorType(ir.FloatType(), HALF).as_pointer()
        places = (
            address_of(context, builder, signature, (arguments[0], at)) for at in arguments[1:]
        )
        halves = [builder.load(builder.bitcast(place, pointer), align=4) for place in places]
        return builder.shuffle_vector(*halves, INTEGERS(list(range(LANES))))

    return VECTOR(array, types.intp, types.intp), emit


def _lanes_from(start: int) -> Any:
    def build(builder: Any, a: Any, b: Any) -> Any:
        return builder.shuffle_vector(a, b, INTEGERS(list(range(start, start + LANES))))

    return intrinsic(lambda _, a, b: lanewise(build, a, b))


lanes_before = _lanes_from(LANES - 1)
"""Of two vectors that follow each other: what lies to the left of each lane of the second."""
lanes_after = _lanes_from(1)
"""And to the right of each lane of the first."""


@intrinsic
def add_neighbours(_: Any, a: Any, b: Any) -> Any:
    """The sums of a's lanes two by two, and then those of b's."""

    def build(builder: Any, a: Any, b: Any) -> Any:
        places = (INTEGERS(list(range(at, 2 * LANES, 2))) for at in (0, 1))
        return builder.fadd(*(builder.shuffle_vector(a, b, each) for each in places))

    return lanewise(build, a, b)


def _over_lanes(combine: Callable[..., Any]) -> Any:
    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while half := vector.type.count // 2:
            vector = combine(
                builder, *(some_lanes(builder, vector, range(at, at + half)) for at in (0, half))
            )
        return builder.extract_element(vector, ir.IntType(32)(0))

    return intrinsic(lambda _, x: (types.float32(x), emit))


sum_of_lanes = _over_lanes(ir.IRBuilder.fadd)
largest_magnitude = _over_lanes(_larger)
largest_lane = _over_lanes(
    lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a)
)


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b), a, b)

    # Numba demands equal signatures here, annotations included.
    overload(function)(
        lambda a, b: (lambda a, b: apply(a, b)) if {a, b} & {VECTOR, _WIDE} else None
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
