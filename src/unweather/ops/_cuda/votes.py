"""HOGformer's sums of gradients over the channels, in one pass."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

from unweather.ops._cuda.running import Block, blocks, kernel, launch, neighbour, share

_PIXELS, _PI = tl.constexpr(128), tl.constexpr(math.pi)


def vote(x: Tensor, bins: int) -> Tensor:
    """`direction_votes`, or with no bins `weighted_direction`."""
    (batch, channels, height, width), planes = x.shape, max(1, bins)
    out = x.new_empty(batch, planes, height, width, dtype=torch.float32)
    programs, rows = batch * blocks(height * width, _PIXELS.value), triton.next_power_of_2(planes)
    return launch(_vote, programs, out, x, channels, height, width, bins=bins, rows=rows)


@triton.jit
def _step(at: Block, place: Block, aside: tl.constexpr, downward: tl.constexpr) -> Block:
    if downward:
        return neighbour(at, place, 1, aside) - neighbour(at, place, -1, aside)
    else:  # noqa: RET505 (Triton would compile both)
        return neighbour(at, place, aside, 1) - neighbour(at, place, aside, -1)


@triton.jit
def _sobel(at: Block, place: Block, downward: tl.constexpr) -> Block:
    before, own = _step(at, place, -1, downward), _step(at, place, 0, downward)
    return before + 2 * own + _step(at, place, 1, downward)


@kernel
def _vote(
    out: Block,
    x: Block,
    channels: Block,
    height: Block,
    width: Block,
    bins: tl.constexpr,
    rows: tl.constexpr,
) -> None:
    area = height * width
    item, pixels = share(area, _PIXELS)
    pixels, planes = pixels[None], tl.arange(0, rows)[:, None]
    place, total = (
        (pixels // width, pixels % width, height, width),
        tl.zeros((rows, _PIXELS), tl.float32),
    )
    for channel in range(channels):
        at = x + (item * channels + channel) * area + pixels
        across, down = _sobel(at, place, False), _sobel(at, place, True)
        length = tl.sqrt(across * across + down * down + 1e-6)
        direction = tl.div_rn(libdevice.atan2(down, across) + _PI, 2 * _PI)
        if bins:
            total += length * ((direction * bins).to(tl.int32) % bins == planes).to(tl.float32)
        else:
            total += length * direction
    count: tl.constexpr = bins if bins else 1
    tl.store(
        out + (item * count + planes) * area + pixels, total, (planes < count) & (pixels < area)
    )
