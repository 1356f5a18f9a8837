"""Training pairs: cut from pairs of pictures, or from clean ones and damaged on the fly."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np
import PIL.Image
import torch
from torch import Tensor

from unweather import media
from unweather.data.library import Library
from unweather.data.pairing import Pair
from unweather.degradations import LUMA, Chain, Image, resize
from unweather.media import Pixels

_JPEG_GRID = 16
_OFF_GRID_SHARE = 0.2
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Task:
    """One kind of training pair. `training.recipe.TaskSettings` describes the fields."""

    pairs: Sequence[Pair]
    damage: Chain
    weight: float = 1.0
    grey: float = 0.0
    vivid: float = 0.0
    muted: float = 0.0
    zoom: tuple[float, float] = (1.0, 1.0)
    candidates: int = 1
    overlays: Sequence[Path] = ()


@dataclass
class PatchSource:
    """Pairs that depend only on the seed, the step and their place in the batch.

    So they are the same for a resumed run, and for any number of processes. The clean patch is
    `scale` times the size of the damaged one, and both have `channels` channels.
    """

    library: Library
    tasks: Sequence[Task]
    seed: int
    scale: int = 1
    channels: int = 3

    def __post_init__(self) -> None:
        self._task_edges = _edges([task.weight for task in self.tasks])
        self._picture_edges = [
            _edges([float(np.prod(self.library.size(pair.clean))) for pair in task.pairs])
            for task in self.tasks
        ]

    def batch(self, step: int, places: range, count: int, size: int) -> tuple[Tensor, Tensor]:
        """Those `places` of a batch of `count`, as damaged and clean (B, C, H, W) in [0, 1]."""
        damaged, clean = (
            np.empty((len(places), size * by, size * by, self.channels), np.float32)
            for by in (1, self.scale)
        )
        for row, place in enumerate(places):
            # Evenly spaced draws give every batch nearly the mix that the weights ask for.
            kind = bisect_left(self._task_edges, (place + step * _GOLDEN_RATIO % 1) / count)
            task, random = self.tasks[kind], np.random.default_rng([self.seed, step, place])
            pair = task.pairs[bisect_left(self._picture_edges[kind], random.random())]
            damaged[row], clean[row] = self._make(pair, task, size, random)
        return torch.from_numpy(damaged).permute(0, 3, 1, 2), torch.from_numpy(clean).permute(
            0, 3, 1, 2
        )

    def _make(self, pair: Pair, task: Task, size: int, random: np.random.Generator) -> list[Image]:
        # People crop their JPEGs, so the blocks do not always start at the corner.
        top, left = random.integers(_JPEG_GRID, size=2) * (random.random() < _OFF_GRID_SHARE)
        side = size + max(top, left)
        if pair.damaged is None:
            photo = self.library[pair.clean]
            damaged = clean = self._clean_patch(photo, task, side * self.scale, random)
        else:
            photo = self.library[pair.damaged]
            top, left, side = 0, 0, size
            damaged, clean = self._paired_patches(
                photo, self.library[pair.clean], task, side, random
            )
        if task.overlays:
            layer = self.library[task.overlays[int(random.integers(len(task.overlays)))]]
            layer = _flip(_crop(layer, len(damaged), random), random)[..., : damaged.shape[2]]
            damaged = (damaged + media.to_float(layer) * random.uniform(0.75, 1.2)).clip(0, 1)
        damaged = task.damage(damaged, random)
        if task.damage.clip:
            damaged = _as_stored(damaged, photo)
        return [
            patch[top * by : (top + size) * by, left * by : (left + size) * by]
            for patch, by in ((damaged, 1), (clean, self.scale))
        ]

    def _clean_patch(
        self, photo: Pixels, task: Task, side: int, random: np.random.Generator
    ) -> Image:
        span = max(1, round(side / np.exp(random.uniform(*np.log(task.zoom)))))
        patch = max((_crop(photo, span, random) for _ in range(task.candidates)), key=_detail)
        if span != side:
            patch = _enlarge(patch, side)
        patch = _flip(patch.swapaxes(0, 1) if random.random() < 0.5 else patch, random)
        clean: Image = media.to_float(np.ascontiguousarray(patch))
        grey = _grey(clean)
        if random.random() < task.grey or 1 in (self.channels, clean.shape[2]):
            clean = grey
        elif random.random() < task.vivid:
            clean = (clean - grey)[..., random.permutation(3)] * random.uniform(1, 8)
            clean += (grey - 0.5) * random.uniform(1, 2) + 0.5
        elif random.random() < task.muted:
            clean = (grey + (clean - grey) * random.uniform(0.3, 1)) * random.uniform(0.6, 1)
        elif patch.dtype.kind != "f":
            return clean
        return _as_stored(clean.clip(0, 1), photo)

    def _paired_patches(
        self, damaged: Pixels, clean: Pixels, task: Task, side: int, random: np.random.Generator
    ) -> list[Image]:
        height, width = damaged.shape[:2]
        damaged = _at_least(damaged, side)
        clean = _at_least(clean[: height * self.scale, : width * self.scale], side * self.scale)

        def cut() -> list[Pixels]:
            top, left = (random.integers(length - side + 1) for length in damaged.shape[:2])
            return [
                picture[top * by : (top + side) * by, left * by : (left + side) * by]
                for picture, by in ((damaged, 1), (clean, self.scale))
            ]

        patches = max((cut() for _ in range(task.candidates)), key=lambda both: _detail(both[1]))
        down, across, turn = 1 - 2 * random.integers(2, size=3)
        grey = random.random() < task.grey or self.channels == 1
        turned = (np.rot90(patch[::down, ::across], max(0, turn)) for patch in patches)
        return [
            _as_stored(_grey(media.to_float(p)), p) if grey else media.to_float(p) for p in turned
        ]


def _as_stored(values: Image, like: Pixels) -> Image:
    """Rounded to the depth of a file like that one."""
    return media.to_float(media.from_float(values, like.dtype))


def _grey(values: Image) -> Image:
    return values if values.shape[2] == 1 else (values @ LUMA)[..., None]


def _enlarge(patch: Pixels, side: int) -> Pixels:
    lanczos = PIL.Image.Resampling.LANCZOS
    if patch.dtype == np.uint8 and patch.shape[2] == 3:  # one pass, not one for each channel
        return np.asarray(PIL.Image.fromarray(patch).resize((side, side), lanczos))
    return resize(media.to_float(patch), side, side, lanczos)


def _at_least(picture: Pixels, side: int) -> Pixels:
    if min(picture.shape[:2]) >= side:
        return picture
    missing = [(0, max(0, side - length)) for length in picture.shape[:2]]
    return np.pad(picture, [*missing, (0, 0)], mode="symmetric")


def _crop(picture: Pixels, side: int, random: np.random.Generator) -> Pixels:
    picture = _at_least(picture, side)
    top, left = (random.integers(length - side + 1) for length in picture.shape[:2])
    return picture[top : top + side, left : left + side]


def _flip(patch: Pixels, random: np.random.Generator) -> Pixels:
    down, across = 1 - 2 * random.integers(2, size=2)
    return patch[::down, ::across]


def _detail(patch: Pixels) -> float:
    green = patch[..., patch.shape[2] // 2].astype(np.float32)
    return float(np.abs(green[1:, 1:] - green[:-1, :-1]).sum())


def _edges(weights: Sequence[float]) -> list[float]:
    """Where one choice gives way to the next, between 0 and 1."""
    *partial, total = accumulate(weights)
    return [edge / total for edge in partial]
