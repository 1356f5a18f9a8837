"""Fitting a picture to another format than the one that it came in."""

from dataclasses import replace

import numpy as np

from unweather.media import directories, metadata
from unweather.media.formats import _vips
from unweather.media.picture import Page, Picture, Refused, from_float, to_float
from unweather.media.table import FORMATS, Format


def convert(picture: Picture, target: Format) -> Picture:
    """Depth is reduced to what the format has. A loss that would show is refused."""
    if picture.format == target.name:
        return picture
    # An animated PNG's poster is shown only by viewers that cannot play it.
    pages = picture.pages[bool(picture.pages[0].native.get("poster")) :]
    if len(pages) > 1:
        _require(target, "pages" if pages[0].duration is None else "animation")
    if not target.can_hold("alpha"):
        alphas = [to_float(page.pixels[..., page.colours :]) for page in pages if page.has_alpha]
        if all((alpha == 1).all() for alpha in alphas):
            pages = [
                page.with_pixels(page.pixels[..., : page.colours]) if page.has_alpha else page
                for page in pages
            ]
        elif not (target.can_hold("mask") and all(np.isin(a, (0, 1)).all() for a in alphas)):
            _require(target, "alpha")
    return Picture(target.name, [_convert_page(page, target) for page in pages], picture.plays)


def _convert_page(page: Page, target: Format) -> Page:
    pixels = page.pixels
    if page.cmyk:
        _require(target, "cmyk")
    if pixels.shape[2] > page.colours + page.has_alpha:
        _require(target, "spare")
    if page.coded_colour and not page.icc:
        raise Refused(f"{target.name} would lose its wide gamut or HDR curve; keep the format")
    if pixels.dtype.kind == "f" and not target.can_hold("float"):
        if pixels.min() < 0 or pixels.max() > 1:
            _require(target, "float")
        pixels = from_float(to_float(pixels), np.dtype(np.uint16))
    if pixels.dtype == np.uint16 and not target.can_hold("16-bit"):
        pixels = from_float(to_float(pixels), np.dtype(np.uint8))
    page = replace(page, pixels=pixels, native={})
    if not target.can_hold("exif"):
        page = replace(page, pixels=page.upright(), orientation=1)
    elif page.dpi and not page.exif and not target.can_hold("dpi"):
        exif = directories.Writer()
        exif.add_page(metadata.resolution_tags(page.dpi))
        page = replace(page, exif=bytes(exif.data))
    if page.icc and not target.can_hold("icc" if page.colours > 1 else "grey-icc"):
        page = replace(page, pixels=_vips.to_srgb(page), icc=None)
    return page


def _require(target: Format, feature: str) -> None:
    if not target.can_hold(feature):
        what = {
            "alpha": "transparency",
            "cmyk": "CMYK",
            "spare": "extra channels",
            "float": "values outside 0 to 1",
        }
        able = next(format for format in FORMATS.values() if format.can_hold(feature))
        raise Refused(
            f"{target.name} cannot hold its {what.get(feature, feature)}; "
            f"write {able.suffixes[0]} instead"
        )
