"""The pixel shuffle and its inverse."""

from typing import Any

from torch import Tensor

from unweather.ops._cpu.running import Array, helper, kernel, launch
from unweather.ops._cpu.simd import get, put
from unweather.ops._cpu.threads import on_threads


def shuffle(large: Tensor, small: Tensor, side: int, undo: bool) -> None:
    """Fill the large map from the small, or with `undo` the other way."""
    launch(_shuffle, len(large) * large.shape[1], 0, large, small, side, undo, *small.shape[2:])


@helper
def _shuffle_share(_: Array, begin: int, end: int, arguments: Any) -> None:
    large, small, side, undo, height, width = arguments
    plane = height * width
    for row in range(begin * height, end * height):
        for down in range(side):
            at = ((row // height * side + down) * side * height + row % height) * width
            spread = (row * side + down) * width * side
            for across in range(side):
                for x in range(width):
                    if undo:
                        put(small, at + across * plane + x, get(large, spread + across + x * side))
                    else:
                        put(large, spread + across + x * side, get(small, at + across * plane + x))


@kernel
def _shuffle(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_shuffle_share, work, tasks, 1, arguments)
