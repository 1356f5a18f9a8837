"""From a file's page to the plain pixels that are damaged, learned from and scored."""

import numpy as np

from unweather import degradations, media
from unweather.errors import UsageError
from unweather.media import Page, Pixels


def colours_of(page: Page) -> Pixels:
    """Upright (H, W, 1 or 3), in the file's own depth, without alpha."""
    pixels = page.upright()[..., : page.colours]
    if page.cmyk:
        ink = media.to_float(pixels)
        pixels = media.from_float((1 - ink[..., :3]) * (1 - ink[..., 3:]), pixels.dtype)
    return np.ascontiguousarray(pixels)


def damage_page(page: Page, chain: degradations.Chain, random: np.random.Generator) -> Page:
    """In the page's own depth, unless the chain leaves its noise unclipped: then in float."""
    if page.cmyk:
        raise UsageError("damage is defined for grey and RGB; convert it from CMYK")
    values = media.to_float(page.upright())
    damaged = chain(values[..., : page.colours], random)
    if values.shape[2] > page.colours:
        alpha = values[..., page.colours :]
        damaged = np.dstack([damaged, degradations.downscale(alpha, chain.scale)])
    if chain.clip:
        damaged = media.from_float(damaged, page.pixels.dtype)
    return page.from_upright(damaged)


def fits(damaged: tuple[int, ...], clean: tuple[int, ...], scale: int) -> bool:
    """Whether two shapes make a pair. Rows and columns that the scale does not divide are spare."""
    return tuple(damaged[:2]) == (clean[0] // scale, clean[1] // scale)


def describe_sizes(name: object, damaged: tuple[int, ...], clean: tuple[int, ...]) -> str:
    return f"{name} ({damaged[1]}x{damaged[0]}, its target {clean[1]}x{clean[0]})"
