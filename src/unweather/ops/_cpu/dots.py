"""Each plane of (B, C, H, W) times that of another map, summed. The other may have no batch."""

from typing import Any

import numpy as np
from numba import prange
from torch import Tensor

from unweather.ops import memory
from unweather.ops._cpu.running import Array, kernel, launch, reordered, share
from unweather.ops._cpu.simd import get, put

_BLOCK = 4096  # summed in float32


def dots(x: Tensor, other: Tensor) -> Tensor:
    out = memory.empty(*x.shape[:2])
    launch(_dots, out.numel(), 0, x, other, out, x[0, 0].numel())
    return out


@reordered
def _dots_share(_: Array, begin: int, end: int, arguments: Any) -> None:
    x, other, out, count = arguments
    for plane in range(begin, end):
        at, beside, total = plane * count, plane * count % len(other), 0.0
        for start in range(0, count, _BLOCK):
            part = np.float32(0)
            for place in range(start, min(count, start + _BLOCK)):
                part += get(x, at + place) * get(other, beside + place)
            total += float(part)
        put(out, plane, total)


@kernel
def _dots(work: Array, tasks: int, arguments: Any) -> None:
    for thread in prange(len(work)):
        _dots_share(*share(work, tasks, thread), arguments)
