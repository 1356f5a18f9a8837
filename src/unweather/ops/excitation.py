"""Squeeze-and-excitation, whose cost is in its passes over the map and its many small steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unweather.ops.kernels import is_captured, needs_gradient, suit_kernels

_KERNEL_FROM = 2**16  # values in the map
_LEAST_AREA = 16


class Filters(NamedTuple):
    """A `table` (K, H, W), and each channel's `choice` of its rows (C,)."""

    table: Tensor
    choice: Tensor


def squeeze(x: Tensor, filters: Filters) -> Tensor:
    """Each channel of (B, C, H, W) times its filter, summed: (B, C)."""
    return (x * filters.table.index_select(0, filters.choice)).sum((2, 3)).to(x.dtype)


def excite(x: Tensor, filters: Filters, reduce: Tensor, expand: Tensor) -> Tensor:
    """x · sigmoid(expand relu(reduce squeeze(x))). Its gradient can be differentiated again.

    The choice of filters is not checked.
    """
    arguments = (x, *filters, reduce, expand)
    if not _suits_kernel(*arguments):
        return _plain(*arguments)
    if needs_gradient(*arguments):
        return _excited(*arguments)
    from unweather.ops._cpu import excitation

    return excitation.forward(*arguments)[0]


def _plain(x: Tensor, table: Tensor, choice: Tensor, reduce: Tensor, expand: Tensor) -> Tensor:
    hidden = F.linear(squeeze(x, Filters(table, choice)), reduce).relu()
    return x * F.linear(hidden, expand).sigmoid()[:, :, None, None]


def _suits_kernel(x: Tensor, table: Tensor, choice: Tensor, reduce: Tensor, expand: Tensor) -> bool:
    worth = not is_captured() and x.numel() >= _KERNEL_FROM
    suits = suit_kernels(x, table, reduce, expand, worth=worth, complete=True)
    if not (suits and x.dim() == 4 and x.is_contiguous()):
        return False
    (_, channels, height, width), units = x.shape, reduce.shape[0]
    shapes = table.shape[1:], choice.shape, reduce.shape, expand.shape
    wanted = (height, width), (channels,), (units, channels), (channels, units)
    return shapes == wanted and height * width >= _LEAST_AREA


class _Excite(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Tensor) -> Tensor:
        from unweather.ops._cpu import excitation

        ctx.save_for_backward(*arguments)
        out, ctx.between = excitation.forward(*arguments)
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        from unweather.ops._cpu import excitation

        (gradient,), arguments, needed = gradients, ctx.saved_tensors, ctx.needs_input_grad
        # A gradient may itself be differentiated, or batched.
        if (again := torch.is_grad_enabled()) or not suit_kernels(gradient, worth=True):
            with torch.enable_grad():
                inputs = [each.view_as(each) for each in arguments]  # one may be made from another
                out = _plain(*inputs)
            wanted = [each for each, need in zip(inputs, needed, strict=True) if need]
            found = iter(torch.autograd.grad(out, wanted, gradient, create_graph=again))
            return tuple(next(found) if need else None for need in needed)
        of_x, of_spectrum, *of_layers = excitation.backward(gradient, ctx.between, *arguments)
        of_table = None
        if needed[1]:
            x, table, choice = arguments[:3]
            by_channel = (torch.from_numpy(of_spectrum).view(*x.shape[:2], 1, 1) * x).sum(0)
            of_table = torch.zeros_like(table).index_add_(0, choice, by_channel)
        return of_x, of_table, None, *of_layers


_excited: Callable[..., Tensor] = _Excite.apply
