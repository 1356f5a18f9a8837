"""Training pairs, cut from clean photos and damaged on the fly."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray
from torch import Tensor

from unweather.degradations import Chain
from unweather.degradations._filters import LUMA, Image, to_bytes

Photo = NDArray[np.uint8]
"""(H, W, 3)."""

_JPEG_GRID = 16
_OFF_GRID_SHARE = 0.2
_TONED_SHARE = 0.5
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Task:
    """One kind of training pair. `recipe.TaskSettings` describes the fields."""

    damage: Chain
    weight: float = 1.0
    grey: float = 0.0
    vivid: float = 0.0
    zoom: tuple[float, float] = (1.0, 1.0)
    candidates: int = 1
    overlays: Sequence[Photo] = ()


class PairSource:
    """Pairs that depend only on the seed and their index, so a resumed run sees the same ones."""

    def __init__(self, photos: Sequence[Photo], tasks: Sequence[Task], seed: int) -> None:
        self.photos, self.tasks, self.seed = photos, tasks, seed
        self._photo_edges = _edges([photo.shape[0] * photo.shape[1] for photo in photos])
        self._task_edges = _edges([task.weight for task in tasks])

    def batch(self, step: int, count: int, size: int) -> tuple[Tensor, Tensor]:
        """Damaged and clean (count, 3, size, size), in [0, 1]."""
        pairs = []
        for index in range(count):
            # Evenly spaced draws give every batch nearly the mix that the weights ask for.
            task = bisect_left(self._task_edges, (index + step * _GOLDEN_RATIO % 1) / count)
            random = np.random.default_rng([self.seed, step, index])
            photo = self.photos[bisect_left(self._photo_edges, random.random())]
            pairs.append(make_pair(photo, self.tasks[task], size, random))
        damaged, clean = (
            torch.from_numpy(np.stack(side)).permute(0, 3, 1, 2) / 255
            for side in zip(*pairs, strict=True)
        )
        return damaged, clean


def make_pair(
    photo: Photo, task: Task, size: int, random: np.random.Generator
) -> tuple[Photo, Photo]:
    """A damaged and a clean (size, size, 3), both in 8 bits as a file would hold them."""
    # People crop their JPEGs, so the blocks do not always start at the corner.
    top, left = random.integers(_JPEG_GRID, size=2) * (random.random() < _OFF_GRID_SHARE)
    side = size + max(top, left)
    clean = _clean_patch(photo, task, side, random)
    damaged = clean
    if task.overlays:
        overlay = _crop(task.overlays[int(random.integers(len(task.overlays)))], side, random)
        overlay = _flip(overlay, random)[..., : clean.shape[2]]
        damaged = (clean + overlay * np.float32(random.uniform(0.75, 1.2) / 255)).clip(0, 1)
    damaged = task.damage(damaged, random)
    window = np.s_[top : top + size, left : left + size]
    repeats = 3 // clean.shape[2]
    return to_bytes(damaged[window]).repeat(repeats, 2), to_bytes(clean[window]).repeat(repeats, 2)


def _clean_patch(photo: Photo, task: Task, side: int, random: np.random.Generator) -> Image:
    span = max(1, round(side / np.exp(random.uniform(*np.log(task.zoom)))))
    patch = max((_crop(photo, span, random) for _ in range(task.candidates)), key=_detail)
    if span != side:
        resized = PIL.Image.fromarray(patch).resize((side, side), PIL.Image.Resampling.LANCZOS)
        patch = np.asarray(resized)
    patch = _flip(patch.swapaxes(0, 1) if random.random() < 0.5 else patch, random)
    clean = np.ascontiguousarray(patch) / np.float32(255)
    grey = (clean @ LUMA)[..., None]
    if random.random() < task.grey:
        clean = grey
    elif random.random() < task.vivid:
        clean = (clean - grey)[..., random.permutation(3)] * random.uniform(1, 8)
        clean += (grey - 0.5) * random.uniform(1, 2) + 0.5
    elif random.random() < _TONED_SHARE:
        # Published photos are more vivid than those that people bring.
        clean = (grey + (clean - grey) * random.uniform(0.3, 1)) * random.uniform(0.6, 1)
    return to_bytes(clean) / np.float32(255)


def _crop(photo: Photo, side: int, random: np.random.Generator) -> Photo:
    missing = [(0, max(0, side - length)) for length in photo.shape[:2]]
    if min(photo.shape[:2]) < side:
        photo = np.pad(photo, [*missing, (0, 0)], mode="symmetric")
    top, left = (random.integers(length - side + 1) for length in photo.shape[:2])
    return photo[top : top + side, left : left + side]


def _flip(patch: Photo, random: np.random.Generator) -> Photo:
    down, across = 1 - 2 * random.integers(2, size=2)
    return patch[::down, ::across]


def _detail(patch: Photo) -> float:
    green = patch[..., 1].astype(np.int16)
    return float(np.abs(green[1:, 1:] - green[:-1, :-1]).sum())


def _edges(weights: Sequence[float]) -> NDArray[np.float64]:
    """Where one choice gives way to the next, between 0 and 1."""
    return np.cumsum(weights, dtype=np.float64)[:-1] / sum(weights)
