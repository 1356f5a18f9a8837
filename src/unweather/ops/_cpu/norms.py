"""A layer norm over the channels of (B, C, N), and its gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from unweather.ops import memory
from unweather.ops._cpu.products import chunk_for
from unweather.ops._cpu.rows import copy_rows, moments, pitch_for
from unweather.ops._cpu.running import Array, helper, kernel, launch
from unweather.ops._cpu.simd import SPAN, get, load_wide, multiply_add, repeat_wide, sqrt, store
from unweather.ops._cpu.threads import on_threads


def run(x: Tensor, other: Tensor | None, epsilon: float, backward: bool) -> Tensor:
    """`other` is the gains and the offsets, if any, or going backward the gradient."""
    batch, channels, pixels = *x.shape[:2], x.shape[2:].numel()
    chunk, out = chunk_for(2 * channels, pixels), memory.empty(*x.shape)
    pitch = pitch_for(chunk)
    launch(
        _norm, batch * -(-pixels // chunk), 2 * channels * pitch,
        x, other, out, float(epsilon), backward, channels, pixels, chunk, pitch, zeroed=False,
    )  # fmt: skip
    return out


class Norm(torch.autograd.Function):
    """`affine` (2, C) is the gains and the offsets."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, affine: Tensor, epsilon: float) -> Tensor:
        ctx.save_for_backward(x, affine)
        ctx.epsilon = epsilon
        return run(x, affine, epsilon, False)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, affine), of_affine = ctx.saved_tensors, None
        if ctx.needs_input_grad[1]:
            unit = run(x, None, ctx.epsilon, False)
            of_affine = torch.stack([unit.mul_(gradient).sum((0, 2, 3)), gradient.sum((0, 2, 3))])
        if not affine[0].eq(1).all():
            gradient = gradient * affine[0, :, None, None]
        return run(x, gradient, ctx.epsilon, True), of_affine, None


@helper
def _normalise(
    work: Array, pitch: int, rows: int, count: int, affine: Array, epsilon: float
) -> None:
    for place in range(0, count, SPAN):
        mean, squares = moments(work, place, pitch, rows, True)
        scale = 1 / sqrt(squares / rows + epsilon)
        for row in range(rows):
            value = (load_wide(work, place + row * pitch) - mean) * scale
            if len(affine):
                value = multiply_add(value, get(affine, row), get(affine, rows + row))
            store(work, place + row * pitch, value)


@helper
def _pass_back(work: Array, pitch: int, rows: int, count: int, epsilon: float) -> None:
    """The rows hold x and then the gradient, and are left with x's gradient."""
    after = rows * pitch
    for place in range(0, count, SPAN):
        mean, squares = moments(work, place, pitch, rows, True)
        scale = 1 / sqrt(squares / rows + epsilon)
        total = along = repeat_wide(0)
        for at in range(place, after, pitch):
            total = total + load_wide(work, at + after)
            along = multiply_add(load_wide(work, at + after), load_wide(work, at) - mean, along)
        total, along = total / rows, along * scale * scale / rows
        for at in range(place, after, pitch):
            kept = load_wide(work, at + after) - multiply_add(
                load_wide(work, at) - mean, along, total
            )
            store(work, at, kept * scale)


@helper
def _norm_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    x, other, out, epsilon, backward, channels, pixels, chunk, pitch = arguments
    chunks = (pixels + chunk - 1) // chunk
    for task in range(begin, end):
        start = task % chunks * chunk
        at, count = task // chunks * channels * pixels + start, min(chunk, pixels - start)
        copy_rows(x, at, pixels, work, 0, pitch, channels, count)
        if backward:
            copy_rows(other, at, pixels, work, channels * pitch, pitch, channels, count)
            _pass_back(work, pitch, channels, count, epsilon)
        else:
            _normalise(work, pitch, channels, count, other, epsilon)
        copy_rows(work, 0, pitch, out, at, pixels, channels, count)


@kernel
def _norm(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_norm_share, work, tasks, 1, arguments)


normalised: Callable[..., Tensor] = Norm.apply
