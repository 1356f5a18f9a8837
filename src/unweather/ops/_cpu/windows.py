"""The kernels behind attention in windows: one head of one window at a time, in the cache."""

from typing import Any

import numpy as np
from torch import Tensor

from unweather.ops import memory
from unweather.ops._cpu.rows import ROWS, copy, copy_rows, product_block
from unweather.ops._cpu.running import Array, helper, inlined, kernel, launch
from unweather.ops._cpu.scores import (
    add_shapes,
    exponentiate,
    largest,
    lay_mixture,
    room_for_mixture,
)
from unweather.ops._cpu.simd import (
    LANES,
    absolute,
    get,
    if_less,
    load,
    multiply_add,
    put,
    repeat,
    store,
)
from unweather.ops._cpu.threads import on_threads


def attend_with_tables(qkv: Tensor, codes: Tensor, query: Tensor, key: Tensor) -> Tensor:
    tables = (table.permute(2, 0, 1, 3) for table in (query, key))
    return _launch(_with_tables, qkv, query.shape[2], 0, codes.mT, *tables, codes.shape[2])


def attend_with_bias(
    qkv: Tensor, bias: Tensor, regions: Tensor | None, shaped: tuple[Tensor, Tensor, Tensor] | None
) -> Tensor:
    room = room_for_mixture(shaped[1].numel() if shaped else 0)
    return _launch(
        _with_bias, qkv, bias.shape[1], room,
        bias, bias.shape[0], None if regions is None else regions.float(),
        *(shaped or [None] * 3), shaped[0].shape[2] if shaped else 0,
    )  # fmt: skip


def _launch(function: Any, qkv: Tensor, heads: int, room: int, *for_bias: Any) -> Tensor:
    windows, places, channels = *qkv.shape[:2], qkv.shape[2] // 3
    out, depth = memory.empty(windows, places, channels), channels // heads
    room += (places + ROWS) * (3 * (depth + -depth % LANES) + places + 1)
    launch(function, windows * heads, room, qkv, out, windows, heads, places, depth, *for_bias)
    return out


@helper
def _add_tables(work: Array, scores: int, _: int, window: int, head: int, arguments: Any) -> None:
    places, _, codes, query, key, count = arguments[4:]
    for place in range(places):
        for keys in range(0, places, LANES):
            ours, theirs = load(work, scores + place * places + keys), repeat(0)
            at, entry = window * count * places, (head * places + place) * count * places + keys
            for _code in range(count):
                ours = multiply_add(get(codes, at + place), load(query, entry), ours)
                theirs = multiply_add(load(codes, at + keys), load(key, entry), theirs)
                at, entry = at + places, entry + places
            store(work, scores + place * places + keys, ours + theirs)


@helper
def _add_bias(work: Array, scores: int, spare: int, window: int, head: int, arguments: Any) -> None:
    heads, places, _, bias, biases, regions, codes, mixture, shapes, channels = arguments[3:]
    given, labels = (window % biases * heads + head) * places * places, window * places
    for place in range(places):
        for step in range(places // LANES):
            pair = place * places + step * LANES
            score = load(work, scores + pair) + load(bias, given + pair)
            if len(regions):
                apart = load(regions, labels + step * LANES) - get(regions, labels + place)
                score = if_less(0, absolute(apart), -np.inf, score)
            store(work, scores + pair, score)
    if channels:
        lay_mixture(work, spare, mixture)
        shaped = (codes, shapes, places, channels)
        for place in range(places):
            row = scores + place * places
            add_shapes(work, row, work, row, work, spare, shaped, window, head, place)


@inlined
def _gather(qkv: Array, at: int, step: int, work: Array, to: int, pitch: int, rows: int) -> None:
    """Rows of `pitch`, which may run on into the next head, but not past the end."""
    for row in range(rows):
        start = at + row * step
        copy(qkv, start, work, to + row * pitch, min(pitch, len(qkv) - start))


def _attending(add_bias: Any) -> Any:
    @helper
    def attend_share(work: Array, begin: int, end: int, arguments: Any) -> None:
        qkv, out, windows, heads, places, depth = arguments[:6]
        channels, rows, pitch = heads * depth, places + ROWS, depth + -depth % LANES
        turned, values, scores = rows * pitch, 2 * rows * pitch, 3 * rows * pitch
        shares, scale = scores + rows * places, np.float32(depth**-0.5)
        for task in range(begin, end):
            head, window = task // windows, task % windows  # a head's bias stays in the cache
            q = window * places * 3 * channels + head * depth
            _gather(qkv, q, 3 * channels, work, 0, pitch, places)
            _gather(qkv, q + 2 * channels, 3 * channels, work, values, pitch, places)
            for place in range(places):
                for lane in range(depth):
                    value = get(qkv, q + (3 * place + 1) * channels + lane)
                    put(work, turned + lane * places + place, value)
            for keys in range(0, places, LANES):
                for row in range(0, places, ROWS):
                    sums = product_block(
                        work, row * pitch, pitch, 1, work, turned + keys, places, depth
                    )
                    for index in range(ROWS):
                        store(work, scores + (row + index) * places + keys, sums[index] * scale)
            add_bias(work, scores, shares + rows, window, head, arguments)
            for place in range(places):
                put(work, shares + place, largest(work, scores + place * places, places))
            for place in range(places):
                top = get(work, shares + place)
                put(work, shares + place, exponentiate(work, scores + place * places, places, top))
            for lane in range(0, depth, LANES):
                for row in range(0, places, ROWS):
                    at = scores + row * places
                    sums = product_block(work, at, places, 1, work, values + lane, pitch, places)
                    for index in range(ROWS):
                        mean = sums[index] * get(work, shares + row + index)
                        store(work, (row + index) * pitch + lane, mean)
            to = window * places * channels + head * depth
            copy_rows(work, 0, pitch, out, to, channels, places, depth)

    return attend_share


_share_with_tables, _share_with_bias = _attending(_add_tables), _attending(_add_bias)


@kernel
def _with_tables(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_share_with_tables, work, tasks, 1, arguments)


@kernel
def _with_bias(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_share_with_bias, work, tasks, 1, arguments)
