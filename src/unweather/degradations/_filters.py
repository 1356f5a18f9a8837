"""Array helpers that the degradations share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.floating[Any]]
"""(H, W, C) in [0, 1], with one channel or three."""

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_BAND_PIXELS = 2**18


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


def convolve(image: Image, kernel: Image) -> Image:
    """With a square kernel of odd side, scaled to sum to 1. The borders are mirrored."""
    (height, width, _), reach = image.shape, len(kernel) // 2
    bands = max(1, height // max(_BAND_PIXELS // width, 16 * reach, 1))  # which stay in the cache
    band = -(-height // bands)
    shape = (fast_length(band + 2 * reach), fast_length(width + 2 * reach))
    response = np.fft.rfft2((kernel / kernel.sum()).astype(image.dtype), shape)
    result = np.empty_like(image)
    for channel in range(image.shape[2]):
        padded = np.pad(image[..., channel], reach, mode="symmetric")
        for top in range(0, height, band):
            given = padded[top : top + band + 2 * reach]
            plane = np.fft.irfft2(np.fft.rfft2(given, shape) * response, shape)
            kept = plane[2 * reach : len(given), 2 * reach : 2 * reach + width]
            result[top : top + band, :, channel] = kept.clip(0, 1)
    return result


def splat(plane: Image, y: Image, x: Image, amounts: Image) -> None:
    """Add amounts at places between the pixels, shared among the four nearest."""
    height, width = plane.shape
    inside = (y >= 0) & (y < height - 1) & (x >= 0) & (x < width - 1)
    (down, row), (across, column), amounts = np.modf(y[inside]), np.modf(x[inside]), amounts[inside]
    place = (row * width + column).astype(np.intp)
    for row_step, row_share in ((0, 1 - down), (width, down)):
        for column_step, share in ((0, 1 - across), (1, across)):
            shares = (amounts * row_share * share).astype(np.float32)
            np.add.at(plane.reshape(-1), place + row_step + column_step, shares)
