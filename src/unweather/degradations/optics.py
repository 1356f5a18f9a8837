"""Damage done by the lens, the shutter and the size of the picture."""

import numpy as np
import PIL.Image

from unweather.degradations._filters import Image, convolve, splat
from unweather.errors import UsageError

_GAMMA = 2.2


def gaussian_blur(image: Image, sigma: float) -> Image:
    """`sigma` is in pixels."""
    reach = int(np.ceil(3 * sigma))
    taps = np.exp(-(np.arange(-reach, reach + 1) ** 2) / (2 * max(sigma, 1e-3) ** 2))
    return convolve(image, np.outer(taps, taps))


def sharpen(image: Image, amount: float, radius: float = 1.0) -> Image:
    """An unsharp mask, as cameras and web sites apply."""
    return (image + np.float32(amount) * (image - gaussian_blur(image, radius))).clip(0, 1)


def defocus(image: Image, radius: float) -> Image:
    """Spread each point over a disc, in linear light, so that highlights bloom as a lens's do."""
    steps = np.arange(-np.ceil(radius), np.ceil(radius) + 1)
    return _in_linear_light(image, (radius + 0.5 - np.hypot(steps, steps[:, None])).clip(0, 1))


def motion_blur(
    image: Image, length: float, angle: float = 0.0, shake: float = 0.0, seed: int = 0
) -> Image:
    """Smear along a path, in linear light. The path is centred, so the picture does not shift.

    Args:
        length: Of the path, in pixels.
        angle: Degrees anticlockwise from the horizontal.
        shake: How far the path wanders from a straight line, from 0 to 1.
    """
    return _in_linear_light(image, motion_kernel(length, angle, shake, np.random.default_rng(seed)))


def motion_kernel(length: float, angle: float, shake: float, random: np.random.Generator) -> Image:
    count = int(4 * length) + 2
    turns = random.standard_normal(count).cumsum() * (3 * shake / np.sqrt(count))
    path = (np.exp(1j * (turns - turns.mean() - np.radians(angle))) * length / count).cumsum()
    path -= path.mean()
    reach = int(np.abs(path).max()) + 2
    kernel = np.zeros((2 * reach + 1, 2 * reach + 1), np.float32)
    splat(kernel, path.imag + reach, path.real + reach, np.ones(count))
    return kernel


def low_light(image: Image, stops: float, photons: float = 3000.0, seed: int = 0) -> Image:
    """Underexpose by `stops`, with the noise of a sensor that counts `photons` at white."""
    light = image.clip(0) ** _GAMMA * np.float32(2**-stops)
    noise = np.random.default_rng(seed).standard_normal(image.shape, np.float32)
    light += noise * np.sqrt(light * np.float32(photons) + 1) / np.float32(photons)
    return np.asarray(light.clip(0, 1) ** (1 / _GAMMA))


def downscale(image: Image, factor: int) -> Image:
    """Crop to a multiple of `factor`, and shrink by it with an antialiased bicubic filter."""
    height, width = (side // factor for side in image.shape[:2])
    if not height or not width:
        raise UsageError(f"a picture needs {factor} pixels a side to be shrunk by {factor}")
    cropped = image[: height * factor, : width * factor]
    return resize(cropped, height, width, PIL.Image.Resampling.BICUBIC)


def resize(image: Image, height: int, width: int, filter: PIL.Image.Resampling) -> Image:
    planes = (
        PIL.Image.fromarray(np.asarray(plane, np.float32)) for plane in image.transpose(2, 0, 1)
    )
    return np.dstack([np.asarray(plane.resize((width, height), filter)) for plane in planes]).clip(
        0, 1
    )


def _in_linear_light(image: Image, kernel: Image) -> Image:
    # In float32, the transform's rounding would show in the shadows once the curve lifts it.
    light = convolve(image.clip(0).astype(np.float64) ** _GAMMA, kernel)
    return np.asarray(light ** (1 / _GAMMA), np.float32)
