"""CODE's two attentions, each in one launch. A head's channels fit in one block."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from unweather.ops._cuda.running import Block, blocks, kernel, launch, number, read, share
from unweather.ops.channels import LEAST_SQUARE

_QUERIES, _KEYS, _LEAST = tl.constexpr(128), tl.constexpr(64), tl.constexpr(LEAST_SQUARE)
_LOG2_E = tl.constexpr(1.4426950408889634)


def over_channels(x: Tensor, *slicing: Tensor) -> Tensor:
    # Reading ahead would take more shared memory than smaller cards have.
    return _launch(_over_channels, 1, x, *slicing, num_stages=1)


def over_positions(x: Tensor, *slicing: Tensor) -> Tensor:
    """Its products are in float16, which has the 11 bits of TF32."""
    return _launch(_over_positions, blocks(x.shape[3], _QUERIES.value), x, *slicing)


def _launch(compiled: Any, parts: int, x: Tensor, *slicing: Tensor, **options: int) -> Tensor:
    (batch, groups, depth, count), (gains, offsets, temperature, fuse, bias) = x.shape, slicing
    # As the layers store them, so that nothing is copied.
    stored = gains.permute(2, 3, 0, 1), offsets.permute(2, 3, 0, 1), fuse.permute(1, 2, 0)
    arguments = x, *stored, bias, temperature, groups, len(temperature), depth, count
    rows = max(16, triton.next_power_of_2(depth))
    out = x.new_empty(x.shape)
    return launch(compiled, batch * groups * parts, out, *arguments, rows=rows, **options)


@triton.jit
def _affine(gains: Block, offsets: Block, at: Block, real: Block) -> Block:
    return read(gains + at, real), read(offsets + at, real)


@triton.jit
def _unit_moments(affine: Block, mean: Block, variance: Block, count: Block) -> Block:
    """The gain and the mean of a slice whose mean square is made 1."""
    gain, level = affine[0], affine[0] * mean + affine[1]
    scale = tl.rsqrt(tl.maximum(gain * gain * variance + level * level, _LEAST / count))
    return gain * scale, level * scale


@kernel
def _over_channels(
    out: Block,
    x: Block,
    gains: Block,
    offsets: Block,
    fuse: Block,
    bias: Block,
    temperature: Block,
    groups: Block,
    slices: Block,
    depth: Block,
    count: Block,
    rows: tl.constexpr,
) -> None:
    head, own, places = tl.program_id(0).to(tl.int64), tl.arange(0, rows), tl.arange(0, _QUERIES)
    real, channel = own < depth, head % groups * depth + own
    at = (head * depth + own[:, None]) * count + places[None]
    sums = tl.zeros(at.shape, tl.float32)
    for first in range(0, count, _QUERIES):
        sums += read(x + at + first, real[:, None] & (first + places < count)[None])
    mean, covariance = tl.sum(sums, 1) / count, tl.zeros((rows, rows), tl.float32)
    for first in range(0, count, _QUERIES):
        inside = real[:, None] & (first + places < count)[None]
        centred = tl.where(inside, read(x + at + first, inside) - mean[:, None], 0)
        covariance += tl.dot(centred, tl.trans(centred), input_precision="tf32x3") / count
    variance = tl.sum(tl.where(own[:, None] == own[None], covariance, 0), 1)

    matrix, level = tl.zeros((rows, rows), tl.float32), read(bias + channel, real)
    for index in range(slices):
        part = channel * 3 * slices + index
        q = _unit_moments(_affine(gains, offsets, part, real), mean, variance, count)
        k = _unit_moments(_affine(gains, offsets, part + slices, real), mean, variance, count)
        gain, offset = _affine(gains, offsets, part + 2 * slices, real)
        cosines = q[0][:, None] * covariance * k[0][None] + q[1][:, None] * k[1][None]
        scores = cosines * number(temperature + index * groups + head % groups)
        scores = tl.where(real[None], scores, -float("inf"))
        weights = tl.exp(scores - tl.max(scores, 1)[:, None])
        weights *= (read(fuse + channel * slices + index, real) / tl.sum(weights, 1))[:, None]
        matrix += weights * gain[None]
        level += tl.sum(weights * (gain * mean + offset)[None], 1)

    for first in range(0, count, _QUERIES):
        inside = real[:, None] & (first + places < count)[None]
        centred = read(x + at + first, inside) - mean[:, None]
        mixed = tl.dot(matrix, centred, input_precision="tf32x3")
        tl.store(out + at + first, mixed + level[:, None], inside)


@triton.jit
def _unit_columns(x: Block, affine: Block) -> Block:
    x = x * affine[0][:, None] + affine[1][:, None]
    return (x * tl.rsqrt(tl.maximum(tl.sum(x * x, 0), _LEAST))[None]).to(tl.float16)


@kernel
def _over_positions(
    out: Block,
    x: Block,
    gains: Block,
    offsets: Block,
    fuse: Block,
    bias: Block,
    temperature: Block,
    groups: Block,
    slices: Block,
    depth: Block,
    count: Block,
    rows: tl.constexpr,
) -> None:
    head, places = share(count, _QUERIES)
    own, keys = tl.arange(0, rows), tl.arange(0, _KEYS)
    real, channel = own < depth, head % groups * depth + own
    at, inside = (head * depth + own[:, None]) * count, real[:, None] & (places < count)[None]
    sizes = tl.full((rows, _KEYS), _LEAST, tl.float32)
    for first in range(0, count, _KEYS):
        seen = read(x + at + first + keys[None], real[:, None] & (first + keys < count)[None])
        sizes = tl.maximum(sizes, tl.abs(seen))
    size = tl.max(sizes, 1)  # by which the values fit in float16

    result = tl.zeros((_QUERIES, rows), tl.float32) + read(bias + channel, real)[None]
    for index in range(slices):
        part = channel * 3 * slices + index
        q = _unit_columns(read(x + at + places[None], inside), _affine(gains, offsets, part, real))
        q, to_keys = tl.trans(q), _affine(gains, offsets, part + slices, real)
        heat = number(temperature + index * groups + head % groups) * _LOG2_E
        most = tl.full((_QUERIES,), -float("inf"), tl.float32)
        total, mixed = tl.zeros((_QUERIES,), tl.float32), tl.zeros((_QUERIES, rows), tl.float32)
        for first in range(0, count, _KEYS):
            exists = (first + keys < count)[None]
            seen = read(x + at + first + keys[None], real[:, None] & exists)
            scores = tl.dot(q, _unit_columns(seen, to_keys)) * heat
            scores += tl.where(exists, 0, -float("inf"))
            higher = tl.maximum(most, tl.max(scores, 1))
            weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(most - higher)
            values = tl.trans((seen * (1 / size)[:, None]).to(tl.float16))
            mixed = tl.dot(weights.to(tl.float16), values, mixed * fade[:, None])
            total, most = total * fade + tl.sum(weights, 1), higher
        gain, offset = _affine(gains, offsets, part + 2 * slices, real)
        weight = read(fuse + channel * slices + index, real)
        result += (mixed / total[:, None] * (size * gain)[None] + offset[None]) * weight[None]
    tl.store(out + at + places[None], tl.trans(result), inside)
