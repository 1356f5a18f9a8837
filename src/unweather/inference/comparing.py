"""A result beside its input."""

import numpy as np

from unweather import media
from unweather.media import Page, Pixels

_SAMPLED_SIDE = 256
_NEARLY_FLAT = 8  # levels from its darkest to its brightest


def side_by_side(page: Page, result: Pixels) -> Pixels:
    """Stored so that the page is shown on the left and the result on the right."""
    scale = len(result) // len(page.pixels)
    before = page.upright().repeat(scale, 0).repeat(scale, 1)
    return page.from_upright(np.hstack([before, page.with_pixels(result).upright()])).pixels


def levels_apart(page: Page, result: Pixels) -> float:
    """The root mean square of the change, in levels of 255, over a sample of the pixels."""
    step, scale = (
        max(1, min(page.pixels.shape[:2]) // _SAMPLED_SIDE) | 1,
        len(result) // len(page.pixels),
    )
    before, after = page.pixels[::step, ::step], result[:: step * scale, :: step * scale]
    return 255 * float(np.sqrt(np.mean((media.to_float(after) - media.to_float(before)) ** 2)))


def has_pattern_from_nothing(page: Page, result: Pixels) -> bool:
    """Whether a picture of one colour, or nearly, came back more than 3 levels less flat."""
    if _span(page.pixels[:1]) > _NEARLY_FLAT or (given := _span(page.pixels)) > _NEARLY_FLAT:
        return False
    return _span(result) > given + 6.5


def _span(pixels: Pixels) -> float:
    """The widest of its channels' ranges, in levels of 255."""
    return 255 * float(media.to_float(pixels.max(0).max(0) - pixels.min(0).min(0)).max())
