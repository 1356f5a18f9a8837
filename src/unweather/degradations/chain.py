"""Specs such as `rain+noise:sigma=5..20+jpeg:quality=40`: parsing, drawing and applying them."""

import hashlib
import math
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from unweather.degradations._filters import Image
from unweather.degradations.kinds import KINDS, Parameter, Range
from unweather.errors import UsageError, unknown_name

_CHANCE = Parameter((1, 1), (0, 1))
_JOIN = re.compile(r"(?<!\d[eE])\+")  # and not the sign in 1e+3


class Step(NamedTuple):
    """One kind of damage with every parameter settled, its seed included."""

    kind: str
    parameters: dict[str, float]


class Chain:
    """Kinds of damage joined by `+`, each with optional `:name=value,name=low..high`.

    Any kind also takes `chance`, the share of draws in which it occurs. Without `clip`, Gaussian
    noise may go beyond black and white, as in many papers.

    >>> Chain("noise:sigma=25+jpeg:quality=40").sample(np.random.default_rng(0))[1]
    Step(kind='jpeg', parameters={'quality': 40, 'subsample': 1})
    """

    def __init__(self, spec: str, clip: bool = True) -> None:
        self.spec, self.clip = spec, clip
        try:
            self._links = [] if spec.strip() == "none" else list(map(_parse, _JOIN.split(spec)))
        except UsageError as error:
            raise UsageError(f"damage {spec!r}: {error}") from None

    @property
    def scale(self) -> int:
        """How many times smaller the result is."""
        usual = KINDS["downscale"].parameters["factor"].usual
        shrinks = (spans for name, spans in self._links if name == "downscale")
        return math.prod(int(spans.get("factor", usual)[0]) for spans in shrinks)

    def sample(self, random: np.random.Generator) -> list[Step]:
        steps = []
        for name, spans in self._links:
            if "chance" in spans and random.random() >= _CHANCE.draw(random, spans["chance"]):
                continue
            kind = KINDS[name]
            parameters = {
                key: parameter.draw(random, spans.get(key, parameter.usual))
                for key, parameter in kind.parameters.items()
            }
            if kind.seeded:
                parameters["seed"] = int(random.integers(2**63))
            if name == "noise" and not self.clip:
                parameters["clip"] = False
            steps.append(Step(name, parameters))
        return steps

    def __call__(self, image: Image, random: np.random.Generator) -> Image:
        return apply(image, self.sample(random))


def apply(image: Image, steps: Iterable[Step]) -> Image:
    """Damage float (H, W, 1 or 3) in [0, 1]. The same steps always give the same result."""
    if image.ndim != 3 or image.shape[2] not in (1, 3) or image.dtype.kind != "f":
        raise UsageError(f"damage needs float (H, W, 1 or 3), not {image.dtype} {image.shape}")
    for kind, parameters in steps:
        image = KINDS[kind].function(image, **parameters)
    return image


def generator_for(name: str, seed: int = 0) -> np.random.Generator:
    """A generator that depends on a picture's name and the seed alone, on any machine."""
    digest = hashlib.sha256(f"{seed}:".encode() + os.fsencode(name)).digest()
    return np.random.default_rng(int.from_bytes(digest, "big"))


def _parse(link: str) -> tuple[str, dict[str, Range]]:
    name, _, settings = (part.strip() for part in link.lower().partition(":"))
    if name not in KINDS:
        raise unknown_name("kind", name, KINDS)
    # All results must have one size.
    parameters = KINDS[name].parameters | ({} if name == "downscale" else {"chance": _CHANCE})
    spans: dict[str, Range] = {}
    for setting in filter(str.strip, settings.split(",")):
        key, _, text = (part.strip() for part in setting.partition("="))
        if key not in parameters:
            raise unknown_name(f"{name} parameter", key, parameters)
        if key in spans:
            raise UsageError(f"{key} is given twice")
        first, dots, last = text.partition("..")
        try:
            low, high = float(first), float(last if dots else first)
        except ValueError:
            raise UsageError(f"{key} needs a number or a range such as 5..50") from None
        least, most = parameters[key].limits
        if not least <= low <= high <= most:
            raise UsageError(f"{key} must lie from {least} to {most}, the lower number first")
        if parameters[key].whole and (low % 1 or high % 1):
            raise UsageError(f"{key} must be a whole number")
        if key == "factor" and low != high:
            raise UsageError("factor must be one number, so that all results have one size")
        spans[key] = (low, high)
    return name, spans
