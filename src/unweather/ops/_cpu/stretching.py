"""Adding a map that is stretched linearly to the height of another."""

from typing import Any

import numpy as np
from torch import Tensor

from unweather.ops._cpu.running import Array, helper, kernel, launch
from unweather.ops._cpu.simd import get, put
from unweather.ops._cpu.threads import on_threads


def add_stretched(x: Tensor, low: Tensor) -> Tensor:
    """In place. Both are (B, C, any height, W)."""
    launch(_add, x.shape[0] * x.shape[1], 0, x, low, x.shape[2], *low.shape[2:])
    return x


@helper
def _add_share(_: Array, begin: int, end: int, arguments: Any) -> None:
    x, low, height, rows, width = arguments
    for line in range(begin * height, end * height):
        place = max(0.0, (line % height + 0.5) * rows / height - 0.5)
        upper, part = (line // height * rows + int(place)) * width, np.float32(place - int(place))
        lower = upper + width * (int(place) + 1 < rows)
        for column in range(width):
            above, to = get(low, upper + column), line * width + column
            put(x, to, get(x, to) + above + part * (get(low, lower + column) - above))


@kernel
def _add(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_add_share, work, tasks, arguments)
