"""The Numba kernel behind `mix_shapes`. Arrays are contiguous float32."""

from typing import Any

from numba import prange

from unweather.ops._cpu.running import kernel
from unweather.ops._cpu.simd import LANES, get, load, multiply_add, store


@kernel
def mix(out: Any, base: Any, amounts: Any, shapes: Any) -> None:
    windows, heads, places, _ = out.shape
    for task in prange(windows * heads):
        window, head = task // heads, task % heads
        start = (window % base.shape[0] * base.shape[1] + head % base.shape[1]) * places**2
        for place in range(places):
            at, row = ((window * places + place) * heads + head) * 6, place * places
            a0, a1 = get(amounts, at), get(amounts, at + 1)
            a2, a3 = get(amounts, at + 2), get(amounts, at + 3)
            a4, a5 = get(amounts, at + 4), get(amounts, at + 5)
            for step in range(places // LANES):
                key = step * LANES
                first = 6 * row + key
                total = multiply_add(a0, load(shapes, first), load(base, start + row + key))
                total = multiply_add(a1, load(shapes, first + places), total)
                total = multiply_add(a2, load(shapes, first + 2 * places), total)
                total = multiply_add(a3, load(shapes, first + 3 * places), total)
                total = multiply_add(a4, load(shapes, first + 4 * places), total)
                total = multiply_add(a5, load(shapes, first + 5 * places), total)
                store(out, task * places**2 + row + key, total)
