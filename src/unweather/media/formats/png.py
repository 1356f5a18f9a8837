"""PNG, still or animated. Chunks that do not describe the old pixels are carried over."""

import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from PIL.PngImagePlugin import PngImageFile

from unweather.media import metadata
from unweather.media.formats import _pillow, _vips
from unweather.media.picture import Page, Picture, Refused

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_XMP = b"XML:com.adobe.xmp\0"
_INCH = 0.0254
# A lower-case last letter marks a chunk as safe to copy. These are too, as colours do not change.
_COLOUR_CHUNKS = (b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"cICP", b"mDCV", b"cLLI", b"sCAL", b"tIME")


class Chunk(NamedTuple):
    name: bytes
    data: bytes

    def packed(self) -> bytes:
        body = self.name + self.data
        return struct.pack(">I", len(self.data)) + body + struct.pack(">I", zlib.crc32(body))


def decode(data: bytes) -> Picture:
    image = _vips.load("png", data, unlimited=True)
    chunks = list(_chunks(data))
    named = {chunk.name: chunk.data for chunk in chunks}
    bits, colour_type = named[b"IHDR"][8:10]
    exif = metadata.clean_exif(named.get(b"eXIf"))
    xmp = metadata.clean_xmp(_vips.field(image, "xmp-data"))
    across, down, in_metres = struct.unpack(">IIB", named.get(b"pHYs", bytes(9)))
    kept = [
        chunk
        for chunk in chunks
        if (chunk.name[3:].islower() or chunk.name in _COLOUR_CHUNKS)
        and chunk.name != b"eXIf"
        and not (xmp and chunk.data.startswith(_XMP))
    ]
    page = Page(
        _vips.pixels_of(image),
        bits=bits if colour_type == 0 and bits < 8 and image.bands == 1 else None,
        orientation=metadata.orientation_of(metadata.exif_tags(exif)),
        coded_colour=metadata.far_from_srgb(*named.get(b"cICP", b"\1\1")[:2])
        or (b"sRGB" not in named and int.from_bytes(named.get(b"gAMA", b"")) > 60_000),
        exif=exif,
        icc=_vips.field(image, "icc-profile-data"),
        xmp=xmp,
        dpi=(across * _INCH, down * _INCH) if in_metres and across and down else None,
        native={"chunks": kept, "interlaced": bool(named[b"IHDR"][12])},
    )
    if b"acTL" not in named:
        return Picture("PNG", [page])
    if bits == 16:
        raise Refused("16-bit animated PNG is not supported; save its frames as separate files")
    animation = PngImageFile(io.BytesIO(data))
    page.native["poster"] = bool(animation.info.get("default_image"))
    frames = [
        replace(page, pixels=frame.pixels, duration=frame.duration or 0, bits=None)
        for frame in _pillow.decode_frames(animation)
    ]
    return Picture("PNG", frames, animation.info.get("loop", 0))


def encode(picture: Picture) -> bytes:
    page = picture.pages[0]
    frames = [list(_chunks(_encode_pixels(frame))) for frame in picture.pages]
    chunks = [frames[0][0], *(page.native["chunks"] if page.native else _new_chunks(page))]
    if page.exif:
        chunks.append(Chunk(b"eXIf", page.exif))
    if page.xmp:
        chunks.append(Chunk(b"iTXt", _XMP + bytes(4) + page.xmp))
    streams = [[chunk for chunk in frame if chunk.name == b"IDAT"] for frame in frames]
    chunks += streams[0] if len(streams) == 1 else _animation(picture, streams)
    return b"".join([_SIGNATURE, *(chunk.packed() for chunk in [*chunks, Chunk(b"IEND", b"")])])


def _encode_pixels(page: Page) -> bytes:
    coded: bytes = _vips.image_of(page).pngsave_buffer(
        bitdepth=page.bits if page.bits in (1, 2, 4) else 8 * page.pixels.itemsize,
        interlace=page.native.get("interlaced", False),
        filter="paeth",
        compression=3,
        keep="none",
    )
    return coded


def _animation(picture: Picture, streams: list[list[Chunk]]) -> list[Chunk]:
    """Whole frames, one for each page. Pillow's writer would merge those that are equal."""
    posters = int(picture.pages[0].native.get("poster", False))
    height, width = picture.pages[0].pixels.shape[:2]
    chunks, serial = [Chunk(b"acTL", struct.pack(">II", len(streams) - posters, picture.plays))], 0
    for index, (page, stream) in enumerate(zip(picture.pages, streams, strict=True)):
        if index >= posters:
            milliseconds = round(page.duration or 0)
            delay = (milliseconds, 1000) if milliseconds < 65536 else (milliseconds // 1000, 1)
            chunks.append(Chunk(b"fcTL", struct.pack(">III8xHH2x", serial, width, height, *delay)))
            serial += 1
        for chunk in stream:
            chunks.append(Chunk(b"fdAT", serial.to_bytes(4) + chunk.data) if index else chunk)
            serial += bool(index)
    return chunks


def _chunks(data: bytes) -> Iterator[Chunk]:
    at, name = len(_SIGNATURE), b""
    while name != b"IEND" and at + 8 <= len(data):
        size, name = struct.unpack_from(">I4s", data, at)
        yield Chunk(name, data[at + 8 : at + 8 + size])
        at += 12 + size


def _new_chunks(page: Page) -> Iterator[Chunk]:
    if page.icc:
        yield Chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(page.icc))
    if page.dpi:
        yield Chunk(b"pHYs", struct.pack(">IIB", *(round(value / _INCH) for value in page.dpi), 1))
