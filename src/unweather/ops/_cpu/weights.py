"""Laying weights out for the kernels' matrix products."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from unweather.ops._cpu.rows import INT16_LENGTH, NO_NORM, ROWS, copy
from unweather.ops._cpu.running import Array, helper, kernel, launch, reordered
from unweather.ops._cpu.simd import HALF, LANES, get, put
from unweather.ops._cpu.threads import on_threads
from unweather.ops.channels import Norm
from unweather.ops.kernels import in_int16


class Weights(NamedTuple):
    """`table` is flat, from (matrices, `rows` rounded up to ROWS, items + 2).

    A row is its weights, as floats or as pairs of int16, and then its bias and their unit.
    """

    table: Array
    rows: int
    depth: int
    epsilon: float = NO_NORM


def lay_out(weight: Tensor, bias: Tensor | None, norm: Norm | None = None) -> Weights:
    """From (matrices, rows, depth), or from a convolution's.

    The gain and the offset of a norm before it are folded in.
    """
    count, rows = weight.shape[:2] if weight.dim() == 3 else (1, len(weight))
    depth, padded, int16 = weight.numel() // (count * rows), rows + -rows % ROWS, in_int16()
    items = -(-depth // 2) if int16 else depth
    table = np.empty(count * padded * (items + 2), np.float32)
    gain, offset = (None, None) if norm is None else (norm.gain, norm.offset)
    launch(
        _lay_out, count * padded, depth, weight, bias, gain, offset, table, table.view(np.int16),
        rows, padded, depth, items, int16, zeroed=False,
    )  # fmt: skip
    return Weights(table, rows, depth, float(norm.epsilon) if norm else NO_NORM)


def in_columns(weight: Tensor, gains: Tensor | float = 1.0) -> Tensor:
    """For maps whose channels come last, and are rounded by `store_paired`.

    (..., rows, depth) to (..., rows / LANES, depth / 2 + 1, LANES), with their units last. At half
    the usual length, they may be multiplied with a vector of four times that.
    """
    weight = F.pad(weight, (0, -weight.shape[-1] % LANES, 0, -weight.shape[-2] % LANES))
    steps = (weight.square().sum(-1, keepdim=True) + 1e-36).sqrt() * (2 / INT16_LENGTH)
    pairs = (weight / steps).round().to(torch.int16).unflatten(-1, (-1, 2, HALF)).mT
    parts = (pairs.flatten(-3).contiguous(), steps * gains)
    table = torch.cat([part.view(torch.int32) for part in parts], -1)
    columns: Tensor = table.unflatten(-2, (-1, LANES)).mT.contiguous().view(torch.float32)
    return columns


def kept(lay: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """`lay(weight)`, made once for as long as that tensor lives and holds the same values."""
    known = WeakIdKeyDictionary()

    def laid_out(weight: Tensor) -> Tensor:
        if weight not in known or not torch.equal(known[weight][0], weight):
            known[weight] = weight.detach().clone(), lay(weight.detach())
        table: Tensor = known[weight][1]
        return table

    return laid_out


@reordered
def _lay_row(row: Array, given: Array, gain: Array, offset: Array) -> tuple[Any, Any]:
    """Gives what the offsets add to the row's result, and its sum of squares."""
    added, squares = np.float32(0), np.float32(1e-36)
    for place in range(len(offset)):
        added += get(given, place) * get(offset, place)
    for place in range(len(given)):
        value = get(given, place) * get(gain, place) if len(gain) else get(given, place)
        put(row, place, value)
        squares += value * value
    return added, squares


@helper
def _lay_out_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    weight, bias, gain, offset, table, shorts, rows, padded, depth, items, int16 = arguments
    for task in range(begin, end):
        line, to = task // padded * rows + task % padded, task * (items + 2)
        if task % padded >= rows:
            for place in range(to, to + items + 2):
                put(table, place, 0)
            continue
        added, squares = _lay_row(work, weight[line * depth : (line + 1) * depth], gain, offset)
        step = np.sqrt(squares) / np.float32(INT16_LENGTH)
        put(table, to + items - 1, 0)
        put(table, to + items, added + get(bias, task % padded) if len(bias) else added)
        put(table, to + items + 1, step)
        if int16:
            scale = np.float32(1) / step
            for place in range(depth):
                put(shorts, 2 * to + place, np.int32(np.rint(get(work, place) * scale)))
        else:
            copy(work, 0, table, to, depth)


@kernel
def _lay_out(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_lay_out_share, work, tasks, 1, arguments)
