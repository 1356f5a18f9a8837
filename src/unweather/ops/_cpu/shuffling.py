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
    for plane in range(begin, end):
        for down in range(side):
            for y in range(height):
                for across in range(side):
                    at = (((plane * side + down) * side + across) * height + y) * width
                    spread = ((plane * height + y) * side + down) * width * side + across
                    for x in range(width):
                        if undo:
                            put(small, at + x, get(large, spread + x * side))
                        else:
                            put(large, spread + x * side, get(small, at + x))


@kernel
def _shuffle(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_shuffle_share, work, tasks, arguments)
