"""Whether the Numba kernels may be used."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache

import torch
from torch import Tensor

_wanted: ContextVar[bool | None] = ContextVar("fast_kernels", default=None)
_int16: ContextVar[bool] = ContextVar("int16_products", default=False)

_SUPPORTED = sys.platform == "linux" and platform.machine() == "x86_64"
_WORTH_LOADING = 2**17  # values in a map
_MANY_PICTURES = 20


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
    try:
        import unweather.ops._cpu.winograd  # noqa: F401
    # Numba lags behind NumPy or has nowhere to cache, or PyTorch was built without OpenMP.
    except ImportError, RuntimeError, AttributeError:
        return None
    return os.getpid()
