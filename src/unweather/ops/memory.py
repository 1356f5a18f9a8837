"""Memory for the kernels' results. Fresh pages cost as much as a simple kernel's work on them."""

import math
import mmap
import threading
import weakref
from bisect import bisect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

_CACHE_LINE = 64
_SPARE = 2**30  # of addresses, which take no memory until they are used
_KEPT = 2**28  # bytes, from one job to the next
_WORTH_A_POOL = 2**20  # the allocator itself hands smaller blocks out again
_SCRATCH = 2**20  # floats

Gap = tuple[int, int, int]
"""A mapping's number, and the start and the end of a free part of it."""


class Pool:
    """Hands its memory out again, lowest first, as soon as no tensor views it."""

    def __init__(self) -> None:
        self.mappings: list[mmap.mmap] = []
        self._gaps: list[Gap] = []
        self._reached: dict[int, int] = {}  # how far each mapping has been used
        self._returned: list[tuple[mmap.mmap, Gap]] = []  # by the garbage collector, at any time
        self.lock = threading.Lock()
        self._of_thread = threading.local()

    def take(self, shape: tuple[int, ...], dtype: DTypeLike, size: int) -> NDArray[Any]:
        size = max(_CACHE_LINE, size + -size % _CACHE_LINE)
        with self.lock:
            self._gather()
            fitting = (place for place, gap in enumerate(self._gaps) if gap[2] - gap[1] >= size)
            if (place := next(fitting, len(self._gaps))) == len(self._gaps):
                self._grow(size)
            number, start, end = self._gaps[place]
            self._gaps[place : place + 1] = [(number, start + size, end)] * (start + size < end)
            mapping = self.mappings[number]
            self._reached[number] = max(self._reached.get(number, 0), start + size)
        array: NDArray[Any] = np.ndarray(shape, dtype, mapping, start)
        weakref.finalize(
            array, self._take_back, mapping, (number, start, start + size)
        ).atexit = False
        return array

    def scratch(self) -> NDArray[np.float32]:
        """The same floats at each of a thread's calls."""
        own = vars(self._of_thread)
        if not own:
            own["floats"] = self.take((_SCRATCH,), np.float32, 4 * _SCRATCH)
        floats: NDArray[np.float32] = own["floats"]
        return floats

    def release(self, beyond: int = 0) -> None:
        """Start anew, if it holds more bytes than that.

        A result that lives on holds only its own pages, and only while it lives.
        """
        with self.lock:
            if sum(self._reached.values()) <= beyond:
                return
            self._of_thread = threading.local()
            self._gather()
            for number, start, end in self._gaps:
                _drop_pages(self.mappings[number], start, end)
            self.mappings, self._gaps, self._reached = [], [], {}

    def _take_back(self, mapping: mmap.mmap, gap: Gap) -> None:
        if mapping in self.mappings:
            self._returned.append((mapping, gap))
        else:
            _drop_pages(mapping, *gap[1:])

    def _gather(self) -> None:
        while self._returned:
            mapping, (number, start, end) = self._returned.pop()
            if mapping not in self.mappings:  # it came back during a release
                continue
            first = last = bisect(self._gaps, (number, start))
            if first and self._gaps[first - 1][::2] == (number, start):
                first, start = first - 1, self._gaps[first - 1][1]
            if last < len(self._gaps) and self._gaps[last][:2] == (number, end):
                last, end = last + 1, self._gaps[last][2]
            self._gaps[first:last] = [(number, start, end)]

    def _grow(self, size: int) -> None:
        for spare in (_SPARE, 0):
            with suppress(OSError):  # addresses may be limited too
                mapping = mmap.mmap(-1, size + spare, mmap.MAP_PRIVATE)
                break
        else:
            raise MemoryError
        with suppress(OSError):  # not every system has them
            mapping.madvise(mmap.MADV_HUGEPAGE)
        self._gaps.append((len(self.mappings), 0, len(mapping)))
        self.mappings.append(mapping)


def _drop_pages(mapping: mmap.mmap, start: int, end: int) -> None:
    start += -start % mmap.PAGESIZE
    if pages := max(0, end - start) // mmap.PAGESIZE:
        mapping.madvise(mmap.MADV_DONTNEED, start, pages * mmap.PAGESIZE)


lasting = Pool()
"""For work that has no pool of its own."""
_pool: ContextVar[Pool | None] = ContextVar("pool", default=None)


def trim() -> None:
    # The garbage collector may call this while its own thread is in the pool.
    if not lasting.lock.locked():
        lasting.release(beyond=_KEPT)


@contextmanager
def reused_memory(pool: Pool | None = None) -> Iterator[Pool]:
    """Results come from the pool of the work around this, or from `pool`, or else a new one."""
    own = Pool()
    token = _pool.set(used := _pool.get() or pool or own)
    try:
        yield used
    finally:
        _pool.reset(token)
        own.release()


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Of float32 or int32."""
    return torch.from_numpy(empty_array(shape, np.float32 if dtype == torch.float32 else np.int32))


def scratch(rows: int, columns: int) -> NDArray[np.float32]:
    """Until this thread's next call. It costs less than `empty`, and may be in the cache."""
    if rows * columns > _SCRATCH:
        return empty_array((rows, columns), np.float32)
    return (_pool.get() or lasting).scratch()[: rows * columns].reshape(rows, columns)


def empty_array(shape: tuple[int, ...], kind: type[np.float32 | np.int32]) -> NDArray[Any]:
    size = 4 * math.prod(shape)
    if pool := _pool.get():
        return pool.take(shape, kind, size)
    if size >= _WORTH_A_POOL:
        array = lasting.take(shape, kind, size)
        trim()
        return array
    block = np.empty(size + _CACHE_LINE, np.uint8)
    address = block.__array_interface__["data"][0]
    return np.ndarray(shape, kind, block.data, -address % _CACHE_LINE)
