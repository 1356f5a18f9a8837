"""Compiling kernels, and launching them."""

from typing import Any

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from unweather.ops import memory

Array = NDArray[Any]
NOTHING = np.empty(0, np.float32)

# Without reference counts, passing an array costs nothing.
_INNER = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True}
helper = njit(**_INNER, no_cfunc_wrapper=True)
inlined = njit(**_INNER, no_cfunc_wrapper=True, forceinline=True)
reordered = njit(**_INNER, no_cfunc_wrapper=True, fastmath={"reassoc", "contract"})
"""For sums that LLVM may then vectorise."""
kernel = njit(cache=True, nogil=True, no_cfunc_wrapper=True)


def threads_for(tasks: int) -> int:
    return max(1, min(torch.get_num_threads(), tasks))


def launch(
    function: Any, tasks: int, room: int, *arguments: Tensor | Array | float | None,
    zeroed: bool = True,
) -> None:  # fmt: skip
    """Call `function(work, tasks, arguments)`, with each tensor as a flat array, and None as empty.

    `work` has a row of `room` floats for each thread. Results must be contiguous.
    """
    work = memory.scratch(threads_for(tasks), room + -room % 32 + 32)
    if zeroed and room:
        torch.from_numpy(work).zero_()
    function(work, tasks, tuple(map(_for_numba, arguments)))


def _for_numba(argument: Tensor | Array | float | None) -> Array | float:
    if isinstance(argument, Tensor):
        return argument.contiguous().numpy().ravel()
    return NOTHING if argument is None else argument
