"""Array helpers that the degradations share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.floating[Any]]
"""(H, W, C) in [0, 1], with one channel or three."""

LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def to_bytes(image: Image) -> NDArray[np.uint8]:
    return np.asarray(image.clip(0, 1) * 255 + 0.5, np.uint8)


def gaussian_response(shape: tuple[int, ...], radius: float) -> Image:
    """The gain of a Gaussian blur at each frequency of a plane's `rfft2`."""
    down, across = (
        np.exp(-2 * (np.pi * radius * frequencies) ** 2).astype(np.float32)
        for frequencies in (np.fft.fftfreq(shape[0]), np.fft.rfftfreq(shape[1]))
    )
    return np.outer(down, across)


def filter_plane(plane: Image, response: Image) -> Image:
    """Filter (H, W), wrapping around at the edges."""
    return np.fft.irfft2(np.fft.rfft2(plane) * response, plane.shape).astype(np.float32, copy=False)


def fast_length(length: int) -> int:
    """A length at least this long that has no large prime factor, for the FFT's sake."""
    step = 1 << max(0, length.bit_length() - 4)
    return length + -length % step
