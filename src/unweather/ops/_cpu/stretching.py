"""Adding a map that is stretched bilinearly to the size of another."""

from typing import Any

import numpy as np
from torch import Tensor

from unweather.ops._cpu.running import Array, helper, inlined, kernel, launch
from unweather.ops._cpu.simd import get, put
from unweather.ops._cpu.threads import on_threads


def add_stretched(x: Tensor, small: Tensor) -> Tensor:
    """In place. Both are (B, C, any height, any width)."""
    sizes = *x.shape[2:], *small.shape[2:]
    launch(_add, len(x) * x.shape[1], sizes[1] * sizes[2], x, small, *sizes, zeroed=False)
    return x


@inlined
def _between(place: int, length: int, given: int) -> tuple[int, int, Any]:
    """The two given places around that one, and the second's share."""
    middle = max(0.0, (place + 0.5) * given / length - 0.5)
    return int(middle), min(int(middle) + 1, given - 1), np.float32(middle - int(middle))


@helper
def _add_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    """`work` is a small plane at the full width."""
    x, small, height, width, rows, columns = arguments
    for plane in range(begin, end):
        for column in range(width):
            left, right, share = _between(column, width, columns)
            for row in range(rows):
                at = (plane * rows + row) * columns
                first = get(small, at + left)
                put(work, row * width + column, first + share * (get(small, at + right) - first))
        for y in range(height):
            upper, lower, share = _between(y, height, rows)
            for column in range(width):
                above, to = get(work, upper * width + column), (plane * height + y) * width + column
                put(x, to, get(x, to) + above + share * (get(work, lower * width + column) - above))


@kernel
def _add(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_add_share, work, tasks, 1, arguments)
