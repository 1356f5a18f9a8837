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


FIXED = 0
"""A grain for tasks that add to their row's sums, which must not depend on who is quicker."""
_APART = 8  # counters, so that each run's has a cache line to itself


@intrinsic
def _exchange(_: Any, counters: Any, at: Any, expected: Any, wanted: Any) -> Any:
    """Atomically write `wanted` if the counter is as `expected`, and give what it was."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        address = builder.gep(values[0], [values[1]])
        return builder.extract_value(builder.cmpxchg(address, *values[2:], "monotonic"), 0)

    return intp(counters, intp, intp, intp), emit


@helper
def _claim(work: Array, tasks: int, grain: int, taken: Any, row: int) -> tuple[Array, int, int]:
    """The row's next tasks: from the front of its own run, and then from the back of the others'.

    A run's counter in `taken` has the grains that are gone from each end, in its two halves.
    """
    for turn in range(1 if grain == FIXED else len(work)):
        run, size, seen = (row + turn) % len(work), grain or tasks, 0
        first, stop = tasks * run // len(work), tasks * (run + 1) // len(work)
        while True:
            front, back = seen & 2**32 - 1, (stop - first + size - 1) // size - (seen >> 32)
            if front >= back:
                break
            count = (back - front + 1) // 2 if turn else (back - front + 3) // 4
            held = _exchange(taken, run * _APART, seen, seen + (count << 32 if turn else count))
            if held == seen:
                begin = first + size * (back - count if turn else front)
                return work[row], begin, min(stop, begin + size * count)
            seen = held
    return work[row], 0, 0


@inlined
def row_of(begin: int, tasks: int, rows: int) -> int:
    """With a FIXED grain: the row of `work` whose run of tasks begins there."""
    return -(-begin * rows // tasks)


def _compiled(function: Any, *kinds: Any) -> Any:
    function.compile(kinds)
    return function.overloads[kinds]


def _call(context: Any, builder: Any, compiled: Any, *arguments: Any) -> Any:
    context.add_linking_libs([compiled.library])
    callee = compiled.fndesc, compiled.signature
    return context.call_internal_no_propagate(builder, *callee, arguments)[1]


@intrinsic
def on_threads(_: Any, function: Any, work: Any, tasks: Any, grain: Any, arguments: Any) -> Any:
    """Call the helper `function(row, begin, end, arguments)` until all the tasks are done.

    Each row of `work` has a thread, and an even run of the tasks. Cores are seldom equally fast,
    so a thread that is through helps the others, `grain` tasks or a multiple at a time.
    """
    claim = _compiled(_claim, work, intp, intp, types.CPointer(intp), intp)
    worker = _compiled(function.dispatcher, *claim.signature.return_type, arguments)

    def emit(context: Any, outer: Any, _: Any, values: Any) -> None:
        def count_rows(builder: Any, rows: Any) -> Any:
            return builder.extract_value(context.make_array(work)(context, builder, rows).shape, 0)

        counters = outer.mul(count_rows(outer, values[1]), cgutils.intp_t(_APART))
        taken = outer.alloca(cgutils.intp_t, counters)
        cgutils.memset(outer, taken, outer.mul(counters, cgutils.intp_t(intp.bitwidth // 8)), 0)
        shared = cgutils.make_anonymous_struct(outer, [*values[1:4], taken, values[4]])
        given = cgutils.alloca_once_value(outer, shared)
        kind = ir.FunctionType(ir.VoidType(), [given.type])
        body = ir.Function(outer.module, kind, outer.module.get_unique_name("on_a_thread"))
        body.linkage = "internal"
        inner = ir.IRBuilder(body.append_basic_block())
        *division, others = cgutils.unpack_tuple(inner, inner.load(body.args[0]), 5)
        first, step = (
            inner.sext(_openmp(inner, name), cgutils.intp_t)
            for name in ("omp_get_thread_num", "omp_get_num_threads")
        )
        with cgutils.for_range_slice(inner, first, count_rows(inner, division[0]), step) as (
            row,
            _,
        ):
            inner.branch(again := inner.append_basic_block())
            inner.position_at_end(again)
            part = cgutils.unpack_tuple(inner, _call(context, inner, claim, *division, row))
            with inner.if_then(inner.icmp_signed("<", *part[1:])):
                _call(context, inner, worker, *part, others)
                inner.branch(again)
        inner.ret_void()
        pointers = (outer.bitcast(each, cgutils.voidptr_t) for each in (body, given))
        # The zeros ask for the usual team. One of another size would make threads come and go.
        _openmp(outer, "GOMP_parallel", *pointers, cgutils.int32_t(0), cgutils.int32_t(0))

    return types.void(function, work, intp, intp, arguments), emit
