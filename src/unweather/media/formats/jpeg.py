"""JPEG. The pixels are coded anew, and the segments around them are carried over byte for byte."""

import re
import struct
from typing import NamedTuple

from unweather.media import metadata
from unweather.media.formats import _mpf, _vips
from unweather.media.picture import Page, Picture, Refused

QUALITY = 98

_APP0, _APP1, _APP2, _APP11, _APP13, _APP14, _APP15 = 0xE0, 0xE1, 0xE2, 0xEB, 0xED, 0xEE, 0xEF
_END, _SCAN, _COMMENT = 0xD9, 0xDA, 0xFE
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_JFIF, _PHOTOSHOP, _ICC = b"JFIF\0", b"Photoshop 3.0\0", b"ICC_PROFILE\0"
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_SEGMENT_LIMIT = 65533


class Segment(NamedTuple):
    marker: int
    data: bytes

    def packed(self) -> bytes:
        if len(self.data) > _SEGMENT_LIMIT:
            raise Refused("JPEG cannot hold this much metadata; write .png or .tif instead")
        return struct.pack(">BBH", 0xFF, self.marker, len(self.data) + 2) + self.data


def decode(data: bytes) -> Picture:
    found, end = _segments(data)
    coded = _tidied(data, found, end)
    image = _vips.load("jpeg", coded, fail_on="warning", unlimited=True)
    try:
        pixels = _vips.pixels_of(image)
    except _vips.Error as error:
        # Most warnings are about harmless quirks. This one means that part of the picture is lost.
        if "premature end" in str(error).lower():
            raise
        pixels = _vips.pixels_of(_vips.load("jpeg", coded, unlimited=True))

    trailer, segments = data[end:], []
    for start, segment in found:
        if segment.marker == _APP2 and segment.data.startswith(_mpf.PREFIX):
            index, trailer = _mpf.without_previews(segment.data, start, data, end)
            segments += [Segment(_APP2, index)] if index else []
        elif _is_kept(segment):
            segments.append(_without_thumbnail(segment))
    exif, jfif = _find(segments, _APP1, metadata.EXIF_PREFIX), _find(segments, _APP0, _JFIF)
    tags = metadata.exif_tags(exif)
    page = Page(
        pixels,
        cmyk=image.bands == 4,
        orientation=metadata.orientation_of(tags),
        exif=exif,
        icc=_vips.field(image, "icc-profile-data"),
        xmp=_find(segments, _APP1, _XMP),
        dpi=metadata.dpi_of(tags) or _jfif_dpi(jfif),
        native={
            "segments": segments,
            "trailer": trailer,
            "progressive": bool(_vips.field(image, "jpeg-multiscan")),
        },
    )
    return Picture("JPEG", [page])


def encode(picture: Picture) -> bytes:
    (page,) = picture.pages
    coded: bytes = _vips.image_of(page).jpegsave_buffer(
        Q=QUALITY,
        subsample_mode="off",
        optimize_coding=True,
        interlace=page.native.get("progressive", False),
        keep="none",
    )
    start = 2
    if coded[3] == _APP0:  # the encoder's own, with a made-up resolution
        start += 2 + int.from_bytes(coded[4:6])
    segments = page.native["segments"] if page.native else _new_segments(page)
    size = 2 + sum(4 + len(segment.data) for segment in segments) + len(coded) - start
    head = coded[:2]
    for marker, data in segments:
        if marker == _APP2 and data.startswith(_mpf.PREFIX):
            data = _mpf.relocated(data, len(head) + 4, size)
        head += Segment(marker, data).packed()
    return b"".join((head, memoryview(coded)[start:], page.native.get("trailer", b"")))


def _segments(data: bytes) -> tuple[list[tuple[int, Segment]], int]:
    """Each segment with where its data starts, and where the picture ends."""
    found: list[tuple[int, Segment]] = []
    at = 2
    while match := _MARKER.search(data, at):
        marker, at = match[0][1], match.end()
        if marker == _END:
            return found, at
        end = at + int.from_bytes(data[at : at + 2])
        found.append((at + 2, Segment(marker, data[at + 2 : end])))
        at = end
    return found, len(data)


def _tidied(data: bytes, found: list[tuple[int, Segment]], end: int) -> bytes:
    """Without stray bytes in the header, whose warning would hide a later one."""
    markers = [segment.marker for _, segment in found]
    # The decoder takes the zeros that an interrupted copy leaves for pixels.
    if _SCAN not in markers or not data.endswith(b"\xff\xd9", 0, end):
        raise EOFError("its end is missing")
    first_scan = markers.index(_SCAN)
    header = (segment.packed() for _, segment in found[:first_scan])
    return b"".join((data[:2], *header, memoryview(data)[found[first_scan][0] - 4 : end]))


def _is_kept(segment: Segment) -> bool:
    # APP11 signs the old pixels (C2PA), APP14 says how they were coded, and JFXX is a thumbnail.
    stale = segment.marker in (_APP11, _APP14) or segment.data.startswith(b"JFXX\0")
    return not stale and (_APP0 <= segment.marker <= _APP15 or segment.marker == _COMMENT)


def _without_thumbnail(segment: Segment) -> Segment:
    for marker, prefix, clean in (
        (_APP0, _JFIF, lambda jfif: jfif[:7] + bytes(2)),
        (_APP1, metadata.EXIF_PREFIX, metadata.clean_exif),
        (_APP1, _XMP, metadata.clean_xmp),
        (_APP13, _PHOTOSHOP, metadata.clean_photoshop),
    ):
        if content := _find([segment], marker, prefix):
            return Segment(marker, prefix + (clean(content) or b""))
    return segment


def _find(segments: list[Segment], marker: int, prefix: bytes) -> bytes | None:
    matches = (data for kind, data in segments if kind == marker and data.startswith(prefix))
    return next(matches, prefix).removeprefix(prefix) or None


def _jfif_dpi(jfif: bytes | None) -> tuple[float, float] | None:
    unit, across, down = struct.unpack_from(">2xBHH", (jfif or b"").ljust(7, b"\0"))
    per_inch = {1: 1, 2: 2.54}.get(unit)
    return (across * per_inch, down * per_inch) if per_inch and across and down else None


def _new_segments(page: Page) -> list[Segment]:
    segments = []
    if not page.cmyk:
        across, down = (min(65535, round(value)) for value in page.dpi or (1, 1))
        density = struct.pack(">BBBHH2x", 1, 1, bool(page.dpi), across, down)
        segments.append(Segment(_APP0, _JFIF + density))
    for prefix, content in ((metadata.EXIF_PREFIX, page.exif), (_XMP, page.xmp)):
        if content:
            segments.append(Segment(_APP1, prefix + content))
    icc, room = page.icc or b"", _SEGMENT_LIMIT - len(_ICC) - 2
    parts = [icc[at : at + room] for at in range(0, len(icc), room)]
    for index, part in enumerate(parts, 1):
        segments.append(Segment(_APP2, _ICC + bytes([index, len(parts)]) + part))
    return segments
