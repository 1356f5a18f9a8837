"""The image that guides a forward pass, and its codes at each scale, computed once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_leaves

from unweather import ops
from unweather.inject.hosts import Size
from unweather.inject.interception import Interception
from unweather.layers import HogBias
from unweather.layers.windows import Windows

# Where a token stands for a large patch, edges are found this much finer than the tokens.
_FINER = 4
_MOST_PADDING = 128
_MOST_KEPT = 2**17  # values. A larger map is cut for each layer, in little of its time.


class Guide:
    def __init__(self, image: Tensor, given: bool = False) -> None:
        self.image, self.given = image.detach(), given
        self._codes: dict[tuple[object, ...], Tensor] = {}

    def codes(self, prior: HogBias, grid: Size, patch: Size | None, shift: int) -> Tensor:
        """As `by_token` gives them."""
        if torch.compiler.is_compiling():  # it merges equal work by itself
            return by_token(self._describe(prior, grid, patch), prior.window, shift)
        if (scale := (prior.form, prior.bins, grid, patch)) not in self._codes:
            self._codes[scale] = self._describe(prior, grid, patch)
        if (cut := self._codes.get(key := (*scale, prior.window, shift))) is None:
            cut = by_token(self._codes[scale], prior.window, shift)
            if cut.numel() <= _MOST_KEPT or torch.is_grad_enabled():  # which keeps each anyway
                self._codes[key] = cut
        return cut

    def _describe(self, prior: HogBias, grid: Size, patch: Size | None) -> Tensor:
        grey = ops.precise(self.image).mean(1, keepdim=True)
        grey = _fitted(grey, grid, patch or _stride_of_host(grey, grid, prior.window))
        finer = _FINER if grey.shape[2] >= 2 * _FINER * grid[0] else 1
        codes = prior.describe(F.adaptive_avg_pool2d(grey, (finer * grid[0], finer * grid[1])))
        return F.avg_pool2d(codes, finer)


def by_token(codes: Tensor, window: int | None, shift: int) -> Tensor:
    """(B, channels, H, W) to (windows or B, tokens, channels)."""
    codes = codes.permute(0, 2, 3, 1)
    if window is None:
        return codes.flatten(1, 2).contiguous()
    return Windows(codes.shape[1], codes.shape[2], window, shift).cut(codes).contiguous()


def _stride_of_host(image: Tensor, grid: Size, window: int | None) -> Size | None:
    """The pixels for each token, or None for a host that resizes the image."""
    (height, width), (rows, columns), stride = image.shape[2:], grid, 1
    in_step = height % rows == 0 or (rows % height == 0 and height >= (window or 1))
    if in_step and height * columns == width * rows:
        return None
    # Hosts pad below and to the right, and then halve their maps any number of times.
    while stride * rows < height or stride * columns < width:
        stride *= 2
    padding = max(stride * rows - height, stride * columns - width)
    if padding < (max(_MOST_PADDING, stride * window) if window else stride):
        return stride, stride
    stride = max(1, height // rows)  # a strided convolution leaves out what is left over
    return (stride, stride) if (height // stride, width // stride) == grid else None


def _fitted(image: Tensor, grid: Size, patch: Size | None) -> Tensor:
    """Cropped or padded to what the tokens cover."""
    if patch is None:
        return image
    rows, columns = (
        ops.mirrored(torch.arange(count * side, device=image.device), length)
        for count, side, length in zip(grid, patch, image.shape[2:], strict=True)
    )
    return image[:, :, rows[:, None], columns]


class _Current(threading.local):
    def __init__(self) -> None:
        self.guide: Guide | None = None
        self.in_backward: Guide | None = None
        self.waiting: Interception | None = None  # for the child that makes the attention


current = _Current()


@contextmanager
def guided_by(image: Tensor) -> Iterator[None]:
    """Guide the prior by this (B, C, H, W), whatever the model or a part of it is called with."""
    before, current.guide = current.guide, Guide(image, given=True)
    try:
        yield
    finally:
        current.guide = before


def call_guided(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a model with the first of its arguments that is a batch of images as the guide."""
    before = guide = current.guide
    if guide is None or not guide.given:
        images = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor) and x.dim() == 4]
        guide = Guide(images[0]) if images else before
    current.guide = guide
    try:
        result = forward(*args, **kwargs)
    finally:
        current.guide = before
    if guide is not None and not torch.compiler.is_compiling():
        for output in tree_leaves(result):
            if isinstance(output, Tensor) and output.grad_fn is not None:
                output.register_hook(lambda _: _return_to(guide))
    return result


def _return_to(guide: Guide) -> None:
    """Checkpointed layers run again in the backward pass, and need the guide of their own call."""
    state = vars(current)  # the pass may end in another thread
    state["in_backward"] = guide
    torch.autograd.Variable._execution_engine.queue_callback(lambda: state.update(in_backward=None))
