"""Stable sorts of float32 keys, which give int32 orders.

An item is a key and its place: in 32 bits where both fit, and else in 64, which rise alike as an
integer and as a float. Each kernel holds both kinds, so that no size compiles anew.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unweather.ops import memory
from unweather.ops._cpu.running import Array, helper, inlined, kernel, launch
from unweather.ops._cpu.simd import LANES, get, order_pair, prefetch, put
from unweather.ops._cpu.threads import on_threads
from unweather.ops.kernels import in_int16

_PLACE_BITS = 29
_PLACE = 2**_PLACE_BITS - 1
_COUNTS = 3 << 11
_NARROW_PLACE_BITS = 10


def argsort(keys: Tensor) -> Tensor:
    """Along the last axis, by radix. Beside int16 products, a key's last ten bits are noise."""
    count, index = keys.shape[-1], memory.empty(*keys.shape, dtype=torch.int32)
    bits = keys.contiguous().view(torch.int32)
    digit, passes = (8, 4 - in_int16()) if count <= 1024 else (11, 3 - in_int16())
    narrow = count <= 2 ** (32 - digit * (passes - 1))
    launch(
        _argsort, keys.numel() // count, 2 * (_COUNTS + 2 * count),
        narrow, bits, index, count, digit, passes, zeroed=False,
    )  # fmt: skip
    return index


def argsort_planes(keys: Tensor) -> Tensor:
    """(B, C, H, W) down the columns and then along the rows, by a sorting network.

    It takes eight lines at once, or sixteen if a key's last ten bits can make room for its place.
    """
    batch, channels, height, width = keys.shape
    index = memory.empty(batch, channels, height * width, dtype=torch.int32)
    bits, networks = keys.contiguous().view(torch.int32), (_network(height), _network(width))
    narrow = in_int16() and max(height, width) <= 2**_NARROW_PLACE_BITS
    room = 2 * (height + 1 + LANES) * (width + LANES)
    launch(_argsort_planes, batch * channels, room, narrow, bits, index, *networks, height, width)
    return index


@lru_cache(maxsize=16)
def _network(count: int) -> Tensor:
    """The pairs that Batcher's odd-even merge sort compares, depth first for the cache."""

    def sort(start: int, length: int) -> Iterator[Array]:
        half = length // 2
        if half and start < count:
            yield from sort(start, half)
            yield from sort(start + half, half)
            yield merges[length] + start

    merges, longest = {}, 1 << (count - 1).bit_length()
    for length in (2**power for power in range(1, longest.bit_length())):
        places = np.arange(length)
        stages = [places[: length // 2, None] + [0, length // 2]]
        for gap in (length >> power for power in range(2, length.bit_length())):
            stages.append(places[(places & gap > 0) & (places + gap < length), None] + [0, gap])
        merges[length] = np.concatenate(stages)
    pairs = np.concatenate([np.zeros((0, 2), int), *sort(0, longest)])
    return torch.from_numpy(pairs[pairs[:, 1] < count].astype(np.int32))


@inlined
def _is_narrow(work: Array) -> bool:
    """Unlike `itemsize`, this is a constant to the compiler."""
    return np.iinfo(work.dtype).bits == 32


@inlined
def _rank(bits: int) -> Any:
    """The two zeros tie."""
    sign = bits >> 31
    return np.uint32((bits & 0x7FFFFFFF ^ sign) - sign + 2**31)


@inlined
def _radix_sort(
    work: Array, keys: Array, index: Array, first: int, count: int, bits: int, passes: int
) -> None:
    """By the keys' highest digits. `work` is room for counts, and for the items twice.

    The first pass swaps a key's lowest digit for its place.
    """
    size, at, spare = 1 << bits, _COUNTS, _COUNTS + count
    low = 32 - bits * (passes - 1) if _is_narrow(work) else _PLACE_BITS
    for place in range(count):
        put(work, at + place, _rank(get(keys, first + place)) >> max(0, 32 - bits * passes))
    for bucket in range(passes * size):
        put(work, bucket, 0)
    for place in range(count):
        item = get(work, at + place)
        for turn in range(passes):
            bucket = turn * size + (item >> turn * bits & size - 1)
            put(work, bucket, get(work, bucket) + 1)
    for turn in range(passes):
        total, shift = spare if turn + 1 < passes else 0, low + (turn - 1) * bits if turn else 0
        for bucket in range(turn * size, (turn + 1) * size):
            held = get(work, bucket)
            put(work, bucket, total)
            total += held
        for place in range(count):
            item = get(work, at + place)
            bucket = turn * size + (item >> shift & size - 1)
            to = get(work, bucket)
            put(work, bucket, to + 1)
            if turn + 1 == passes:
                put(index, first + to, item & (1 << low) - 1)
                prefetch(index, first + to + 16)
            else:
                put(work, to, item if turn else item >> bits << low | place)
                if not _is_narrow(work):
                    prefetch(work, to + 8)
        at, spare = spare, at


@helper
def _argsort_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    _, keys, index, count, bits, passes = arguments
    # With constants, the loops unroll.
    usual = 2 if _is_narrow(work) else 3
    for first in range(begin * count, end * count, count):
        if bits == 11 and passes == usual:
            _radix_sort(work, keys, index, first, count, 11, usual)
        else:
            _radix_sort(work, keys, index, first, count, bits, passes)


@kernel
def _argsort(work: Array, tasks: int, arguments: Any) -> None:
    if arguments[0]:
        on_threads(_argsort_share, work.view(np.uint32), tasks, 1, arguments)
    else:
        on_threads(_argsort_share, work.view(np.int64), tasks, 1, arguments)


@inlined
def _apply(network: Array, work: Array, at: int, lines: int) -> None:
    for pair in range(len(network) // 2):
        order_pair(
            work, at + get(network, 2 * pair) * lines, at + get(network, 2 * pair + 1) * lines
        )


@helper
def _planes_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    """`work` is some rows side by side, and then the plane in bands of as many columns."""
    _, keys, index, down, across, height, width = arguments
    narrow = _is_narrow(work)
    lines, shift = (16, 4) if narrow else (8, 3)
    place = 2**_NARROW_PLACE_BITS - 1 if narrow else _PLACE
    bands, band = lines * width, lines * (height | 1)  # odd, to fall in different cache sets
    for first in range(begin * height * width, end * height * width, height * width):
        for y in range(height):
            for left in range(0, width, lines):
                at, to = first + y * width + left, bands + y * lines + (left >> shift) * band
                for x in range(min(lines, width - left)):
                    rank = np.int64(_rank(get(keys, at + x)))
                    put(
                        work, to + x, (rank & ~place if narrow else rank << _PLACE_BITS | 2**62) | y
                    )
        for left in range((width + lines - 1) >> shift):
            _apply(down, work, bands + left * band, lines)
        for top in range(0, height, lines):
            rows, corner = min(lines, height - top), bands + top * lines
            for x in range(width):
                column = corner + (x >> shift) * band + (x & lines - 1)
                for row in range(rows):
                    put(
                        work,
                        x * lines + row,
                        np.int64(get(work, column + row * lines)) & ~place | x,
                    )
            _apply(across, work, 0, lines)
            for row in range(rows):
                for to in range(width):
                    x = np.int64(get(work, to * lines + row)) & place
                    at = corner + row * lines + (x >> shift) * band + (x & lines - 1)
                    y = np.int64(get(work, at)) & place
                    put(index, first + (top + row) * width + to, y * width + x)


@kernel
def _argsort_planes(work: Array, tasks: int, arguments: Any) -> None:
    if arguments[0]:
        on_threads(_planes_share, work.view(np.uint32), tasks, 1, arguments)
    else:
        on_threads(_planes_share, work.view(np.int64), tasks, 1, arguments)
