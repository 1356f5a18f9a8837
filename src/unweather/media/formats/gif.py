"""GIF, still or animated. The palette is chosen anew for the restored colours."""

import struct
from typing import Any

import numpy as np
import PIL.Image
from PIL.GifImagePlugin import getdata

from unweather.media.formats import _pillow, _vips
from unweather.media.picture import Page, Picture, Pixels

_LOOPS = (b"NETSCAPE2.0", b"ANIMEXTS1.0")


def decode(data: bytes) -> Picture:
    image = _vips.load("gif", data, n=-1)
    frames = np.split(_vips.pixels_of(image), _vips.field(image, "n-pages", 1))
    native = {"extensions": _metadata_blocks(data)}
    pages = [
        Page(frame, duration=delay if frames[1:] else None, native=native)
        for frame, delay in zip(frames, image.get("delay"), strict=True)
    ]
    return Picture("GIF", pages, _vips.field(image, "loop", 1))


def _metadata_blocks(data: bytes) -> bytes:
    """Comments, XMP and profiles. The walk also finds a frame cut short, which libvips lets by."""

    def palette_size(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    at, kept = 13 + palette_size(data[10]), []
    while data[at : at + 1] in (b"!", b","):
        start = at
        at += 2 if data[at] == ord("!") else 11 + palette_size(data[at + 9])
        while data[at]:
            at += 1 + data[at]
        at += 1
        if data.startswith((b"!\xfe", b"!\xff"), start) and not data.startswith(_LOOPS, start + 3):
            kept.append(data[start:at])
    return b"".join(kept)


def encode(picture: Picture) -> bytes:
    """Whole frames. The libraries' writers merge equal ones, or lose a colour to transparency."""
    height, width = picture.pages[0].pixels.shape[:2]
    parts = [b"GIF89a", struct.pack("<HH3x", width, height)]
    if picture.plays != 1:
        parts.append(b"!\xff\x0bNETSCAPE2.0\3\1" + struct.pack("<Hx", max(0, picture.plays - 1)))
    parts.append(picture.pages[0].native.get("extensions", b""))
    # GIF counts in hundredths of a second. Rounding the running total keeps the animation's length.
    ends = np.cumsum([0, *(page.duration or 0 for page in picture.pages)]).round(-1)
    return b"".join([*parts, *map(_encode_frame, picture.pages, np.diff(ends), strict=True), b";"])


def _encode_frame(page: Page, duration: float) -> bytes:
    image = _pillow.image_of(page)
    indexed, palette = _with_palette(image.convert("RGB"), 256 - page.has_alpha)
    options: dict[str, Any] = {"duration": duration, "disposal": 1}
    if page.has_alpha:
        indexed[page.pixels[..., -1] == 0] = 255
        options |= {"transparency": 255, "disposal": 2}
    frame = PIL.Image.fromarray(indexed)
    frame.putpalette(palette.ljust(768, b"\0"))
    return b"".join(getdata(frame, include_color_table=True, **options))


def _with_palette(image: PIL.Image.Image, colours: int) -> tuple[Pixels, bytes]:
    indexed = image.quantize(colours, PIL.Image.Quantize.MEDIANCUT)
    if image.getcolors(colours) is None:  # otherwise that was exact
        indexed = image.quantize(palette=indexed, dither=PIL.Image.Dither.FLOYDSTEINBERG)
    return np.array(indexed), bytes(indexed.getpalette() or ())
