"""From the tallies of `comparing` to the weights of the sorted attentions."""

from typing import Any

import numpy as np
from torch import Tensor

from unweather.ops import memory
from unweather.ops._cpu.comparing import first_block
from unweather.ops._cpu.rows import ROWS
from unweather.ops._cpu.running import Array, helper, inlined, kernel, launch
from unweather.ops._cpu.scores import softmax
from unweather.ops._cpu.simd import LANES, get, put
from unweather.ops._cpu.threads import on_threads
from unweather.ops.channels import LEAST_SQUARE


def weigh(tallies: Tensor, temperature: Tensor, rows: int) -> Tensor:
    """(B, parts, size) to (B, rows, rows). The temperatures repeat along B."""
    out = memory.empty(len(tallies), rows, rows)
    launch(
        _weigh, len(out) * rows, 2 * rows + 2 * LANES,
        tallies, temperature, out, *tallies.shape[1:], rows, zeroed=False,
    )  # fmt: skip
    return out


@inlined
def _scale(tallies: Array, at: int, parts: int, size: int) -> Any:
    """That brings a row to unit length."""
    squares = np.float32(0)
    for part in range(parts):
        squares += get(tallies, at + part * size)
    return np.float32(1) / np.sqrt(max(squares, np.float32(LEAST_SQUARE)))


@helper
def _weigh_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    """`work` is the keys' scales, and then a row of scores."""
    tallies, temperature, out, parts, size, rows = arguments
    scores, blocks = rows, (rows + 1) // 2
    for task in range(begin, end):
        image, row = task // rows, task % rows
        start = image * parts * size
        for key in range(rows if task == begin or row == 0 else 0):
            put(work, key, _scale(tallies, start + rows + key, parts, size))
        for key in range(2 * blocks):
            put(work, scores + key, 0)
        for part in range(parts):
            at = start + part * size + first_block(rows, rows)
            at += row // ROWS * blocks * LANES + row % ROWS * 2
            for block in range(blocks):
                for side in range(2):
                    to = scores + 2 * block + side
                    put(work, to, get(work, to) + get(tallies, at + block * LANES + side))
        heat = _scale(tallies, start + row, parts, size) * get(
            temperature, image % len(temperature)
        )
        for key in range(rows):
            put(work, scores + key, get(work, scores + key) * get(work, key) * heat)
        put(work, scores + rows, 0)
        share = softmax(work, scores, rows + 1)
        for key in range(rows):
            put(out, task * rows + key, get(work, scores + key) * share)


@kernel
def _weigh(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_weigh_share, work, tasks, 1, arguments)
