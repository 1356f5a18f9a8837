"""What a picture file holds, whatever its format."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[Any]
"""(H, W, C) of uint8, uint16 or float: the colour channels, then alpha and any others."""

MAX_PIXELS = 500_000_000


class Refused(Exception):
    """Why a file cannot be read or written. The caller adds the file's name."""


def check_size(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise Refused(
            f"too large: {pixels / 1e6:,.0f} megapixels, and the limit is {MAX_PIXELS // 10**6}; "
            "cut it into parts"
        )


@dataclass(frozen=True)
class Page:
    """One page or frame, with its pixels as stored: not turned upright, nor colour-managed.

    Attributes:
        cmyk: The first four channels are amounts of ink.
        spare: The channels after the colours are not alpha, but infrared or a selection.
        coded_colour: Its colours are far from sRGB, by tags that only its own format can hold.
        bits: The depth in the file, where the array's type has more. Values fill that type's range.
        orientation: EXIF's code, 1 to 8.
        exif: A TIFF structure, without the `Exif` prefix.
        duration: Milliseconds, in an animation.
        native: Whatever else the format that it came from needs to write it back unchanged.
    """

    pixels: Pixels
    cmyk: bool = False
    spare: bool = False
    coded_colour: bool = False
    bits: int | None = None
    orientation: int = 1
    exif: bytes | None = None
    icc: bytes | None = None
    xmp: bytes | None = None
    dpi: tuple[float, float] | None = None
    duration: float | None = None
    native: dict[str, Any] = field(default_factory=dict)

    @property
    def colours(self) -> int:
        return 4 if self.cmyk else 1 if self.pixels.shape[2] < 3 else 3

    @property
    def has_alpha(self) -> bool:
        return bool(self.pixels.shape[2] > self.colours) and not self.spare

    def with_pixels(self, pixels: Pixels) -> Page:
        return replace(self, pixels=pixels)

    def upright(self) -> Pixels:
        """A view of the pixels as they are displayed."""
        pixels = self.pixels.swapaxes(0, 1) if self.orientation > 4 else self.pixels
        down = -1 if self.orientation in (3, 4, 7, 8) else 1
        across = -1 if self.orientation in (2, 3, 6, 7) else 1
        return pixels[::down, ::across]

    def from_upright(self, pixels: Pixels) -> Page:
        """A page like this one, which is displayed as those pixels."""
        shape = pixels.swapaxes(0, 1).shape if self.orientation > 4 else pixels.shape
        page = self.with_pixels(np.empty(shape, pixels.dtype))
        page.upright()[...] = pixels
        return page


@dataclass(frozen=True)
class Picture:
    """`plays` is how often an animation runs; 0 is for ever."""

    format: str
    pages: list[Page]
    plays: int = 0


def full_scale(dtype: np.dtype[Any]) -> int:
    """The value that stands for white."""
    return 1 if dtype.kind == "f" else int(np.iinfo(dtype).max)


def to_float(pixels: Pixels) -> NDArray[np.float32]:
    return np.divide(pixels, np.float32(full_scale(pixels.dtype)), dtype=np.float32)


def from_float(values: NDArray[np.floating[Any]], dtype: np.dtype[Any]) -> Pixels:
    if dtype.kind == "f":
        return values.astype(dtype, copy=False)
    return np.asarray(values.clip(0, 1) * full_scale(dtype) + 0.5, dtype)


def rescale(pixels: Pixels, white: int, new_white: int) -> Pixels:
    """Whole numbers from 0 to `white`, as the nearest ones from 0 to `new_white`."""
    table = np.rint(np.arange(white + 1) * (new_white / white))
    return np.asarray(table, np.uint8 if new_white < 256 else np.uint16)[pixels]
