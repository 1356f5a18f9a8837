"""A 1x1 expansion, a depthwise filter and a 1x1 projection, one row of the picture at a time.

The expanded rows live in a ring that is as high as the filter, so the wide maps never exist.
"""

from itertools import accumulate
from typing import Any

import numpy as np
from torch import Tensor

from unweather.ops import memory
from unweather.ops._cpu.comparing import compare, tally_size
from unweather.ops._cpu.pairs import pair_of_bfloat16
from unweather.ops._cpu.row_filters import gate_pairs, gate_scales, spread_row
from unweather.ops._cpu.rows import NO_NORM, ROWS, add_rows, copy, copy_rows, multiply, pitch_for
from unweather.ops._cpu.running import NOTHING, Array, helper, inlined, kernel, launch, threads_for
from unweather.ops._cpu.simd import (
    LANES,
    SPAN,
    get,
    load,
    put,
    repeat,
    store,
)
from unweather.ops._cpu.threads import FIXED, on_threads, row_of
from unweather.ops._cpu.weights import Weights, lay_out
from unweather.ops.channels import Affine, Norm
from unweather.ops.kernels import in_int16

SPREAD, SCALES, PAIRS, DENSE = range(4)
"""The filters. Their taps, for each channel or each four that a shuffle makes one:

SPREAD: 9. There is no projection. With fewer outputs than channels, the first four fifths are
    compared into tallies, or if there are none, written in pairs.
SCALES: 25 for a and 9 for b. After all may come a contrast's weights, its scales and its bias.
PAIRS: 49 and a bias for the feature, and the same for the gate.
DENSE: none, and no expansion. The projection takes the nine shifts of each channel.
"""


def run(
    kind: int, x: Tensor, expand: Affine | None, taps: Tensor, project: Affine,
    around: Norm | None = None,
) -> Tensor:  # fmt: skip
    """With a norm `around` it, this gives x + run(norm(x))."""
    last = lay_out(*project)
    return _launch(kind, x[:, :0], x, expand, taps, last, around)


def spread(front: Tensor, x: Tensor, expand: Tensor, taps: Tensor, paired: bool = False) -> Tensor:
    """The channels of `front` take the place of the first of x.

    If `paired`, the first four fifths of the result become two, which hold pairs of bfloat16.
    """
    part = len(expand) // 5
    last = Weights(NOTHING, 3 * part, 2 * part) if paired else Weights(NOTHING, len(expand), 1)
    return _launch(SPREAD, front, x, (expand, None), taps, last)


def compare_spread(front: Tensor, x: Tensor, expand: Tensor, taps: Tensor) -> tuple[Tensor, Tensor]:
    """Of `spread`'s five parts: the first two and the next two `tallied`, and the last."""
    batch, part = len(x), len(expand) // 5
    tallies = x.new_zeros(2 * batch, threads_for(batch * x.shape[2]), tally_size(part, part))
    last = Weights(NOTHING, part, 2 * part + ROWS)
    return tallies, _launch(SPREAD, front, x, (expand, None), taps, last, None, tallies)


def _launch(
    kind: int, front: Tensor, x: Tensor, expand: Affine | None, taps: Tensor, last: Weights,
    around: Norm | None = None, tallies: Tensor | None = None,
) -> Tensor:  # fmt: skip
    (batch, channels, height, width), reach = x.shape, 3 if kind == PAIRS else 1
    first = Weights(NOTHING, channels, 0)
    if expand is not None:
        first = lay_out(*expand, around)
    out, pitch = memory.empty(batch, last.rows, height, width), pitch_for(width)
    # The filters may run over into one more row of the input's, which they use as a spare.
    heights = [1, channels + 1, last.depth, (last.rows + ROWS) * (kind != SPREAD)]
    heights += [first.rows + ROWS] * (2 * reach + 2)
    starts = [pitch * rows for rows in accumulate(heights)]
    launch(
        _strips, batch * height, starts[-1],
        kind, front, x, first.table, taps, last.table, out, np.array(starts), first.epsilon,
        tallies, front.shape[1], channels, first.rows, last.depth, last.rows, height, width, pitch,
        in_int16(), *((0, 0) if tallies is None else tallies.shape[1:]), batch,
    )  # fmt: skip
    return out


@inlined
def _slot(starts: Array, row: int, height: int, slots: int) -> int:
    """Where an expanded row lies. The slot after the ring stays zero."""
    return get(starts, 3 + (row % slots if 0 <= row < height else slots))  # type: ignore


@helper
def _write_pairs(
    work: Array, at: int, pitch: int, rows: int, width: int, out: Array, to: int, step: int
) -> None:
    for row in range(rows):
        start = at + row * pitch
        for place in range(start, start + width, LANES):
            store(
                work, place, pair_of_bfloat16(load(work, place), load(work, place + rows * pitch))
            )
        copy(work, start, out, to + row * step, width)


@helper
def _strips_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    kind, front, x, expand, taps, project, out, starts, epsilon, tallies = arguments[:10]
    replaced, channels, expanded, filtered, outputs, height, width, pitch = arguments[10:18]
    int16, threads, tally, batch = arguments[18:]
    given, gated, projected = get(starts, 0), get(starts, 1), get(starts, 2)
    reach, plane = 3 if kind == PAIRS else 1, height * width
    slots, thread = 2 * reach + 1, row_of(begin, batch * height, threads)
    # The ring still holds the rows above, if this thread has just done them.
    reached = work.view(np.int64)
    resumed = get(reached, 0) == begin
    put(reached, 0, end)
    for task in range(begin, end):
        image, y = task // height, task % height
        fresh, to = (task == begin and not resumed) or y == 0, image * outputs * plane + y * width
        for row in range(max(0, y - reach) if fresh else y + reach, min(height, y + reach + 1)):
            at, slot = image * replaced * plane + row * width, _slot(starts, row, height, slots)
            copy_rows(front, at, plane, work, given, pitch, replaced, width)
            at, rest = (image * channels + replaced) * plane + row * width, channels - replaced
            if kind == DENSE:
                copy_rows(x, at, plane, work, slot, pitch, channels, width)
                continue
            copy_rows(x, at, plane, work, given + replaced * pitch, pitch, rest, width)
            coming = out, to, plane, outputs
            multiply(
                expand, 0, expanded, channels, work, given, slot, pitch, width, epsilon, int16,
                coming,
            )  # fmt: skip
            if width % SPAN:
                for channel in range(expanded):
                    store(work, slot + channel * pitch + width, repeat(0))
        near = (
            _slot(starts, y - 1, height, slots),
            _slot(starts, y, height, slots),
            _slot(starts, y + 1, height, slots),
        )
        if kind == SPREAD:
            part = expanded // 5
            first = 4 * part * (outputs < expanded)
            for pair in range(2 if first else 0):
                spread_row(
                    work, near, taps, 2 * pair * part, 2 * part, given, work, gated, pitch, pitch,
                    width,
                )  # fmt: skip
                if threads:
                    at = ((2 * image + pair) * threads + thread) * tally
                    compare(work, gated, pitch, part, part, width, tallies, at, int16)
                else:
                    _write_pairs(work, gated, pitch, part, width, out, to, plane)
                    to += part * plane
            spread_row(
                work, near, taps, first, expanded - first, given, out, to, plane, pitch, width
            )
            continue
        if kind == DENSE:
            for tap in range(9):
                at = near[tap // 3] + tap % 3 - 1
                copy_rows(work, at, pitch, work, gated + tap * pitch, 9 * pitch, channels, width)
        elif kind == SCALES:
            gate_scales(work, near, taps, expanded // 2, gated, given, pitch, width, int16)
        else:
            above = _slot(starts, y - 3, height, slots), _slot(starts, y - 2, height, slots)
            below = _slot(starts, y + 2, height, slots), _slot(starts, y + 3, height, slots)
            gate_pairs(
                work, above + near + below, taps, expanded, gated, given, pitch, width, int16
            )
        coming = x, image * channels * plane + (y + reach + 1) * width, plane, channels
        multiply(
            project, 0, outputs, filtered, work, gated, projected, pitch, width, NO_NORM, int16,
            coming,
        )  # fmt: skip
        if epsilon != NO_NORM:
            add_rows(work, projected, pitch, x, out, to, plane, outputs, width)
        else:
            copy_rows(work, projected, pitch, out, to, plane, outputs, width)


@kernel
def _strips(work: Array, tasks: int, arguments: Any) -> None:
    tallies = arguments[9]
    on_threads(_strips_share, work, tasks, FIXED if len(tallies) else 2, arguments)
