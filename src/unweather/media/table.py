"""The formats: how each is recognised, and what it can hold."""

import re
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol, cast

from unweather.media.picture import Picture


class Codec(Protocol):
    def decode(self, data: bytes) -> Picture: ...
    def encode(self, picture: Picture) -> bytes: ...


@dataclass(frozen=True)
class Format:
    """`holds` names what it can store. `mask` is alpha that is all or nothing, and `dpi` is a
    resolution outside EXIF."""

    name: str
    suffixes: tuple[str, ...]
    signature: bytes
    holds: str
    longest_side: int = 2**31 - 1

    @property
    def codec(self) -> Codec:
        return cast(Codec, import_module(f"unweather.media.formats.{self.name.lower()}"))

    def can_hold(self, feature: str) -> bool:
        return feature in self.holds.split()

    def matches(self, head: bytes) -> bool:
        return re.match(self.signature, head, re.DOTALL) is not None


_ALL = (
    Format(
        "JPEG",
        (".jpg", ".jpeg", ".jpe", ".jfif"),
        rb"\xff\xd8\xff",
        "cmyk exif icc grey-icc dpi",
        65500,
    ),
    Format(
        "PNG",
        (".png", ".apng"),
        rb"\x89PNG\r\n\x1a\n",
        "alpha animation 16-bit exif icc grey-icc dpi",
    ),
    Format(
        "TIFF",
        (".tif", ".tiff"),
        rb"II[*+]\0|MM\0[*+]",
        "alpha spare pages cmyk 16-bit float exif icc grey-icc dpi",
    ),
    Format("WEBP", (".webp",), rb"RIFF....WEBP", "alpha animation exif icc", 16383),
    Format("GIF", (".gif",), rb"GIF8[79]a", "mask animation", 65535),
    Format(
        "AVIF",
        (".avif",),
        rb"....ftyp(....){0,6}avi[fs]",
        "alpha animation 16-bit exif icc grey-icc",
    ),
    Format(
        "HEIC",
        (".heic", ".heif", ".hif"),
        rb"....ftyp(hei.|mif1)",
        "alpha pages 16-bit exif icc grey-icc",
    ),
    Format("BMP", (".bmp",), rb"BM.{12}[\x0c(48@l|]\0\0\0", "alpha icc"),
    Format("PNM", (".ppm", ".pgm", ".pnm"), rb"P[2356]\s", "16-bit"),
)
FORMATS = {format.name: format for format in _ALL}
BY_SUFFIX = {suffix: format for format in _ALL for suffix in format.suffixes}
