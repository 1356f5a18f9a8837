"""Reading metadata, and cutting out the thumbnails that would go on showing the damage."""

import re
import struct
from contextlib import suppress
from fractions import Fraction

from unweather.media import directories
from unweather.media.directories import RATIONAL, SHORT, Directory, Tag, number

EXIF_PREFIX = b"Exif\0\0"
ORIENTATION = 274
X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT = 282, 283, 296
_THUMBNAIL_SPANS = ((513, 514), (273, 279))  # offsets and lengths: as a JPEG, or as strips
_ORIENTATION_VALUES = (
    rb"(\x12\x01\x03\0\x01\0\0\0|\x01\x12\0\x03\0\0\0\x01\0)([\x02-\x08])",
    rb"(tiff:Orientation(?:=.|>))([2-8])",
)
_PHOTOSHOP_THUMBNAILS = (0x0409, 0x040C)


def exif_tags(exif: bytes | None) -> Directory:
    """The first directory. EXIF that cannot be parsed has no tags, and is carried as it is."""
    with suppress(struct.error):
        for directory in directories.read(exif or b""):
            return directory.tags
    return {}


def orientation_of(tags: Directory) -> int:
    code = number(tags, ORIENTATION, 1)
    return code if 1 <= code <= 8 else 1


def dpi_of(tags: Directory) -> tuple[float, float] | None:
    per_inch = {2: 1, 3: 2.54}.get(number(tags, RESOLUTION_UNIT, 2))
    ratios = [tags[code].numbers() for code in (X_RESOLUTION, Y_RESOLUTION) if code in tags]
    if not per_inch or [len(ratio) for ratio in ratios] != [2, 2] or 0 in ratios[0] + ratios[1]:
        return None
    return per_inch * ratios[0][0] / ratios[0][1], per_inch * ratios[1][0] / ratios[1][1]


def clean_exif(exif: bytes | None) -> bytes | None:
    """EXIF without its prefix or thumbnail. Nothing moves, because makers' notes hold offsets."""
    if not exif:
        return None
    exif = exif.removeprefix(EXIF_PREFIX)
    edited = bytearray(exif)
    with suppress(struct.error, StopIteration):
        chain = directories.read(exif)
        link_at = next(chain).link_at
        edited[link_at : link_at + 4] = bytes(4)
        thumbnail = next(chain).tags
        for offsets, lengths in _THUMBNAIL_SPANS:
            if offsets in thumbnail and lengths in thumbnail:
                spans = zip(
                    thumbnail[offsets].numbers(), thumbnail[lengths].numbers(), strict=False
                )
                for start, length in spans:
                    if start > link_at:
                        last = start + length >= len(edited)
                        edited[start : start + length] = b"" if last else bytes(length)
    return bytes(edited)


def marked_upright(block: bytes | None) -> bytes | None:
    """EXIF or XMP for pixels that the decoder has already turned."""
    for pattern in _ORIENTATION_VALUES:
        block = block and re.sub(
            pattern, lambda at: at[1] + (b"1" if at[2] > b"0" else b"\1"), block, count=1
        )
    return block


def far_from_srgb(primaries: int, transfer: int) -> bool:
    """By the codes of ITU-T H.273: a wide gamut, or a linear or HDR curve."""
    return primaries not in (1, 2, 5, 6) or transfer in (8, 16, 18)


def resolution_tags(dpi: tuple[float, float]) -> Directory:
    across, down = (Fraction(value).limit_denominator(1000).as_integer_ratio() for value in dpi)
    return {
        X_RESOLUTION: Tag.of(RATIONAL, *across),
        Y_RESOLUTION: Tag.of(RATIONAL, *down),
        RESOLUTION_UNIT: Tag.of(SHORT, 2),
    }


def clean_xmp(xmp: bytes | None) -> bytes | None:
    return re.sub(rb"(?s)<(x[am]p):Thumbnails\b.*?</\1:Thumbnails>", b"", xmp) if xmp else None


def clean_photoshop(resources: bytes) -> bytes:
    """Photoshop's image resources, which hold IPTC captions and paths, without the thumbnail."""
    kept, at = [], 0
    with suppress(struct.error):
        while resources.startswith(b"8BIM", at):
            code, name_length = struct.unpack_from(">HB", resources, at + 4)
            size_at = at + 6 + (name_length + 2) // 2 * 2
            (size,) = struct.unpack_from(">I", resources, size_at)
            end = size_at + 4 + size + size % 2
            if code not in _PHOTOSHOP_THUMBNAILS:
                kept.append(resources[at:end])
            at = end
    return b"".join(kept) + resources[at:]
