"""A vector of 16 floats for Numba kernels, which LLVM maps to the processor's registers.

Numba's own vectoriser gives up on loops with dozens of loads and stores that might overlap.
Offsets count floats from the start of a contiguous float32 array, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):
    pass


_vector = _VectorType("float32x16")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]], inbounds=True)


def _repeat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_LLVM_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, _LLVM_VECTOR.as_pointer()), align=4)

    return _vector(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, _LLVM_VECTOR.as_pointer()), align=4)

    return types.void(array, types.intp, _vector), emit


@intrinsic
def load_repeated(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeat(builder, builder.load(_address(context, builder, signature, arguments)))

    return _vector(array, types.intp), emit


@intrinsic
def repeat(_: Any, value: Any) -> Any:
    return _vector(types.float32), lambda _, builder, __, arguments: _repeat(builder, arguments[0])


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
        return builder.call(fused, arguments)

    return _vector(_vector, _vector, _vector), emit


@intrinsic
def where_positive(_: Any, gate: Any, value: Any) -> Any:
    """`value` where `gate` is positive or NaN, and zero elsewhere."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero = _LLVM_VECTOR(None)
        return builder.select(builder.fcmp_unordered(">", arguments[0], zero), arguments[1], zero)

    return _vector(_vector, _vector), emit


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments)

        return _vector(_vector, _vector), emit

    # Numba demands equal signatures here, annotations included.
    overload(function)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _vector else None)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
