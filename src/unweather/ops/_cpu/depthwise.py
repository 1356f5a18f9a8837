"""A depthwise convolution of any odd size, and its gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from unweather.ops import memory
from unweather.ops._cpu.planes import correlate, filter_plane, frame_for, shifts_for
from unweather.ops._cpu.rows import copy_rows
from unweather.ops._cpu.running import Array, helper, kernel, launch
from unweather.ops._cpu.threads import on_threads


def _run(x: Tensor, taps: Tensor, given: Tensor, of_taps: Tensor) -> Tensor:
    """Filter `given`. Unless `of_taps` is empty, correlate x with it too."""
    frame, out = frame_for(x, taps.shape[2] // 2), memory.empty(*x.shape)
    launch(
        _depthwise, len(x) * len(taps), 3 * frame.size,
        x, taps, given, of_taps, out, shifts_for(frame, taps.shape[2]), len(taps), *frame,
    )  # fmt: skip
    return out


class Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: Tensor) -> Tensor:
        x = x.contiguous()
        ctx.save_for_backward(x, taps)
        return _run(x, taps, x, x.new_empty(0))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, taps = ctx.saved_tensors
        of_taps = x.new_zeros(len(x), *taps.shape)
        return _run(x, taps.flip(2, 3), gradient, of_taps), of_taps.sum(0)


@helper
def _depthwise_share(work: Array, begin: int, end: int, arguments: Any) -> None:
    x, taps, given, of_taps, out, shifts, channels, height, width, pitch, margin, size = arguments
    count = height * pitch
    for plane in range(begin, end):
        at, first = plane * height * width, plane % channels * len(shifts)
        copy_rows(given, at, width, work, margin, pitch, height, width)
        filter_plane(work, margin, shifts, taps, first, np.float32(0), size, count)
        copy_rows(work, size, pitch, out, at, width, height, width)
        if len(of_taps):
            copy_rows(x, at, width, work, 2 * size + margin, pitch, height, width)
            correlate(work, 2 * size + margin, shifts, margin, of_taps, plane * len(shifts), count)


@kernel
def _depthwise(work: Array, tasks: int, arguments: Any) -> None:
    on_threads(_depthwise_share, work, tasks, 1, arguments)


filtered: Callable[..., Tensor] = Depthwise.apply
