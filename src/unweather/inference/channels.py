"""Showing a network any kind of pixels: grey, CMYK, transparent, or beyond black and white."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unweather.errors import UsageError
from unweather.media import Page, Pixels

_FILL_RADIUS = 8
_FLAT_SIDE, _CORNER = 32, 4


class Levels(NamedTuple):
    """The network sees (value - black) / span, kept between `lowest` and `highest`."""

    black: float
    span: float
    lowest: float = 0
    highest: float = 1
    white: float = 1

    def show(self, values: Tensor) -> Tensor:
        """In place."""
        return values.sub_(self.black).div_(self.span).clamp_(self.lowest, self.highest)

    def unfit(self, seen: Tensor) -> Tensor:
        """From what the network sees to values that are 0 at black and 1 at white."""
        return seen if self.span == self.white else seen * self.span + self.black

    def fit(self, values: Tensor) -> Tensor:
        return values if self.span == self.white else self.show(values)


def falling_down(page: Page, pixels: Pixels) -> Pixels:
    """A view in which rain falls as it does on the screen. Mirroring would move JPEG's blocks."""
    return pixels.swapaxes(0, 1) if page.orientation > 4 else pixels


def levels_of(pixels: Pixels, squeeze: bool) -> Levels:
    """Floats may overshoot, as unclipped noise does. The network then sees that, or with `squeeze`
    a picture scaled to fit. It stops at -1 and 2, or highlights would push the rest into black.
    """
    if pixels.dtype.kind != "f":
        return Levels(0, white := np.iinfo(pixels.dtype).max, white=white)
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite([low, high]).all():
        raise UsageError("the image has values that are not finite; replace them first")
    if high > 16 and np.count_nonzero(pixels > 2) > pixels.size / 2:
        raise UsageError(f"float images run from 0 to 1, but this one reaches {high:g}; scale it")
    low, high = min(0, max(-1, low)), max(1, min(2, high))
    return Levels(low, high - low) if squeeze else Levels(0, 1, low, high)


def adapt(network: Callable[[Tensor], Tensor], takes: int, x: Tensor) -> Tensor:
    """Run a network that `takes` three channels or one on (1, C, H, W) of grey, RGB or CMYK."""
    if x.shape[1] == takes:
        return network(x)
    if x.shape[1] == 1:
        return network(x.expand(-1, 3, -1, -1)).mean(1, keepdim=True)
    if x.shape[1] == 3:
        # Not luma and chroma, whose noise is weaker than what the weights were trained for.
        return torch.cat([network(plane) for plane in x.split(1, dim=1)], dim=1)
    # Ink is the negative of light. The plates stay apart, so that black is not remixed.
    return 1 - torch.cat([adapt(network, takes, 1 - inks) for inks in x.split(3, dim=1)], dim=1)


def hide_invisible(x: Tensor, visible: Tensor) -> Tensor:
    """Give transparent pixels the colour of visible ones nearby, so that theirs cannot bleed."""
    if visible.all():
        return x
    side = 2 * _FILL_RADIUS + 1
    sums = torch.cat([x * visible, visible.to(x.dtype)], dim=1)
    sums = F.avg_pool2d(sums, (1, side), stride=1, padding=(0, _FILL_RADIUS))
    sums = F.avg_pool2d(sums, (side, 1), stride=1, padding=(_FILL_RADIUS, 0))
    nearby = (sums[:, :-1] + 0.5e-6) / (sums[:, -1:] + 1e-6)
    return torch.where(visible, x, nearby)


def spare_flat_corners(change: Tensor, seen: Tensor) -> None:
    """In a corner a network sees mostly its own padding, and leaves a speck on a flat colour."""
    ends = ((slice(_FLAT_SIDE), slice(_CORNER)), (slice(-_FLAT_SIDE, None), slice(-_CORNER, None)))
    for (rows, corner_rows), (columns, corner_columns) in product(ends, ends):
        area = seen[..., rows, columns]
        change[..., corner_rows, corner_columns] *= (area != area[..., :1, :1]).any()
