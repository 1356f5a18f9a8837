"""A linear layer on each square of pixels of (B, H, W, C), with int16 products."""

from typing import Any

from torch import Tensor

from unweather.ops import memory
from unweather.ops._cpu.pairs import from_integers
from unweather.ops._cpu.rows import ROWS, copy_rows, measure_row, paired_block, pitch_for
from unweather.ops._cpu.running import Array, helper, kernel, launch
from unweather.ops._cpu.simd import LANES, get, load, multiply_add, put, store
from unweather.ops._cpu.threads import on_threads
from unweather.ops._cpu.weights import in_columns, kept

_GROUP = 4 * ROWS  # squares at a time


@kept
def _rounded(weight: Tensor) -> Tensor:
    return in_columns(weight.movedim(1, -1).flatten(1))


def mix_squares(x: Tensor, weight: Tensor, bias: Tensor | None, side: int) -> Tensor:
    """`weight` is (M, C) or (M, C, side, side). LANES divides M, and `side` the map's sides."""
    (batch, height, width, channels), outputs = x.shape, len(weight)
    out, pitch = (
        memory.empty(batch, height // side, width // side, outputs),
        pitch_for(side**2 * channels),
    )
    launch(
        _mix, -(-out[..., 0].numel() // _GROUP), _GROUP * (pitch + 1),
        x, _rounded(weight), x.new_zeros(outputs) if bias is None else bias, out,
        width // side, side * channels, outputs, side, pitch,
    )  # fmt: skip
    return out


@helper
def _mix_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    x, table, biases, out, across, run, outputs, side, pitch = arguments
    items, units = (side * run + LANES - 1) // LANES * LANES // 2, _GROUP * pitch
    for first in range(begin * _GROUP, end * _GROUP, _GROUP):
        count = min(_GROUP, len(out) // outputs - first)
        for index in range(count):
            at = (first + index + (first + index) // across * across * (side - 1)) * run
            copy_rows(x, at, across * run, work, index * pitch, run, side, run)
        for index in range(count):
            put(work, units + index, measure_row(work, index * pitch, side * run, True)[1])
        for output in range(0, outputs, LANES):
            panel = output * (items + 1)
            steps, bias = load(table, panel + items * LANES), load(biases, output)
            for index in range(0, count, ROWS):
                sums = paired_block(work, index * pitch, pitch, 1, table, panel, LANES, items)
                for row in range(ROWS):
                    if index + row < count:
                        total = from_integers(sums[row]) * get(work, units + index + row)
                        to = (first + index + row) * outputs + output
                        store(out, to, multiply_add(total, steps, bias))


@kernel
def _mix(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_mix_share, work, tasks, 1, arguments)
