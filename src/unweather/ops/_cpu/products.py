"""Matrix products in which one side is a few channels, and the other is all the pixels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from unweather.ops import memory
from unweather.ops._cpu.comparing import gram
from unweather.ops._cpu.rows import NO_NORM, ROWS, add_rows, copy_rows, multiply, pitch_for
from unweather.ops._cpu.running import Array, helper, kernel, launch
from unweather.ops._cpu.simd import LANES, load, store
from unweather.ops._cpu.threads import on_threads
from unweather.ops._cpu.weights import lay_out
from unweather.ops.channels import Norm
from unweather.ops.kernels import in_int16

_CACHED_FLOATS = 80_000


def chunk_for(rows: int, pixels: int) -> int:
    """How many pixels of that many rows to take at once."""
    return min(pixels, 1024, max(2, _CACHED_FLOATS // rows // 32) * 32)


def mix(
    weight: Tensor, x: Tensor, bias: Tensor | None = None, *, gated: bool = False,
    over: bool = False, norm: Norm | None = None, onto: Tensor | None = None,
    then: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """(1 or B, M, K) by (B, K, N). `gated` multiplies the two halves of the result.

    With `over`, a result of x's shape may be written over it. `norm` comes before the product, and
    `onto` is added after it. A square weight may `then` mix the gated result again.
    """
    (batch, depth, pixels), rows = x.shape, weight.shape[1]
    (table, _, _, epsilon), chunk = lay_out(weight, bias, norm), chunk_for(depth + rows, pixels)
    shape, pitch = (batch, rows // (1 + gated), pixels), pitch_for(chunk)
    out = x if over and x.shape == shape and x.is_contiguous() else memory.empty(*shape)
    step = len(table) // len(weight) * (len(weight) > 1)
    launch(
        _mix, batch * -(-pixels // chunk), (depth + rows + ROWS) * pitch,
        table, step, x, out, rows, out.shape[1], depth, pixels, chunk, pitch, in_int16(),
        epsilon, onto, None if then is None else lay_out(then, None).table, zeroed=False,
    )  # fmt: skip
    return out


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
        dots, *squares = gram(a, b)  # views, which a function may not return side by side
        return dots, squares[0].clone(), squares[1].clone()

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
    table, step, x, out, rows, kept, depth, pixels, chunk, pitch, int16 = arguments[:11]
    epsilon, onto, then = arguments[11:]
    chunks, mixed = (pixels + chunk - 1) // chunk, depth * pitch
    for task in range(begin, end):
        image, start = task // chunks, task % chunks * chunk
        count = min(chunk, pixels - start)
        at, to = image * depth * pixels + start, image * kept * pixels + start
        copy_rows(x, at, pixels, work, 0, pitch, depth, count)
        coming = onto if len(onto) else out, to, pixels, kept
        multiply(
            table, image * step, rows, depth, work, 0, mixed, pitch, count, epsilon, int16, coming
        )
        if kept < rows:
            for place in range(mixed, mixed + kept * pitch, LANES):
                store(work, place, load(work, place) * load(work, place + kept * pitch))
        result = mixed + kept * pitch if len(then) else mixed
        if len(then):
            nothing = x, 0, 0, 0
            multiply(
                then, 0, kept, kept, work, mixed, result, pitch, count, NO_NORM, int16, nothing
            )
        if len(onto):
            add_rows(work, result, pitch, onto, out, to, pixels, kept, count)
        else:
            copy_rows(work, result, pitch, out, to, pixels, kept, count)


@kernel
def _mix(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_mix_share, work, tasks, 1, arguments)


mixed: Callable[..., Tensor] = Mix.apply


compared: Callable[..., tuple[Tensor, ...]] = Gram.apply
