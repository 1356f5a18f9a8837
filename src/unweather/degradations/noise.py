"""Noise, as the benchmarks make it and as cameras do."""

import numpy as np

from unweather.degradations._filters import (
    LUMA,
    Image,
    fast_length,
    filter_plane,
    gaussian_response,
)
from unweather.degradations.compression import jpeg

_GAMMA = 2.2
_MID_GREY = np.array([0.5], np.float32)
_TOE = 0.02  # linear light below which a camera's tone curve stops steepening
_RGB_FROM_CHROMA = np.array([[0, -0.344, 1.772], [1.402, -0.714, 0]], np.float32) / 1.5


def gaussian_noise(image: Image, sigma: float, seed: int = 0, clip: bool = True) -> Image:
    """Add white noise whose deviation is `sigma` levels of 255."""
    noise = np.random.default_rng(seed).standard_normal(image.shape, np.float32)
    noisy = image + noise * np.float32(sigma / 255)
    return noisy.clip(0, 1) if clip else noisy


def camera_noise(
    image: Image,
    sigma: float,
    shot: float = 0.8,
    grain: float = 0.6,
    chroma: float = 0.7,
    blotch: float = 1.5,
    quality: int = 95,
    subsample: int = 1,
    seed: int = 0,
) -> Image:
    """Sensor noise as it looks after a camera's demosaicing, smoothing, tone curve and JPEG.

    Args:
        sigma: The deviation of the brightness noise at mid-grey, in levels of 255.
        shot: The share of its variance there that grows with the light; the rest is constant.
        grain: The radius in pixels over which brightness noise is correlated.
        chroma: Colour noise as a multiple of `sigma`.
        blotch: The radius in pixels over which colour noise is correlated.
    """
    random = np.random.default_rng(seed)
    height, width, channels = image.shape
    noise = _correlated_noise(random, height, width, grain)[..., None]
    brightness = image
    if channels == 3:
        colour = np.stack([_correlated_noise(random, height, width, blotch) for _ in "uv"], axis=2)
        noise = noise + colour @ (_RGB_FROM_CHROMA * np.float32(chroma))
        # Colour correction mixes the sensor's channels, and their noise with them.
        brightness = (image + (image @ LUMA)[..., None]) / 2
    level = _visible_noise(brightness.clip(0, 1), shot) / _visible_noise(_MID_GREY, shot)
    return jpeg(image + noise * level * np.float32(sigma / 255), quality, subsample)


def pushed_noise(
    image: Image, gain: float, sigma: float, quality: int = 95, seed: int = 0
) -> Image:
    """A picture that was stored `gain` times too dark, with a camera's noise, and then brightened.

    Its noise, its rounding to 8 bits and its JPEG damage all grow by that much.
    """
    random = np.random.default_rng(seed)
    shot, grain, chroma, blotch = random.uniform((0.3, 0.3, 0.6, 0.5), (1, 0.9, 2, 2.5)).tolist()
    stored = camera_noise(
        image / np.float32(gain), sigma, shot, grain, chroma, blotch, quality, quality < 95, seed
    )
    return (stored * np.float32(gain)).clip(0, 1)


def _visible_noise(brightness: Image, shot: float) -> Image:
    """The sensor's deviation, times the slope of the tone curve."""
    light = brightness**_GAMMA
    deviation = np.sqrt(shot * (light + _TOE / 4) / 0.5**_GAMMA + (1 - shot) / 4)
    visible: Image = deviation * (light + _TOE) ** (1 / _GAMMA - 1)
    return visible


def _correlated_noise(random: np.random.Generator, height: int, width: int, radius: float) -> Image:
    """Noise of unit variance, mostly at one scale, with some at a coarser and a finer one."""
    shape = (fast_length(max(height, 32)), fast_length(max(width, 32)))
    coarse, fine = random.uniform(0, 1.2) ** 2, random.uniform(0, 0.4) ** 2
    response = (
        gaussian_response(shape, radius)
        + np.float32(coarse) * gaussian_response(shape, 3 * radius)
        + np.float32(fine) * gaussian_response(shape, radius / 3)
    )
    noise = filter_plane(random.standard_normal(shape, np.float32), response)
    unit: Image = noise[:height, :width] / np.sqrt(np.mean(noise**2))
    return unit
