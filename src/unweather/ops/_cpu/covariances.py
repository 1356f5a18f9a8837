"""CODE's attention over channels, from each head's means and covariance."""

from typing import Any

import numpy as np
from torch import Tensor

from unweather.ops import memory
from unweather.ops._cpu.running import Array, helper, kernel, launch, reordered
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


@helper
def _attend_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    x, table, fuse_bias, temperature, out, groups, slices, depth, places = arguments
    matrix, covariance = depth * places, depth * (places + depth)
    means = covariance + depth * depth
    # For q and then for k, at unit length: each row's gain, and then each row's mean.
    sides, levels, scores = means + depth, means + 5 * depth, means + 6 * depth
    for task in range(begin, end):
        group, apart = task % groups, slices * groups * depth
        _measure(x, task * depth * places, work, depth, places, covariance)
        for place in range(matrix, covariance):
            put(work, place, 0)
        for row in range(depth):
            put(work, levels + row, get(fuse_bias, group * depth + row))
        for part in range(slices):
            entries = (part * groups + group) * depth
            for side in range(2):
                for row in range(depth):
                    entry, to = entries + side * apart + row, sides + 2 * side * depth + row
                    gain = get(table, entry)
                    mean = gain * get(work, means + row) + get(table, entry + 3 * apart)
                    square = gain * gain * get(work, covariance + row * (depth + 1)) + mean * mean
                    scale = 1 / np.sqrt(max(square, LEAST_SQUARE / places))
                    scale *= 1 if side else get(temperature, part * groups + group)
                    put(work, to, gain * scale)
                    put(work, to + depth, mean * scale)
            for row in range(depth):
                gain, mean = get(work, sides + row), get(work, sides + depth + row)
                for other in range(depth):
                    key, shared = (
                        sides + 2 * depth + other,
                        get(work, covariance + row * depth + other),
                    )
                    put(
                        work,
                        scores + other,
                        gain * shared * get(work, key) + mean * get(work, key + depth),
                    )
                share = softmax(work, scores, depth) * get(table, entries + 6 * apart + row)
                level = get(work, levels + row)
                for other in range(depth):
                    weight, entry = share * get(work, scores + other), entries + 2 * apart + other
                    to, gain = matrix + row * depth + other, get(table, entry)
                    put(work, to, get(work, to) + weight * gain)
                    level += weight * (
                        gain * get(work, means + other) + get(table, entry + 3 * apart)
                    )
                put(work, levels + row, level)
        for row in range(depth):
            to = (task * depth + row) * places
            for place in range(to, to + places):
                put(out, place, get(work, levels + row))
            for other in range(depth):
                weight = get(work, matrix + row * depth + other)
                for place in range(places):
                    put(
                        out,
                        to + place,
                        get(out, to + place) + weight * get(work, other * places + place),
                    )


@kernel
def _attend(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_attend_share, work, tasks, 1, arguments)
