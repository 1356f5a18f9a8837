"""The kernel behind `mix_tables`."""

from typing import Any

from numba import prange
from torch import Tensor

from unweather.ops import memory
from unweather.ops._cpu.running import Array, helper, kernel, launch, share
from unweather.ops._cpu.simd import LANES, get, load, multiply_add, repeat, store


def mix(codes: Tensor, query: Tensor, key: Tensor) -> Tensor:
    (windows, places, count), heads = codes.shape, query.shape[2]
    out = memory.empty(windows, heads, places, places)
    launch(_mix, places, 0, codes.mT, query, key, out, windows, heads, places, count)
    return out


@helper
def _mix_share(_: Array, begin: int, end: int, arguments: Any) -> None:
    """One query's tables stay in the cache while the windows go by."""
    codes, query, key, out, windows, heads, places, count = arguments
    for place in range(begin, end):
        for window in range(windows):
            for head in range(heads):
                to = ((window * heads + head) * places + place) * places
                for keys in range(0, places, LANES):
                    ours = theirs = repeat(0)
                    at, entry = (
                        window * count * places,
                        (place * count * heads + head) * places + keys,
                    )
                    for _code in range(count):
                        ours = multiply_add(get(codes, at + place), load(query, entry), ours)
                        theirs = multiply_add(load(codes, at + keys), load(key, entry), theirs)
                        at, entry = at + places, entry + heads * places
                    store(out, to + keys, ours + theirs)


@kernel
def _mix(work: Array, tasks: int, arguments: Any) -> None:
    for thread in prange(len(work)):
        _mix_share(*share(work, tasks, thread), arguments)
