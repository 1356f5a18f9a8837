"""3x3 convolutions on the Winograd kernels, and the residual block forward and backward."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from unweather.ops import memory
from unweather.ops._cpu import winograd_kernels as kernels
from unweather.ops._cpu.rows import ROWS
from unweather.ops._cpu.running import threads_for
from unweather.ops._cpu.simd import LANES
from unweather.ops._cpu.weights import in_columns, kept
from unweather.ops.kernels import in_int16

_G = torch.tensor(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]],
    dtype=torch.float64,
    device="cpu",
).div(24)
_FILTER_TRANSFORM = torch.kron(_G, _G).float()
_GROUP, _INT16_GROUP = 4 * ROWS, 2 * ROWS
_GRADIENT_GROUP = 32


def _channels_last(x: Tensor) -> Tensor:
    return x.detach().permute(0, 2, 3, 1).contiguous()


def _whole_vectors(x: Tensor, axis: int) -> Tensor:
    missing = -x.shape[axis] % LANES
    return F.pad(x, (*[0] * (2 * (x.dim() - axis) - 1), missing)) if missing else x


def _workspace(x: Tensor, group: int, channels: int) -> Any:
    batch, height, width, _ = x.shape
    patches = batch * -(-height // 4) * -(-width // 4)
    threads = threads_for(patches)
    # The extra lanes keep the planes out of each other's cache sets.
    return memory.empty(threads, 3, 1, kernels.POINTS, group * channels + LANES).zero_().numpy()


@kept
def _rounded_filters(weight: Tensor) -> Tensor:
    filters = _FILTER_TRANSFORM @ weight.permute(2, 3, 0, 1).flatten(2).flatten(0, 1)
    growth = weight.new_tensor(kernels.GROWTH)
    return in_columns(filters.unflatten(1, weight.shape[:2]), growth.outer(growth).view(-1, 1, 1))


def _filters(weight: Tensor) -> Tensor:
    weight = _whole_vectors(_whole_vectors(weight, 0), 1)
    panels = weight.detach().unflatten(0, (-1, LANES)).permute(3, 4, 0, 2, 1).reshape(9, -1)
    filters: Tensor = _FILTER_TRANSFORM @ panels
    return filters


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor, finish: int, other: Tensor, over: bool = False
) -> Tensor:
    """With `over`, the result replaces `other`."""
    filters = _rounded_filters(weight).flatten(1) if in_int16() else _filters(weight)
    out = other if over else memory.empty(*x.shape[:3], len(bias))
    arrays = (each.detach().contiguous().numpy() for each in (x, filters, bias))
    group = _INT16_GROUP if in_int16() else _GROUP
    work = _workspace(x, group, max(x.shape[3], out.shape[3]))
    kernels.convolve(work, (*arrays, finish, other.numpy(), out.numpy(), group, in_int16()))
    return out


def convolve(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """One convolution of (B, C, H, W), for inference, between any numbers of channels."""
    pixels = _whole_vectors(_channels_last(x), 3)
    out = _convolve(pixels, weight, _whole_vectors(bias, 0), kernels.KEEP, pixels)
    return out[..., : len(weight)].permute(0, 3, 1, 2)


def write_over(x: Tensor, weight1: Tensor, bias1: Tensor, weight2: Tensor, bias2: Tensor) -> Tensor:
    """The block for inference, which may reuse x."""
    pixels = _channels_last(x)
    hidden = _convolve(pixels, weight1, bias1, kernels.RELU, pixels)
    return _convolve(hidden, weight2, bias2, kernels.ADD, pixels, over=True).permute(0, 3, 1, 2)


def _weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    channels = x.shape[3]
    work = _workspace(x, _GRADIENT_GROUP, channels)
    threads, rows = len(work), channels + -channels % ROWS
    parts = x.new_empty(threads, kernels.POINTS, rows, channels)
    kernels.correlate(work, (x.numpy(), gradient.numpy(), parts.numpy(), _GRADIENT_GROUP))
    taps = _FILTER_TRANSFORM.T.repeat(1, threads) @ parts.view(threads * kernels.POINTS, -1)
    return taps.view(3, 3, rows, channels)[:, :, :channels].permute(3, 2, 0, 1)


def _adjoint(weight: Tensor) -> Tensor:
    return weight.flip(2, 3).transpose(0, 1)


class ResidualBlock(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight1: Tensor, bias1: Tensor, weight2: Tensor, bias2: Tensor
    ) -> Tensor:
        pixels = _channels_last(x)
        hidden = _convolve(pixels, weight1, bias1, kernels.RELU, pixels)
        ctx.save_for_backward(pixels, hidden, weight1, weight2)
        # Detached, or autograd takes it for a view and forbids changing it in place.
        return _convolve(hidden, weight2, bias2, kernels.ADD, pixels).permute(0, 3, 1, 2).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        pixels, hidden, weight1, weight2 = ctx.saved_tensors
        outer = _channels_last(gradient)
        no_bias = outer.new_zeros(outer.shape[3])
        inner = _convolve(outer, _adjoint(weight2), no_bias, kernels.GATE, hidden)
        return (
            _convolve(inner, _adjoint(weight1), no_bias, kernels.ADD, outer).permute(0, 3, 1, 2),
            _weight_gradient(pixels, inner),
            inner.sum((0, 1, 2)),
            _weight_gradient(hidden, outer),
            outer.sum((0, 1, 2)),
        )


residual_block: Callable[..., Tensor] = ResidualBlock.apply
