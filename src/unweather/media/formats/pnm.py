"""PGM and PPM. Pillow would read 16-bit colour as 8-bit."""

import re

import numpy as np

from unweather.media.picture import Page, Picture, Refused, check_size, full_scale, rescale

_HEADER = re.compile(rb"P([2356])" + rb"(?:\s|#[^\n]*\n)++(\d+)" * 3 + rb"\s")


def decode(data: bytes) -> Picture:
    header = _HEADER.match(data)
    if not header:
        raise Refused("not an image: its PNM header is incomplete")
    kind, width, height, white = map(int, header.groups())
    check_size(width * height)
    if not (width and height and 0 < white < 65536):
        raise Refused("damaged: its PNM header has impossible numbers")
    shape = (height, width, 3 if kind in (3, 6) else 1)
    stored = np.dtype(">u2" if white > 255 else "u1")
    if kind < 4:
        values = np.array(data[header.end() :].split(), stored)
    else:
        values = np.frombuffer(data, stored, int(np.prod(shape)), header.end())
    pixels = rescale(values.reshape(shape), white, full_scale(stored))
    native = {"white": white, "comments": re.findall(rb"#[^\n]*\n", header[0])}
    return Picture("PNM", [Page(pixels, native=native)])


def encode(picture: Picture) -> bytes:
    (page,) = picture.pages
    height, width, channels = page.pixels.shape
    white = page.native.get("white", full_scale(page.pixels.dtype))
    values = rescale(page.pixels, full_scale(page.pixels.dtype), white)
    comments = b"".join(page.native.get("comments", ()))
    header = b"P%d\n%s%d %d\n%d\n" % (5 if channels == 1 else 6, comments, width, height, white)
    return header + values.astype(values.dtype.newbyteorder(">")).tobytes()
