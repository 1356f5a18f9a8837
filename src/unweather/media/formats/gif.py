"""GIF, still or animated. The palette is chosen anew for the restored colours."""

import io
import struct
from typing import Any

import numpy as np
import PIL.Image
from PIL.GifImagePlugin import GifImageFile, getdata

from unweather.media.formats import _pillow, _vips
from unweather.media.picture import Page, Picture, Pixels


def decode(data: bytes) -> Picture:
    image = _vips.load("gif", data, n=-1)
    _check_complete(data)
    frames = np.split(_vips.pixels_of(image), _vips.field(image, "n-pages", 1))
    native = {"comment": _vips.field(image, "gif-comment")}
    pages = [
        Page(frame, duration=delay if frames[1:] else None, native=native)
        for frame, delay in zip(frames, image.get("delay"), strict=True)
    ]
    return Picture("GIF", pages, _vips.field(image, "loop", 1))


def _check_complete(data: bytes) -> None:
    """libvips passes over a frame that is cut short."""
    image = GifImageFile(io.BytesIO(data))
    image.seek(image.n_frames - 1)
    image.load()


def encode(picture: Picture) -> bytes:
    """Whole frames. The libraries' writers merge equal ones, or lose a colour to transparency."""
    height, width = picture.pages[0].pixels.shape[:2]
    parts = [b"GIF89a", struct.pack("<HH3x", width, height)]
    if picture.plays != 1:
        parts.append(b"!\xff\x0bNETSCAPE2.0\3\1" + struct.pack("<Hx", max(0, picture.plays - 1)))
    if comment := (picture.pages[0].native.get("comment") or "").encode():
        blocks = (comment[at : at + 255] for at in range(0, len(comment), 255))
        parts += [b"!\xfe", *(bytes([len(block)]) + block for block in blocks), b"\0"]
    return b"".join([*parts, *map(_encode_frame, picture.pages), b";"])


def _encode_frame(page: Page) -> bytes:
    image = _pillow.image_of(page)
    indexed, palette = _with_palette(image.convert("RGB"), 256 - page.has_alpha)
    options: dict[str, Any] = {"duration": page.duration or 0, "disposal": 1}
    if page.has_alpha:
        indexed[page.pixels[..., -1] == 0] = 255
        options |= {"transparency": 255, "disposal": 2}
    frame = PIL.Image.fromarray(indexed)
    frame.putpalette(palette.ljust(768, b"\0"))
    return b"".join(getdata(frame, include_color_table=True, **options))


def _with_palette(image: PIL.Image.Image, colours: int) -> tuple[Pixels, bytes]:
    indexed = image.quantize(colours)
    if image.getcolors(colours) is None:  # otherwise that was exact
        indexed = image.quantize(palette=indexed, dither=PIL.Image.Dither.FLOYDSTEINBERG)
    return np.array(indexed), bytes(indexed.getpalette() or ())
