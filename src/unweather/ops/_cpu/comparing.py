"""Products of rows with rows, over all the pixels: a bᵀ, and each row's sum of squares."""

from typing import Any

import torch
from numba.extending import register_jitable
from torch import Tensor

from unweather.ops import memory
from unweather.ops._cpu.pairs import (
    first_bfloat16,
    from_integers,
    multiply_add_pairs,
    second_bfloat16,
)
from unweather.ops._cpu.rows import (
    ROWS,
    block_with,
    copy_rows,
    measure_row,
    pitch_for,
)
from unweather.ops._cpu.running import (
    Array,
    helper,
    inlined,
    kernel,
    launch,
)
from unweather.ops._cpu.simd import (
    HALF,
    LANES,
    add_neighbours,
    get,
    load,
    load_halves,
    multiply_add,
    put,
    store,
)
from unweather.ops._cpu.threads import on_threads
from unweather.ops.kernels import in_int16

Sums = tuple[Tensor, Tensor, Tensor]


def gram(a: Tensor, b: Tensor) -> Sums:
    """For (B, R, N) and (B, S, N): (B, R, S), (B, R) and (B, S)."""
    tallies, tall, wide = tallied(a, b), a.shape[1], b.shape[1]
    tally = tallies.sum(1) if tallies.shape[1] > 1 else tallies[:, 0]
    blocks = tally[:, first_block(tall, wide) :].unflatten(1, (-(-tall // ROWS), -1, HALF, 2))
    products = blocks[:, :, :, :ROWS].transpose(2, 3).reshape(len(tally), -1, wide + wide % 2)
    return products[:, :tall, :wide], tally[:, :tall], tally[:, tall : tall + wide]


def tallied(a: Tensor, b: Tensor | None) -> Tensor:
    """The same as tallies: (B, parts of the pixels, size). With no b, a holds pairs of bfloat16."""
    (batch, tall, pixels), wide = a.shape, (a if b is None else b).shape[1]
    chunk = min(pixels, 512)
    # Each part has sums of its own, so that any thread may take it.
    fewest, chunks = -(-torch.get_num_threads() // batch), -(-pixels // chunk)
    parts = min(chunks, fewest * min(8, max(1, chunks // (4 * fewest))))
    tallies, pitch = memory.empty(batch, parts, tally_size(tall, wide)).zero_(), pitch_for(chunk)
    launch(
        _gram, batch * parts, (tall + wide + ROWS) * pitch,
        a, b, tallies, tallies.shape[2], tall, wide, pixels, parts, chunk, pitch, in_int16(),
    )  # fmt: skip
    return tallies


@register_jitable
def first_block(tall: int, wide: int) -> int:
    """A tally is the squares, room for the rows' units, and a vector for each ROWS x 2 products."""
    return (tall + wide + ROWS + 2) * LANES


def tally_size(tall: int, wide: int) -> int:
    start: int = first_block(tall, wide)
    return start + -(-tall // ROWS) * -(-wide // 2) * LANES


@inlined
def _twice(a: Array, at: int) -> Any:
    return load_halves(a, at, at)


@inlined
def _two_rows(b: Array, at: int, pitch: int) -> Any:
    return load_halves(b, at, at + pitch)


_dots, _paired_dots = (
    block_with(step, _twice, _two_rows) for step in (multiply_add, multiply_add_pairs)
)


@helper
def compare(
    work: Array, at: int, pitch: int, tall: int, wide: int, count: int, tally: Array, to: int,
    int16: bool,
) -> None:  # fmt: skip
    """Add to a tally, for `tall` rows and the `wide` after them. The rows are spoilt."""
    of_a = to + tall + wide
    of_b = of_a + 2 * tall + LANES
    for row in range(tall + wide):
        squares, step = measure_row(work, at + row * pitch, count, int16)
        put(tally, to + row, get(tally, to + row) + squares)
        # Each unit goes in the lanes where its products will be.
        column = row - tall
        for lane in range(2 if column < 0 else HALF):
            place = of_b + column // 2 * LANES + 2 * lane + column % 2
            put(tally, of_a + 2 * row + lane if column < 0 else place, step)
    block, second = to + first_block(tall, wide), at + tall * pitch
    for row in range(0, tall, ROWS):
        for column in range(0, wide, 2):
            a, b = at + row * pitch, second + column * pitch
            if int16:
                s = _paired_dots(work, a, pitch, HALF, work, b, HALF, (count + LANES - 1) // LANES)
                s = (
                    from_integers(s[0]), from_integers(s[1]), from_integers(s[2]),
                    from_integers(s[3]), from_integers(s[4]), from_integers(s[5]),
                )  # fmt: skip
            else:
                s = _dots(work, a, pitch, HALF, work, b, HALF, (count + HALF - 1) // HALF)
            first = add_neighbours(add_neighbours(s[0], s[1]), add_neighbours(s[2], s[3]))
            total = add_neighbours(first, add_neighbours(add_neighbours(s[4], s[5]), 0))
            units = load(tally, of_a + 2 * row) * load(tally, of_b + column * HALF)
            store(tally, block, multiply_add(total, units, load(tally, block)))
            block += LANES


@helper
def _gram_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    a, b, sums, size, tall, wide, pixels, parts, chunk, pitch, int16 = arguments
    chunks = (pixels + chunk - 1) // chunk
    for task in range(begin, end):
        image, part = task // parts, task % parts
        for index in range(chunks * part // parts, chunks * (part + 1) // parts):
            start = index * chunk
            count = min(chunk, pixels - start)
            copy_rows(a, image * tall * pixels + start, pixels, work, 0, pitch, tall, count)
            if len(b):
                at = image * wide * pixels + start
                copy_rows(b, at, pixels, work, tall * pitch, pitch, wide, count)
            else:
                for place in range(0, tall * pitch, LANES):
                    store(work, place + tall * pitch, second_bfloat16(load(work, place)))
                    store(work, place, first_bfloat16(load(work, place)))
            compare(work, 0, pitch, tall, wide, count, sums, task * size, int16)


@kernel
def _gram(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_gram_share, work, tasks, 1, arguments)
