"""Sharing a kernel's tasks among PyTorch's own OpenMP threads.

Numba's `prange` would do, but it compiles each loop four more times.
"""

import ctypes
from typing import Any

import torch
from llvmlite import binding, ir
from numba import intp, types
from numba.core import cgutils
from numba.extending import intrinsic

from unweather.ops._cpu.running import Array, helper, inlined

# A search from PyTorch's library ends in the runtime that it was built with.
_RUNTIME = ctypes.CDLL(torch._C.__file__)
for _name in ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads"):
    binding.add_symbol(f"unweather_{_name}", ctypes.cast(_RUNTIME[_name], ctypes.c_void_p).value)


def _openmp(builder: Any, name: str, *arguments: Any) -> Any:
    result = ir.VoidType() if arguments else cgutils.int32_t
    kind = ir.FunctionType(result, [each.type for each in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"unweather_{name}")
    return builder.call(function, arguments)


@helper
def _share(work: Array, tasks: int, row: int) -> tuple[Array, int, int]:
    return work[row], tasks * row // len(work), tasks * (row + 1) // len(work)


@inlined
def row_of(begin: int, tasks: int, rows: int) -> int:
    """The row of `work` whose run of tasks begins there."""
    return -(-begin * rows // tasks)


def _compiled(function: Any, *kinds: Any) -> Any:
    function.compile(kinds)
    return function.overloads[kinds]


def _call(context: Any, builder: Any, compiled: Any, *arguments: Any) -> Any:
    context.add_linking_libs([compiled.library])
    callee = compiled.fndesc, compiled.signature
    return context.call_internal_no_propagate(builder, *callee, arguments)[1]


@intrinsic
def on_threads(_: Any, function: Any, work: Any, tasks: Any, arguments: Any) -> Any:
    """For each row of `work`, call the helper `function(row, begin, end, arguments)`.

    The rows get even runs of the tasks, so the result does not depend on which threads come.
    """
    share = _compiled(_share, work, intp, intp)
    worker = _compiled(function.dispatcher, *share.signature.return_type, arguments)

    def emit(context: Any, outer: Any, _: Any, values: Any) -> None:
        given = cgutils.alloca_once_value(outer, cgutils.make_anonymous_struct(outer, values[1:]))
        kind = ir.FunctionType(ir.VoidType(), [given.type])
        body = ir.Function(outer.module, kind, outer.module.get_unique_name("on_a_thread"))
        body.linkage = "internal"
        inner = ir.IRBuilder(body.append_basic_block())
        rows, total, others = cgutils.unpack_tuple(inner, inner.load(body.args[0]), 3)
        first, step = (
            inner.sext(_openmp(inner, name), total.type)
            for name in ("omp_get_thread_num", "omp_get_num_threads")
        )
        count = inner.extract_value(context.make_array(work)(context, inner, rows).shape, 0)
        with cgutils.for_range_slice(inner, first, count, step) as (row, _):
            part = cgutils.unpack_tuple(inner, _call(context, inner, share, rows, total, row))
            _call(context, inner, worker, *part, others)
        inner.ret_void()
        pointers = (outer.bitcast(each, cgutils.voidptr_t) for each in (body, given))
        # The zeros ask for the usual team. One of another size would make threads come and go.
        _openmp(outer, "GOMP_parallel", *pointers, cgutils.int32_t(0), cgutils.int32_t(0))

    return types.void(function, work, intp, arguments), emit
