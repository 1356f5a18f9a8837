"""Normalising, mixing and comparing the channels of planar maps."""

import torch
import triton.language as tl
from torch import Tensor

from unweather.ops._cuda.running import Block, blocks, kernel, launch, read, share

_PIXELS, _CHANNELS = tl.constexpr(128), tl.constexpr(16)
_OUTPUTS = tl.constexpr(64)
_ROWS, _STEP, _RUN = tl.constexpr(32), tl.constexpr(64), tl.constexpr(2048)


def normalised(x: Tensor, gain: Tensor | None, offset: Tensor | None, epsilon: float) -> Tensor:
    batch, channels, height, width = x.shape
    arguments = x, gain, offset, channels, height * width, epsilon
    programs = batch * blocks(height * width, _PIXELS.value)
    return launch(_normalise, programs, x.new_empty(x.shape), *arguments)


def mixed(x: Tensor, weight: Tensor, bias: Tensor | None, onto: Tensor | None = None) -> Tensor:
    """A 1x1 convolution, with the products in TF32."""
    (batch, channels, height, width), outputs = x.shape, len(weight)
    programs = batch * blocks(height * width, _PIXELS.value) * blocks(outputs, _OUTPUTS.value)
    out = x.new_empty(batch, outputs, height, width)
    return launch(_mix, programs, out, x, weight, bias, onto, channels, outputs, height * width)


def compared(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """a bᵀ, and the sums of the squares of each one's rows. The long sums are made in runs."""
    (batch, left, length), right = a.shape, b.shape[1]
    runs = blocks(length, _RUN.value)
    sums = a.new_empty(batch, runs, left + 1, right + 1, dtype=torch.float32)
    programs = batch * runs * blocks(left, _ROWS.value) * blocks(right, _ROWS.value)
    total = launch(_compare, programs, sums, a, b, left, right, length).sum(1)
    return total[:, :-1, :-1], total[:, :-1, -1], total[:, -1, :-1]


@kernel
def _normalise(
    out: Block, x: Block, gain: Block, offset: Block, channels: Block, area: Block, epsilon: Block
) -> None:
    item, pixels = share(area, _PIXELS)
    rows, inside = tl.arange(0, _CHANNELS)[:, None], (pixels < area)[None]
    at = (item * channels + rows) * area + pixels[None]
    sums = tl.zeros(at.shape, tl.float32)
    for first in range(0, channels, _CHANNELS):
        sums += read(x + at + first * area.to(tl.int64), inside & (first + rows < channels))
    mean = tl.sum(sums, 0)[None] / channels
    sums = tl.zeros(at.shape, tl.float32)
    for first in range(0, channels, _CHANNELS):
        values = read(x + at + first * area.to(tl.int64), inside & (first + rows < channels))
        sums += tl.where(first + rows < channels, (values - mean) * (values - mean), 0)
    scale = tl.rsqrt(tl.sum(sums, 0)[None] / channels + epsilon)
    for first in range(0, channels, _CHANNELS):
        here, real = at + first * area.to(tl.int64), first + rows < channels
        values = (read(x + here, inside & real) - mean) * scale
        if gain is not None:
            values *= read(gain + first + rows, real)
        if offset is not None:
            values += read(offset + first + rows, real)
        tl.store(out + here, values, inside & real)


@kernel
def _mix(
    out: Block,
    x: Block,
    weight: Block,
    bias: Block,
    onto: Block,
    channels: Block,
    outputs: Block,
    area: Block,
) -> None:
    part, columns = share(outputs, _OUTPUTS)
    parts = tl.cdiv(area, _PIXELS)
    item, pixels = part // parts, (part % parts * _PIXELS + tl.arange(0, _PIXELS))[:, None]
    total, columns = tl.zeros((_PIXELS, _OUTPUTS), tl.float32), columns[None]
    for first in range(0, channels, _CHANNELS):
        steps = first + tl.arange(0, _CHANNELS)
        at = (item * channels + steps[None]) * area + pixels
        values = read(x + at, (pixels < area) & (steps[None] < channels))
        at = columns * channels + steps[:, None]
        weights = read(weight + at, (columns < outputs) & (steps[:, None] < channels))
        total = tl.dot(values, weights, total)
    at, inside = (item * outputs + columns) * area + pixels, (pixels < area) & (columns < outputs)
    if bias is not None:
        total += read(bias + columns, columns < outputs)
    if onto is not None:
        total += read(onto + at, inside)
    tl.store(out + at, total, inside)


@kernel
def _compare(out: Block, a: Block, b: Block, left: Block, right: Block, length: Block) -> None:
    part, columns = share(right, _ROWS)
    parts, runs = tl.cdiv(left, _ROWS), tl.cdiv(length, _RUN)
    run, rows = part // parts, part % parts * _ROWS + tl.arange(0, _ROWS)
    a += (run // runs * left + rows[:, None]) * length
    b += (run // runs * right + columns[:, None]) * length
    dots = tl.zeros((_ROWS, _ROWS), tl.float32)
    of_a, of_b = tl.zeros((_ROWS, _STEP), tl.float32), tl.zeros((_ROWS, _STEP), tl.float32)
    start = (run % runs * _RUN).to(tl.int32)
    for first in range(start, tl.minimum(start + _RUN, length), _STEP):
        steps = first + tl.arange(0, _STEP)[None]
        one = read(a + steps, (rows[:, None] < left) & (steps < length))
        other = read(b + steps, (columns[:, None] < right) & (steps < length))
        dots = tl.dot(one, tl.trans(other), dots, input_precision="tf32x3")
        of_a, of_b = of_a + one * one, of_b + other * other
    out += run * (left + 1) * (right + 1)
    inside = (rows[:, None] < left) & (columns[None] < right)
    tl.store(out + rows[:, None] * (right + 1) + columns[None], dots, inside)
    tl.store(out + rows * (right + 1) + right, tl.sum(of_a, 1), rows < left)
    tl.store(out + left * (right + 1) + columns, tl.sum(of_b, 1), columns < right)
