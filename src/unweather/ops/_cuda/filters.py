"""Depthwise filters, alone and with the gates that follow them."""

import triton
import triton.language as tl
from torch import Tensor

from unweather.ops._cuda.running import Block, blocks, kernel, launch, neighbour, number, share

_PIXELS = tl.constexpr(512)


def filtered(x: Tensor, taps: Tensor) -> Tensor:
    return _over_planes(_depthwise, x, len(taps), taps, side=taps.shape[2])


def gated_scales(x: Tensor, dense: Tensor, dilated: Tensor) -> Tensor:
    return _over_planes(_scales, x, len(dense), dense, dilated, corners=4)


def gated_pairs(x: Tensor, taps: Tensor, biases: Tensor) -> Tensor:
    return _over_planes(_pairs, x, x.shape[1], taps, biases)


def _over_planes(
    compiled: object, x: Tensor, count: int, *weights: Tensor, corners: int = 1, **constants: int
) -> Tensor:
    batch, _, height, width = x.shape
    programs = batch * count * blocks(height * width, _PIXELS.value)
    out = x.new_empty(batch, count * corners, height, width)
    return launch(compiled, programs, out, x, *weights, count, height, width, **constants)


@triton.jit
def _filter(at: Block, place: Block, taps: Block, side: tl.constexpr) -> Block:
    total = tl.zeros(at.shape, tl.float32)
    for row in tl.static_range(side):
        for column in tl.static_range(side):
            values = neighbour(at, place, row - side // 2, column - side // 2)
            total += values * number(taps + row * side + column)
    return total


@kernel
def _depthwise(
    out: Block,
    x: Block,
    taps: Block,
    count: Block,
    height: Block,
    width: Block,
    side: tl.constexpr,
) -> None:
    area = height * width
    plane, pixels = share(area, _PIXELS)
    at, place = plane * area + pixels, (pixels // width, pixels % width, height, width)
    total = _filter(x + at, place, taps + plane % count * side * side, side)
    tl.store(out + at, total, pixels < area)


@kernel
def _pairs(
    out: Block, x: Block, taps: Block, biases: Block, count: Block, height: Block, width: Block
) -> None:
    area = height * width
    plane, pixels = share(area, _PIXELS)
    at, place = plane * area + pixels, (pixels // width, pixels % width, height, width)
    first = plane % count * 2
    # The compiler reads each neighbour once for the two.
    feature = _filter(x + at, place, taps + first * 49, 7) + number(biases + first)
    gate = _filter(x + at, place, taps + first * 49 + 49, 7) + number(biases + first + 1)
    gelu = 0.5 * feature * (1 + tl.erf(feature * 0.5**0.5))
    tl.store(out + at, gelu * tl.sigmoid(gate), pixels < area)


@triton.jit
def _gated_corner(
    a: Block, b: Block, place: Block, dense: Block, dilated: Block, corner: tl.constexpr
) -> Block:
    """The four planes from `a` are the corners of a map twice as large, and so are those of `b`."""
    area, total = place[2].to(tl.int64) * place[3], tl.zeros(a.shape, tl.float32)
    for row in tl.static_range(corner // 2, corner // 2 + 5):
        for column in tl.static_range(corner % 2, corner % 2 + 5):
            plane = a + (row % 2 * 2 + column % 2) * area
            tap = number(dense + (row - corner // 2) * 5 + column - corner % 2)
            total += neighbour(plane, place, row // 2 - 1, column // 2 - 1) * tap
    gate = _filter(b + corner * area, place, dilated, 3)
    power = tl.exp(tl.minimum(gate, 20))
    rise = power * (power + 2)  # which makes tanh(softplus(gate)) a quotient
    return total * gate * (rise / (rise + 2))


@kernel
def _scales(
    out: Block, x: Block, dense: Block, dilated: Block, count: Block, height: Block, width: Block
) -> None:
    area = height * width
    plane, pixels = share(area, _PIXELS)
    place, channel = (pixels // width, pixels % width, height, width), plane % count
    a = x + (2 * plane - channel) * 4 * area + pixels
    b = a + count.to(tl.int64) * 4 * area
    dense, dilated = dense + 25 * channel, dilated + 9 * channel
    # Nothing is stored before the end, so that the corners share what they read.
    corners = (
        _gated_corner(a, b, place, dense, dilated, 0),
        _gated_corner(a, b, place, dense, dilated, 1),
        _gated_corner(a, b, place, dense, dilated, 2),
        _gated_corner(a, b, place, dense, dilated, 3),
    )
    for corner in tl.static_range(4):
        tl.store(out + (4 * plane + corner) * area + pixels, corners[corner], pixels < area)
