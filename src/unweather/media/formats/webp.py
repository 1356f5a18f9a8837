"""WebP, still or animated. Lossless stays lossless."""

import io
import struct
from collections.abc import Iterator

from PIL.WebPImagePlugin import WebPImageFile

from unweather.media.formats import _pillow, _vips
from unweather.media.picture import Picture

QUALITY = 98


def decode(data: bytes) -> Picture:
    _vips.load("webp", data, n=-1)  # Pillow allocates the canvas before it tells the size
    image = WebPImageFile(io.BytesIO(data))
    pages = _pillow.decode_frames(image, lossless=b"VP8 " not in _chunk_names(data))
    return Picture("WEBP", pages, image.info.get("loop", 0))


def encode(picture: Picture) -> bytes:
    if picture.pages[0].native.get("lossless"):
        return _pillow.encode_frames(picture, lossless=True, exact=True, quality=25, method=1)
    return _pillow.encode_frames(picture, quality=QUALITY, exact=True)


def _chunk_names(data: bytes) -> Iterator[bytes]:
    at = 12
    while at + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, at)
        yield name
        # A frame's own chunks follow its 16-byte header.
        at += 8 + (16 if name == b"ANMF" else size + size % 2)
