"""Compiling and launching. Programs are numbered along the first axis, as the others are short."""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

Block: TypeAlias = tl.tensor  # noqa: UP040 (Triton must see the class itself)
"""In a kernel: a number or a pointer, a block of either, or a tuple of those."""


def kernel(function: Callable[..., None]) -> Any:
    """Compiled for no size or alignment in particular, so that a new picture compiles nothing."""
    parameters = inspect.signature(function).parameters.values()
    free = [each.name for each in parameters if each.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=free, do_not_specialize_on_alignment=free)


def launch(compiled: Any, programs: int, out: Tensor, *arguments: Any, **constants: Any) -> Tensor:
    """The kernel gets its tensors contiguous, and writes the first, which must be so already."""
    given = (each.contiguous() if isinstance(each, Tensor) else each for each in arguments)
    with torch.cuda.device(out.get_device()):
        compiled[programs,](out, *given, num_warps=8, enable_fp_fusion=True, **constants)
    return out


def blocks(count: int, size: int) -> int:
    return -(-count // size)


@triton.jit
def share(count: Block, size: tl.constexpr) -> Block:
    """This program's item, such as a plane, and its `size` places among the item's `count`."""
    program, parts = tl.program_id(0), tl.cdiv(count, size)
    return (program // parts).to(tl.int64), program % parts * size + tl.arange(0, size)


@triton.jit
def read(at: Block, inside: Block) -> Block:
    return tl.load(at, inside, 0).to(tl.float32)


@triton.jit
def number(at: Block) -> Block:
    return tl.load(at).to(tl.float32)


@triton.jit
def neighbour(at: Block, place: Block, down: tl.constexpr, across: tl.constexpr) -> Block:
    """Of the pixels `at`, whose `place` is their row and column, and the height and width."""
    row, column, height, width = place
    inside = (row + down >= 0) & (row + down < height)
    inside &= (column + across >= 0) & (column + across < width)
    return read(at + (down * width + across), inside)
