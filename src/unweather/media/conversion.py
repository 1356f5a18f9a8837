"""Fitting a picture to another format than the one that it came in."""

from dataclasses import replace

import numpy as np

from unweather.media.formats import _vips
from unweather.media.picture import Page, Picture, Refused, from_float, to_float
from unweather.media.table import FORMATS, Format


def convert(picture: Picture, target: Format) -> Picture:
    """Depth is reduced to what the format has. A loss that would show is refused."""
    if picture.format == target.name:
        return picture
    if len(picture.pages) > 1:
        _require(target, "pages" if picture.pages[0].duration is None else "animation")
    pages = [_convert_page(page, target) for page in picture.pages]
    return Picture(target.name, pages, picture.plays)


def _convert_page(page: Page, target: Format) -> Page:
    pixels = page.pixels
    if page.cmyk:
        _require(target, "cmyk")
    if page.has_alpha and not target.can_hold("alpha"):
        alpha = to_float(pixels[..., page.colours :])
        if (alpha == 1).all():
            pixels = pixels[..., : page.colours]
        elif not (target.can_hold("mask") and np.isin(alpha, (0, 1)).all()):
            _require(target, "alpha")
    if pixels.dtype.kind == "f" and not target.can_hold("float"):
        if pixels.min() < 0 or pixels.max() > 1:
            _require(target, "float")
        pixels = from_float(to_float(pixels), np.dtype(np.uint16))
    if pixels.dtype == np.uint16 and not target.can_hold("16-bit"):
        pixels = from_float(to_float(pixels), np.dtype(np.uint8))
    page = replace(page, pixels=pixels, native={})
    if not target.can_hold("exif"):
        page = replace(page, pixels=page.upright(), orientation=1)
    if page.icc and not target.can_hold("icc"):
        page = replace(page, pixels=_vips.to_srgb(page), icc=None)
    return page


def _require(target: Format, feature: str) -> None:
    if not target.can_hold(feature):
        what = {"alpha": "transparency", "cmyk": "CMYK", "float": "values outside 0 to 1"}
        able = next(format for format in FORMATS.values() if format.can_hold(feature))
        raise Refused(
            f"{target.name} cannot hold its {what.get(feature, feature)}; "
            f"write {able.suffixes[0]} instead"
        )
