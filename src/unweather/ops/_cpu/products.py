"""Matrix products in which one side is a few channels, and the other is all the pixels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from unweather.ops import memory
from unweather.ops._cpu.rows import ROWS, copy_rows, multiply, pitch_for
from unweather.ops._cpu.running import Array, helper, kernel, launch, reordered, share, use_threads
from unweather.ops._cpu.simd import LANES, get, load, put, store

_CACHED_FLOATS = 80_000
_TALL, _WIDE = 4, 3  # the register block of `_dots`


def chunk_for(rows: int, pixels: int) -> int:
    """How many pixels of that many rows to take at once."""
    return min(pixels, 1024, max(2, _CACHED_FLOATS // rows // 32) * 32)


def as_panels(weight: Tensor, bias: Tensor | None) -> Tensor:
    """(..., M, K) to (..., M / ROWS, K + 1, ROWS), with the bias last."""
    table = F.pad(weight.detach(), (0, 1, 0, -weight.shape[-2] % ROWS))
    if bias is not None:
        table[..., : len(bias), -1] = bias.detach()
    panels: Tensor = table.unflatten(-2, (-1, ROWS)).mT.contiguous()
    return panels


def mix(
    weight: Tensor, x: Tensor, bias: Tensor | None = None, gated: bool = False, over: bool = False
) -> Tensor:
    """(1 or B, M, K) by (B, K, N). `gated` multiplies the two halves of the result.

    With `over`, a result of x's shape may be written over it.
    """
    (batch, depth, pixels), rows = x.shape, weight.shape[1]
    panels, chunk = as_panels(weight, bias), chunk_for(depth + rows, pixels)
    shape, pitch = (batch, rows // (1 + gated), pixels), pitch_for(chunk)
    out = x if over and x.shape == shape and x.is_contiguous() else memory.empty(*shape)
    step = panels[0].numel() * (len(panels) > 1)
    launch(
        _mix, batch * -(-pixels // chunk), (depth + rows + ROWS) * pitch,
        panels, step, x, out, rows, out.shape[1], depth, pixels, chunk, pitch,
    )  # fmt: skip
    return out


def gram(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """a bᵀ for (B, R, N) and (B, S, N), and the sum of squares of each one's rows."""
    (batch, tall, pixels), wide = a.shape, b.shape[1]
    high, broad = tall + -tall % _TALL, wide + -wide % _WIDE
    chunk = min(pixels, 512)
    # Each part of the pixels has sums of its own, so that threads share none.
    parts = min(-(-use_threads(2**30) // batch), -(-pixels // chunk))
    sums, pitch = a.new_zeros(batch, parts, high + 1, broad + 1), pitch_for(chunk)
    launch(
        _gram, batch * parts, (high + broad) * pitch,
        a, b, sums, tall, wide, high, broad, pixels, parts, chunk, pitch,
    )  # fmt: skip
    sums = sums.sum(1)
    return sums[:, :tall, :wide].clone(), sums[:, :tall, -1].clone(), sums[:, -1, :wide].clone()


class Mix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, x: Tensor, bias: Tensor | None) -> Tensor:
        x = x.contiguous()
        ctx.save_for_backward(weight, x)
        return mix(weight, x, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (weight, x), needed = ctx.saved_tensors, ctx.needs_input_grad
        gradient = gradient.contiguous()
        return (
            gram(gradient, x)[0].sum_to_size(weight.shape) if needed[0] else None,
            mix(weight.mT, gradient) if needed[1] else None,
            gradient.sum((0, 2)) if needed[2] else None,
        )


class Gram(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        a, b = a.contiguous(), b.contiguous()
        ctx.save_for_backward(a, b)
        return gram(a, b)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, products: Tensor, of_a: Tensor, of_b: Tensor) -> tuple[Tensor, Tensor]:
        a, b = ctx.saved_tensors
        return (
            mix(products, b).addcmul_(a, 2 * of_a[..., None]),
            mix(products.mT, a).addcmul_(b, 2 * of_b[..., None]),
        )


@helper
def _mix_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    panels, step, x, out, rows, kept, depth, pixels, chunk, pitch = arguments
    chunks, mixed = (pixels + chunk - 1) // chunk, depth * pitch
    for task in range(begin, end):
        image, start = task // chunks, task % chunks * chunk
        count = min(chunk, pixels - start)
        at, to = image * depth * pixels + start, image * kept * pixels + start
        copy_rows(x, at, pixels, work, 0, pitch, depth, count)
        multiply(panels, image * step, rows, depth, work, 0, mixed, pitch, count)
        if kept < rows:
            for place in range(mixed, mixed + kept * pitch, LANES):
                store(work, place, load(work, place) * load(work, place + kept * pitch))
        copy_rows(work, mixed, pitch, out, to, pixels, kept, count)


@kernel
def _mix(work: Array, tasks: int, arguments: Any) -> None:
    for thread in prange(len(work)):
        _mix_share(*share(work, tasks, thread), arguments)


@reordered
def _dots(work: Array, a: int, b: int, pitch: int, count: int) -> tuple[Any, ...]:
    s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = s30 = s31 = s32 = np.float32(0)
    for place in range(count):
        b0, b1 = get(work, b + place), get(work, b + pitch + place)
        b2 = get(work, b + 2 * pitch + place)
        left = get(work, a + place)
        s00, s01, s02 = s00 + left * b0, s01 + left * b1, s02 + left * b2
        left = get(work, a + pitch + place)
        s10, s11, s12 = s10 + left * b0, s11 + left * b1, s12 + left * b2
        left = get(work, a + 2 * pitch + place)
        s20, s21, s22 = s20 + left * b0, s21 + left * b1, s22 + left * b2
        left = get(work, a + 3 * pitch + place)
        s30, s31, s32 = s30 + left * b0, s31 + left * b1, s32 + left * b2
    return s00, s01, s02, s10, s11, s12, s20, s21, s22, s30, s31, s32


@reordered
def dot(work: Array, a: int, b: int, count: int) -> Any:
    total = np.float32(0)
    for place in range(count):
        total += get(work, a + place) * get(work, b + place)
    return total


@helper
def _gram_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    a, b, sums, tall, wide, high, broad, pixels, parts, chunk, pitch = arguments
    chunks, second, line = (pixels + chunk - 1) // chunk, high * pitch, broad + 1
    for task in range(begin, end):
        image, part, corner = task // parts, task % parts, task * (high + 1) * line
        for index in range(chunks * part // parts, chunks * (part + 1) // parts):
            start = index * chunk
            count = min(chunk, pixels - start)
            copy_rows(a, image * tall * pixels + start, pixels, work, 0, pitch, tall, count)
            copy_rows(b, image * wide * pixels + start, pixels, work, second, pitch, wide, count)
            for row in range(0, high, _TALL):
                for column in range(0, broad, _WIDE):
                    block = _dots(work, row * pitch, second + column * pitch, pitch, count)
                    for cell in range(_TALL * _WIDE):
                        to = corner + (row + cell // _WIDE) * line + column + cell % _WIDE
                        put(sums, to, get(sums, to) + block[cell])
            for row in range(high + broad):
                to = corner + (row * line + broad if row < high else high * line + row - high)
                put(sums, to, get(sums, to) + dot(work, row * pitch, row * pitch, count))


@kernel
def _gram(work: Array, tasks: int, arguments: Any) -> None:
    for thread in prange(len(work)):
        _gram_share(*share(work, tasks, thread), arguments)


mixed: Callable[..., Tensor] = Mix.apply


compared: Callable[..., tuple[Tensor, ...]] = Gram.apply
