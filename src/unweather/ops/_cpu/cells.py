"""The kernel behind `rank_cells`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from unweather.ops import memory
from unweather.ops._cpu.running import Array, helper, kernel, launch
from unweather.ops._cpu.simd import get, put
from unweather.ops._cpu.threads import on_threads
from unweather.ops.votes import CELL

_AREA = CELL * CELL


def rank(votes: Tensor) -> tuple[Tensor, Tensor]:
    batch, bins, height, width = votes.shape
    index = memory.empty(batch, 1, height * width, dtype=torch.int32)
    means = memory.empty(batch, bins, height // CELL, width // CELL)
    arguments = votes, index, means, bins, height // CELL, width
    launch(_rank, batch * height // CELL, 2 * _AREA, *arguments, zeroed=False)
    return index, means


@helper
def _rank_share(items: Array, begin: int, end: int, arguments: Any) -> None:
    """An item is a key's bits and then its place, so no two tie."""
    votes, index, means, bins, rows, width = arguments
    plane, columns = rows * CELL * width, width // CELL
    for cell in range(begin * columns, end * columns):
        image, within = divmod(cell, rows * columns)
        corner = (within // columns * width + within % columns) * CELL
        first = image * bins * plane + corner
        for bin in range(bins):
            total = np.float32(0)
            for y in range(CELL):
                line = np.float32(0)
                for x in range(CELL):
                    line += get(votes, first + bin * plane + y * width + x)
                total += line
            put(means, (image * bins + bin) * rows * columns + within, total / _AREA)
        for place in range(_AREA):
            key, at = np.float32(0), first + place // CELL * width + place % CELL
            for bin in range(bins):
                key += get(votes, at + bin * plane) * np.float32(bin + 1)
            put(items, place, np.int64(np.float32(key).view(np.int32)) * _AREA + place)
        for place in range(_AREA):
            item, lesser = get(items, place), 0
            for other in range(_AREA):
                lesser += get(items, other) < item
            to = image * plane + corner + lesser // CELL * width + lesser % CELL
            put(index, to, corner + place // CELL * width + place % CELL)


@kernel
def _rank(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_rank_share, work.view(np.int64), tasks, 1, arguments)
