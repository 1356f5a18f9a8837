"""CODE's attention over channels, from each head's means and covariance."""

from typing import Any

import numpy as np
from torch import Tensor

from unweather.ops import memory
from unweather.ops._cpu.running import Array, helper, inlined, kernel, launch, reordered
from unweather.ops._cpu.scores import softmax
from unweather.ops._cpu.simd import LANES, get, put
from unweather.ops._cpu.threads import on_threads
from unweather.ops.channels import LEAST_SQUARE


def attend(x: Tensor, table: Tensor, fuse_bias: Tensor, temperature: Tensor) -> Tensor:
    """As `positions.attend`."""
    (batch, groups, depth, places), out = x.shape, memory.empty(*x.shape)
    launch(
        _attend, batch * groups, depth * (places + 2 * depth + 7) + LANES,
        x, table, fuse_bias, temperature, out, groups, len(temperature), depth, places,
        zeroed=False,
    )  # fmt: skip
    return out


@reordered
def _measure(x: Array, at: int, work: Array, depth: int, places: int, to: int) -> None:
    """Leaves the centred rows at the start of `work`, and their covariance and means at `to`."""
    for row in range(depth):
        total = np.float32(0)
        for place in range(places):
            total += get(x, at + row * places + place)
        mean = total / np.float32(places)
        put(work, to + depth * depth + row, mean)
        for place in range(row * places, (row + 1) * places):
            put(work, place, get(x, at + place) - mean)
        for other in range(row + 1):
            total = np.float32(0)
            for place in range(places):
                total += get(work, row * places + place) * get(work, other * places + place)
            put(work, to + row * depth + other, total / np.float32(places))
            put(work, to + other * depth + row, total / np.float32(places))


@inlined
def _to_unit_length(
    table: Array, entries: int, offsets: int, heat: Any, work: Array, covariance: int, to: int,
    depth: int, places: int,
) -> None:  # fmt: skip
    """For a slice of q or k, whose rows get the length `heat`: their gains and then their means."""
    for row in range(depth):
        gain = get(table, entries + row)
        mean = gain * get(work, covariance + depth * depth + row) + get(table, offsets + row)
        square = gain * gain * get(work, covariance + row * (depth + 1)) + mean * mean
        scale = heat / np.sqrt(max(square, LEAST_SQUARE / places))
        put(work, to + row, gain * scale)
        put(work, to + depth + row, mean * scale)


@inlined
def _mix_centred(
    work: Array, matrix: int, levels: int, depth: int, places: int, out: Array, start: int
) -> None:
    for row in range(depth):
        to = start + row * places
        for place in range(to, to + places):
            put(out, place, get(work, levels + row))
        for other in range(depth):
            weight = get(work, matrix + row * depth + other)
            for place in range(places):
                centred = get(work, other * places + place)
                put(out, to + place, get(out, to + place) + weight * centred)


@helper
def _attend_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    x, table, fuse_bias, temperature, out, groups, slices, depth, places = arguments
    matrix, covariance = depth * places, depth * (places + depth)
    means, apart = covariance + depth * depth, slices * groups * depth
    queries, keys = means + depth, means + 3 * depth
    levels, scores = means + 5 * depth, means + 6 * depth
    for task in range(begin, end):
        group = task % groups
        _measure(x, task * depth * places, work, depth, places, covariance)
        for place in range(matrix, covariance):
            put(work, place, 0)
        for row in range(depth):
            put(work, levels + row, get(fuse_bias, group * depth + row))
        for head in range(group, slices * groups, groups):
            q, k, v = head * depth, head * depth + apart, head * depth + 2 * apart
            for at, heat, to in ((q, get(temperature, head), queries), (k, np.float32(1), keys)):
                _to_unit_length(
                    table, at, at + 3 * apart, heat, work, covariance, to, depth, places
                )
            for row in range(depth):
                gain, mean = get(work, queries + row), get(work, queries + depth + row)
                for other in range(depth):
                    shared = get(work, covariance + row * depth + other) * get(work, keys + other)
                    put(
                        work, scores + other, gain * shared + mean * get(work, keys + depth + other)
                    )
                share = softmax(work, scores, depth) * get(table, q + 6 * apart + row)
                level = get(work, levels + row)
                for other in range(depth):
                    weight, gain = share * get(work, scores + other), get(table, v + other)
                    to, offset = matrix + row * depth + other, get(table, v + 3 * apart + other)
                    put(work, to, get(work, to) + weight * gain)
                    level += weight * (gain * get(work, means + other) + offset)
                put(work, levels + row, level)
        _mix_centred(work, matrix, levels, depth, places, out, task * depth * places)


@kernel
def _attend(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_attend_share, work, tasks, 1, arguments)
