"""Squeeze-and-excitation, whose cost is all in the passes that it makes over the map."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from unweather.ops import memory
from unweather.ops.kernels import suit_kernels


def squeeze(x: Tensor, filters: Tensor) -> Tensor:
    """Each channel of (B, C, H, W) times its own of (C, H, W), summed: (B, C)."""
    return (x * filters).sum((2, 3)).to(x.dtype)


def excite(x: Tensor, filters: Tensor, gates_of: Callable[[Tensor], Tensor]) -> Tensor:
    """x · gates_of(squeeze(x, filters)). Its gradient can be differentiated again."""
    if not (suit_kernels(x.detach(), filters.detach()) and x.is_contiguous()) or (
        x.dim() != 4 or filters.shape != x.shape[1:]
    ):
        return x * gates_of(squeeze(x, filters))[:, :, None, None]
    spectrum, same = _squeezed(x, filters)
    return _excited(same, gates_of(spectrum))


def _is_bare(*tensors: Tensor) -> bool:
    """A gradient may itself be differentiated, or batched."""
    return not torch.is_grad_enabled() and suit_kernels(*tensors, worth=True)


def _dots(x: Tensor, other: Tensor) -> Tensor:
    if not _is_bare(x, other):
        return squeeze(x, other)
    from unweather.ops._cpu.dots import dots

    return dots(x, other)


def _scaled(x: Tensor, gates: Tensor) -> Tensor:
    out = memory.empty(*x.shape) if _is_bare(x, gates) else None
    return torch.mul(x, gates[:, :, None, None], out=out)


class _Squeeze(torch.autograd.Function):
    """Passes x on too, so that its two gradients meet here and are added in place."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, filters: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(x, filters)
        return _dots(x, filters), x.view_as(x)

    @staticmethod
    def backward(ctx: Any, spectrum: Tensor, of_x: Tensor) -> tuple[Tensor, Tensor | None]:
        (x, filters), spectrum = ctx.saved_tensors, spectrum[:, :, None, None]
        add = of_x.addcmul_ if _is_bare(of_x, spectrum) else of_x.addcmul
        return add(spectrum, filters), (spectrum * x).sum(0) if ctx.needs_input_grad[1] else None


class _Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gates: Tensor) -> Tensor:
        ctx.save_for_backward(x, gates)
        return _scaled(x, gates)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, gates = ctx.saved_tensors
        return _scaled(gradient, gates), _dots(gradient, x)


_squeezed: Callable[..., tuple[Tensor, Tensor]] = _Squeeze.apply
_excited: Callable[..., Tensor] = _Scale.apply
