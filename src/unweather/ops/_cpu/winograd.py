"""The residual block on the Winograd kernels, forward and backward."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from unweather.ops import memory
from unweather.ops._cpu import winograd_kernels as kernels
from unweather.ops._cpu.rows import ROWS
from unweather.ops._cpu.running import use_threads
from unweather.ops._cpu.simd import LANES

_G = torch.tensor(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]],
    dtype=torch.float64,
    device="cpu",
).div(24)
_FILTER_TRANSFORM = torch.kron(_G, _G).float()
_GROUP = 4 * ROWS
_GRADIENT_GROUP = 32


def _channels_last(x: Tensor) -> Tensor:
    return x.detach().permute(0, 2, 3, 1).contiguous()


def _workspace(x: Tensor, group: int) -> Any:
    batch, height, width, channels = x.shape
    patches = batch * -(-height // 4) * -(-width // 4)
    threads = use_threads(patches)
    # The extra lanes keep the planes out of each other's cache sets.
    return x.new_zeros(3 * threads, 1, kernels.POINTS, group * channels + LANES).numpy()


def _convolve(x: Tensor, weight: Tensor, bias: Tensor, finish: int, other: Tensor) -> Tensor:
    panels = weight.detach().unflatten(0, (-1, LANES)).permute(3, 4, 0, 2, 1).reshape(9, -1)
    filters = _FILTER_TRANSFORM @ panels
    out = memory.empty(*x.shape)
    kernels.convolve(
        x.numpy(),
        filters.numpy(),
        bias.detach().contiguous().numpy(),
        finish,
        other.numpy(),
        out.numpy(),
        _workspace(x, _GROUP),
        _GROUP,
    )
    return out


def _weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    channels = x.shape[3]
    work = _workspace(x, _GRADIENT_GROUP)
    threads, rows = len(work) // 3, channels + -channels % ROWS
    parts = x.new_empty(threads, kernels.POINTS, rows, channels)
    kernels.correlate(x.numpy(), gradient.numpy(), parts.numpy(), work, _GRADIENT_GROUP)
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
