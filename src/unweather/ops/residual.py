"""The residual block of two 3x3 convolutions, where a convolutional network spends its time."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

_fast_kernels = ContextVar("fast_kernels", default=False)

_SUPPORTED = sys.platform == "linux" and platform.machine() == "x86_64"


@contextmanager
def fast_kernels(enabled: bool = True) -> Iterator[None]:
    """Use the Numba kernels where they apply: float32 on an x86-64 Linux CPU.

    They compile once per installation, for every size at once, and take about half a second to
    load in each process. So they are for work that lasts longer than that.
    """
    token = _fast_kernels.set(enabled and _SUPPORTED)
    try:
        yield
    finally:
        _fast_kernels.reset(token)


def residual_block(
    x: Tensor, weight1: Tensor, bias1: Tensor, weight2: Tensor, bias2: Tensor
) -> Tensor:
    """x + conv2(relu(conv1(x))), padded with zeros. x is (B, C, H, W); weights are (C, C, 3, 3)."""
    if _suits_winograd(x, weight1, bias1, weight2, bias2) and _loaded_in() == os.getpid():
        from unweather.ops import _winograd

        return _winograd.residual_block(x, weight1, bias1, weight2, bias2)
    hidden = F.conv2d(x, weight1, bias1, padding=1).relu_()
    return F.conv2d(hidden, weight2, bias2, padding=1).add_(x)


def _suits_winograd(x: Tensor, *parameters: Tensor) -> bool:
    if torch.compiler.is_compiling() or not _fast_kernels.get() or x.dim() != 4:
        return False
    channels = x.shape[1]
    # The kernels check no bounds, so a wrong shape must go to PyTorch and fail there.
    return (
        x.numel() > 0
        and channels % 16 == 0
        and [p.shape for p in parameters] == [(channels, channels, 3, 3), (channels,)] * 2
        and all(t.is_cpu and t.dtype == torch.float32 for t in (x, *parameters))
        and not torch.is_autocast_enabled("cpu")
    )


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
