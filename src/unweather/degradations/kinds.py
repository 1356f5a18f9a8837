"""The table of damage: each kind's pure function, and how its parameters are drawn."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unweather.degradations._filters import Image
from unweather.degradations.compression import jpeg
from unweather.degradations.noise import camera_noise, gaussian_noise
from unweather.degradations.weather import rain

Range = tuple[float, float]


@dataclass(frozen=True)
class Parameter:
    """A number drawn from `usual`, unless a spec gives a value or a range within `limits`."""

    usual: Range
    limits: Range
    logarithmic: bool = False
    whole: bool = False

    def draw(self, random: np.random.Generator, span: Range) -> float:
        # Always one draw, so that fixing a parameter leaves the others as they were.
        share, low, high = random.random(), span[0], span[1] + self.whole
        if self.logarithmic and low > 0:
            value: float = low * (high / low) ** share
        else:
            value = low + (high - low) * share
        return min(math.floor(value), int(span[1])) if self.whole else value


@dataclass(frozen=True)
class Kind:
    function: Callable[..., Image]
    parameters: dict[str, Parameter]
    seeded: bool = True


KINDS = {
    "noise": Kind(gaussian_noise, {"sigma": Parameter((5, 50), (0, 255))}),
    "camera": Kind(
        camera_noise,
        {
            "sigma": Parameter((1.5, 12), (0, 255), logarithmic=True),
            "shot": Parameter((0.4, 1), (0, 1)),
            "grain": Parameter((0.35, 1.1), (0, 8), logarithmic=True),
            "chroma": Parameter((0.3, 1.5), (0, 8), logarithmic=True),
            "blotch": Parameter((0.8, 3.5), (0, 16), logarithmic=True),
            "quality": Parameter((80, 100), (1, 100), whole=True),
            "subsample": Parameter((0, 1), (0, 1), whole=True),
        },
    ),
    "jpeg": Kind(
        jpeg,
        {
            "quality": Parameter((8, 80), (1, 100), logarithmic=True, whole=True),
            "subsample": Parameter((1, 1), (0, 1), whole=True),
        },
        seeded=False,
    ),
    "rain": Kind(
        rain,
        {
            "amount": Parameter((0.05, 0.4), (0, 2), logarithmic=True),
            "angle": Parameter((-30, 30), (-90, 90)),
            "length": Parameter((12, 70), (2, 1000), logarithmic=True),
            "width": Parameter((1, 3.5), (0.5, 50), logarithmic=True),
            "opacity": Parameter((0.3, 0.9), (0, 1)),
        },
    ),
}
