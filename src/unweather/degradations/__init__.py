"""Synthetic damage. A `Chain` draws parameters from a seed; pure functions apply them."""

from unweather.degradations.chain import Chain, Step, apply, generator_for
from unweather.degradations.compression import jpeg
from unweather.degradations.kinds import KINDS
from unweather.degradations.noise import camera_noise, gaussian_noise
from unweather.degradations.weather import rain

__all__ = [
    "KINDS",
    "Chain",
    "Step",
    "apply",
    "camera_noise",
    "gaussian_noise",
    "generator_for",
    "jpeg",
    "rain",
]
