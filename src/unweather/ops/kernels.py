"""Whether the kernels may be used: Numba's on a CPU, and Triton's on CUDA."""

import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache

import torch
from torch import Tensor
from torch.backends import cudnn

_wanted: ContextVar[bool | None] = ContextVar("fast_kernels", default=None)
_int16: ContextVar[bool] = ContextVar("int16_products", default=False)

_SUPPORTED = sys.platform == "linux" and platform.machine() == "x86_64"
_WORTH_LOADING = 2**17  # values in a map
_MANY_PICTURES = 20
_TRITON_TYPES = (torch.float32, torch.bfloat16, torch.float16)
_MOST_PIXELS = 2**30  # that Triton's kernels count in 32 bits


@contextmanager
def fast_kernels(enabled: bool = True) -> Iterator[None]:
    """Use the Numba kernels wherever they apply, or nowhere: to float32 on an x86-64 Linux CPU.

    They compile once per installation, for every size at once, and take about half a second to
    load in each process. Their gradients cannot be differentiated again, and with checkpointing the
    context must cover the backward pass too. So by default
    they serve only the large maps of the published networks, where no gradient is needed.
    """
    token = _wanted.set(enabled)
    try:
        yield
    finally:
        _wanted.reset(token)


def kernels_for(pictures: int) -> AbstractContextManager[None]:
    """For a job of that many, which repay loading them however small they are."""
    return kernels_if(pictures >= _MANY_PICTURES)


def kernels_if(worth: bool) -> AbstractContextManager[None]:
    """`fast_kernels` for work that repays loading them, unless the caller has chosen already."""
    return fast_kernels() if worth and _wanted.get() is None else nullcontext()


@contextmanager
def int16_products(enabled: bool = True) -> Iterator[None]:
    """In inference mode, have the kernels round both sides of their matrix products to 16 bits.

    The sums are exact, and all else stays in float32. An x86 core makes 1.6 times as many.
    """
    token = _int16.set(enabled)
    try:
        yield
    finally:
        _int16.reset(token)


def in_int16() -> bool:
    return _int16.get() and torch.is_inference_mode_enabled()


def is_recorded() -> bool:
    """Into a graph that must serve other sizes too, so that no size may decide a branch."""
    if torch.compiler.is_compiling():
        return torch.compiler.is_exporting()
    return torch._C._get_tracing_state() is not None


def is_captured() -> bool:
    """By a compiler, an exporter or a tracer, none of which gains from our shortcuts."""
    return torch.compiler.is_compiling() or is_recorded()


def may_overwrite() -> bool:
    """Whether a result that nobody else holds can be changed in place."""
    return not torch.is_grad_enabled() and not is_recorded()


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def suit_kernels(
    x: Tensor,
    *others: Tensor | None,
    trains: bool = True,
    worth: bool | None = None,
    complete: bool = False,
) -> bool:
    """Whether an op should run its kernel on these. Their shapes are for the op to check.

    Args:
        trains: The kernel has a gradient.
        worth: It repays loading even when nobody has asked. By default, if x is large.
        complete: Its gradient does all that PyTorch's would, so nobody need ask for it.
    """
    if torch.compiler.is_compiling() or not x.is_cpu:
        return False
    tensors, wanted = [t for t in (x, *others) if t is not None], _wanted.get()
    if not complete and needs_gradient(*tensors):
        wanted = wanted and trains
    elif wanted is None:
        wanted = x.numel() >= _WORTH_LOADING if worth is None else worth
    return (
        bool(wanted)
        and all(t.is_cpu and t.dtype == torch.float32 and t.numel() for t in tensors)
        and not is_watched(*tensors)
        and _SUPPORTED
        and _loaded_in() == os.getpid()
    )


def suit_triton(x: Tensor, *others: Tensor | None, rounds: bool = False) -> bool:
    """As `suit_kernels`, for inference on CUDA.

    Args:
        rounds: Its products keep 11 bits, so it runs only while PyTorch's convolutions may too.
    """
    if torch.compiler.is_compiling() or not x.is_cuda:
        return False
    tensors, wanted = [t for t in (x, *others) if t is not None], _wanted.get()
    return (
        (x.numel() >= _WORTH_LOADING if wanted is None else wanted)
        and x.dtype in _TRITON_TYPES
        and all(t.device == x.device and t.dtype == x.dtype and t.numel() for t in tensors)
        and x.shape[2:].numel() <= _MOST_PIXELS
        and not (needs_gradient(*tensors) or torch.is_autocast_enabled() or is_watched(*tensors))
        and (not rounds or cudnn.conv.fp32_precision == "tf32")  # type: ignore[attr-defined]
        and _triton_runs_on(x.device)
    )


def is_eager(x: Tensor) -> bool:
    """On a CPU, and seen by nothing: values may then decide a branch, and results be kept."""
    return x.is_cpu and not (torch.compiler.is_compiling() or is_watched(x))


def is_watched(*tensors: Tensor) -> bool:
    """By something that must see each of PyTorch's operations, such as a tracer or `vmap`."""
    return (
        torch.is_autocast_enabled("cpu")
        or torch._C._get_tracing_state() is not None
        or torch.overrides.has_torch_function(tensors)
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or any(map(torch._C._functorch.is_legacy_batchedtensor, tensors))
        or any(type(t) not in (Tensor, torch.nn.Parameter) for t in tensors)
    )


@cache
def _loaded_in() -> int | None:
    """The process that loaded the kernels, if they work here. OpenMP does not survive a fork."""
    threads = torch.get_num_threads()
    try:
        import numba

        import unweather.ops._cpu.winograd  # noqa: F401

        numba.get_num_threads()
    except ImportError, RuntimeError:  # Numba lags behind NumPy, or has nowhere to cache
        return None
    finally:
        torch.set_num_threads(threads)  # starting Numba's threads resets the count
    # The kernels pay only if they share PyTorch's threads instead of competing with them.
    return os.getpid() if numba.threading_layer() == "omp" else None


@cache
def _triton_runs_on(device: torch.device) -> bool:
    if torch.version.cuda is None or torch.cuda.get_device_capability(device)[0] < 8:
        return False
    try:
        import triton

        triton.runtime.driver.active.get_current_target()
    except ImportError, OSError, RuntimeError, subprocess.CalledProcessError:
        return False  # it builds its launchers with a C compiler and Python's headers
    return True
