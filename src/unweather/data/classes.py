"""Labelled pictures: one folder for each class."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
import torch
from torch import Tensor

from unweather import media
from unweather.data.library import Library
from unweather.data.pairing import find_clean
from unweather.degradations import resize
from unweather.errors import UsageError, some_of
from unweather.media import Pixels

_MEAN, _DEVIATION = np.array(
    [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32
)  # ImageNet's


class Example(NamedTuple):
    name: str
    path: Path
    label: int


def find_classes(folder: Path, labels: Sequence[str] = ()) -> tuple[list[Example], tuple[str, ...]]:
    """The examples, and the names of the classes: `labels`, or else the folders in sorted order."""
    pictures = find_clean(folder)
    if loose := [picture.name for picture in pictures if "/" not in picture.name]:
        raise UsageError(f"{folder}: {some_of(loose)} must go in the folder of a class")
    names = [picture.name.partition("/")[0] for picture in pictures]
    index = {name: place for place, name in enumerate(labels or sorted(set(names)))}
    if unknown := sorted(set(names) - index.keys()):
        raise UsageError(f"{folder}: the network has no class {some_of(unknown)}")
    examples = [
        Example(p.name, p.clean, index[name]) for p, name in zip(pictures, names, strict=True)
    ]
    return examples, tuple(index)


def view(pixels: Pixels, size: int, share: float, down: float = 0.5, across: float = 0.5) -> Tensor:
    """A square that spans `share` of the shorter side, as standardised (3, size, size)."""
    side = max(1, round(share * min(pixels.shape[:2])))
    top, left = round(down * (pixels.shape[0] - side)), round(across * (pixels.shape[1] - side))
    square = media.to_float(pixels[top : top + side, left : left + side])
    small = resize(square, size, size, PIL.Image.Resampling.BILINEAR)
    return torch.from_numpy((small - _MEAN) / _DEVIATION).permute(2, 0, 1)


@dataclass(frozen=True)
class ClassSource:
    """Examples that depend only on the seed, the step and their place in the batch."""

    library: Library
    examples: Sequence[Example]
    seed: int
    smallest_crop: float
    mirror: bool

    def batch(self, step: int, places: range, count: int, size: int) -> tuple[Tensor, Tensor]:
        images, labels = [], []
        for place in places:
            random = np.random.default_rng([self.seed, step, place])
            example = self.examples[int(random.integers(len(self.examples)))]
            share = random.uniform(self.smallest_crop, 1)
            image = view(self.library[example.path], size, share, *random.random(2))
            images.append(image.flip(2) if self.mirror and random.random() < 0.5 else image)
            labels.append(example.label)
        return torch.stack(images), torch.tensor(labels)
