"""Between libvips's images and pages."""

from typing import Any

import numpy as np
import pyvips

from unweather.media.picture import Page, Pixels, Refused, check_size

# Cached operations would keep every file's bytes alive.
pyvips.cache_set_max(0)

Error = pyvips.Error


def load(loader: str, data: bytes, fail_on: str = "error", **options: Any) -> Any:
    """Read the header alone, and refuse a picture that is too large."""
    pyvips.vips_lib.vips_error_clear()  # or an error would quote another file's warnings
    open_buffer = getattr(pyvips.Image, f"{loader}load_buffer")
    image = open_buffer(data, access="sequential", fail_on=fail_on, **options)
    check_size(image.width * image.height)
    return image


def pixels_of(image: Any) -> Pixels:
    if image.interpretation in ("lab", "labs", "labq", "xyz"):
        raise Refused(f"{image.interpretation.upper()} colour is not supported; convert it to RGB")
    if image.format not in ("uchar", "ushort", "float", "double"):
        raise Refused("only unsigned 8-bit, 16-bit and float samples are supported")
    pixels: Pixels = image.numpy().reshape(image.height, image.width, image.bands)
    return pixels


def field(image: Any, name: str, default: Any = None) -> Any:
    return image.get(name) if image.get_typeof(name) else default


def image_of(page: Page) -> Any:
    """The pixels alone. libvips rewrites metadata, so the formats add their own."""
    pixels = np.ascontiguousarray(page.pixels)
    deep = pixels.dtype == np.uint16
    spaces = {1: "grey16" if deep else "b-w", 3: "rgb16" if deep else "srgb", 4: "cmyk"}
    height, width, channels = pixels.shape
    kind = {"B": "uchar", "H": "ushort", "f": "float", "d": "double"}[pixels.dtype.char]
    image = pyvips.Image.new_from_memory(pixels.data, width, height, channels, kind)
    return image.copy(interpretation=spaces[page.colours])


def with_fields(image: Any, fields: dict[str, Any]) -> Any:
    kinds = {
        bytes: pyvips.GValue.blob_type,
        int: pyvips.GValue.gint_type,
        list: pyvips.GValue.array_int_type,
        str: pyvips.GValue.gstr_type,
    }
    image = image.copy()
    for name, value in fields.items():
        if value is not None:
            image.set_type(kinds[type(value)], name, value)
    return image


def to_srgb(page: Page) -> Pixels:
    image = with_fields(image_of(page), {"icc-profile-data": page.icc})
    srgb = pixels_of(image.icc_transform("srgb", embedded=True, depth=8 * page.pixels.itemsize))
    return srgb[..., 2:] if page.colours == 1 else srgb
