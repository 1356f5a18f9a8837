"""The kernel behind `mix_shapes` and `softmax_with_shapes`."""

from typing import Any

from torch import Tensor

from unweather.ops._cpu.running import Array, helper, kernel, launch
from unweather.ops._cpu.scores import (
    add_shapes,
    exponentiate,
    largest,
    lay_mixture,
    room_for_mixture,
)
from unweather.ops._cpu.simd import LANES, get, load, put, store
from unweather.ops._cpu.threads import on_threads


def mix(
    out: Tensor, base: Tensor, codes: Tensor, mixture: Tensor, shapes: Tensor, softmax: bool
) -> Tensor:
    sizes = (*base.shape[:2], mixture.shape[0], *codes.shape[1:])
    room = sizes[2] + room_for_mixture(mixture.numel())
    launch(_mix, out.shape[0], room, out, base, codes, mixture, shapes, *sizes, softmax)
    return out


@helper
def _mix_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    out, base, codes, mixture, shapes = arguments[:5]
    base_windows, base_heads, heads, places, channels, softmax = arguments[5:]
    lay_mixture(work, heads, mixture)
    shaped, pairs = (codes, shapes, places, channels), places * places
    for window in range(begin, end):
        # The heads are innermost, so that a query's shapes stay in the nearest cache.
        for place in range(places):
            start = window % base_windows * base_heads * pairs + place * places
            row = window * heads * pairs + place * places
            for head in range(heads):
                given, to = start + head * pairs * (base_heads > 1), row + head * pairs
                add_shapes(base, given, out, to, work, heads, shaped, window, head, place)
            if not softmax:
                continue
            # Each step waits long for the last, so all the heads take it before the next.
            for head in range(heads):
                put(work, head, largest(out, row + head * pairs, places))
            for head in range(heads):
                put(work, head, exponentiate(out, row + head * pairs, places, get(work, head)))
            for head in range(heads):
                for step in range(places // LANES):
                    at = row + head * pairs + step * LANES
                    store(out, at, load(out, at) * get(work, head))


@kernel
def _mix(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_mix_share, work, tasks, 1, arguments)
