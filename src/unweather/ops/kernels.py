"""Whether the Numba kernels may be used."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch

_wanted = ContextVar("fast_kernels", default=False)

_SUPPORTED = sys.platform == "linux" and platform.machine() == "x86_64"


@contextmanager
def fast_kernels(enabled: bool = True) -> Iterator[None]:
    """Use the Numba kernels where they apply: float32 on an x86-64 Linux CPU.

    They compile once per installation, for every size at once, and take about half a second to
    load in each process. So they are for work that lasts longer than that.
    """
    token = _wanted.set(enabled)
    try:
        yield
    finally:
        _wanted.reset(token)


def kernels_wanted() -> bool:
    return _wanted.get()


def kernels_work() -> bool:
    return _SUPPORTED and _loaded_in() == os.getpid()


@cache
def _loaded_in() -> int | None:
    """The process that loaded the kernels, if they work here. OpenMP does not survive a fork."""
    threads = torch.get_num_threads()
    try:
        import numba

        import unweather.ops._winograd  # noqa: F401

        numba.get_num_threads()
    except (ImportError, RuntimeError):  # Numba lags behind NumPy, or has nowhere to cache
        return None
    finally:
        torch.set_num_threads(threads)  # starting Numba's threads resets the count
    # The kernels pay only if they share PyTorch's threads instead of competing with them.
    return os.getpid() if numba.threading_layer() == "omp" else None
