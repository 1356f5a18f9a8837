"""Training pairs: cut from pairs of pictures, or from clean ones and damaged on the fly."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import PIL.Image
import torch
from torch import Tensor

from unweather import media
from unweather.data import cutting, drawings
from unweather.data.cutting import Random
from unweather.data.library import Library
from unweather.data.pairing import Pair
from unweather.data.tasks import Task
from unweather.degradations import KINDS, Image, Step, apply, resize
from unweather.fixes import FIXES

_JPEG_GRID = 16
_OFF_GRID_SHARE = 0.2
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_FILTERS = (
    PIL.Image.Resampling.BILINEAR,
    PIL.Image.Resampling.BICUBIC,
    PIL.Image.Resampling.LANCZOS,
)
# How often each fix is asked for: when its damage is absent, and when it is present. Noise and JPEG
# damage are nearly always asked for in use, and the rest only where the global branch finds them.
_ASKED = {
    "noise": (0.96, 0.98),
    "jpeg": (0.96, 0.96),
    "blur": (0.04, 0.94),
    "rain": (0.08, 0.97),
    "snow": (0.05, 0.94),
    "haze": (0.3, 1.0),
    "dark": (0.1, 1.0),
}


class Patches(NamedTuple):
    """Pictures (B, C, H, W) in [0, 1], and labels (B, fixes) of 0 or 1.

    `clean` still has the damage that is `present` but was not `asked` for.
    """

    damaged: Tensor
    clean: Tensor
    asked: Tensor
    present: Tensor


@dataclass
class PatchSource:
    """Pairs that depend only on the seed, the step and their place in the batch.

    So they are the same for a resumed run, and for any number of processes. The clean patch is
    `scale` times the size of the damaged one, and both have `channels` channels.

    Attributes:
        fixes: Those that the network is told to make or leave. With none, it always makes all.
        whole: Whole scenes, shrunk, in place of patches.
    """

    library: Library
    tasks: Sequence[Task]
    seed: int
    scale: int = 1
    channels: int = 3
    fixes: Sequence[str] = ()
    whole: bool = False

    def __post_init__(self) -> None:
        self._task_edges = _edges([task.weight for task in self.tasks])
        self._picture_edges = [
            _edges([self._share(pair) for pair in task.pairs]) for task in self.tasks
        ]

    def batch(self, step: int, places: range, count: int, size: int) -> Patches:
        """Those `places` of a batch of `count`."""
        damaged, clean = (
            np.empty((len(places), size * by, size * by, self.channels), np.float32)
            for by in (1, self.scale)
        )
        labels = np.empty((2, len(places), len(self.fixes)), np.float32)
        for row, place in enumerate(places):
            # Evenly spaced draws give every batch nearly the mix that the weights ask for.
            kind = bisect_left(self._task_edges, (place + step * _GOLDEN_RATIO % 1) / count)
            task, random = self.tasks[kind], np.random.default_rng([self.seed, step, place])
            pair = task.pairs[bisect_left(self._picture_edges[kind], random.random())]
            (damaged[row], clean[row]), labels[:, row] = self._make(pair, task, size, random)
        pictures = (torch.from_numpy(side).permute(0, 3, 1, 2) for side in (damaged, clean))
        return Patches(*pictures, *map(torch.tensor, labels))

    def _share(self, pair: Pair) -> float:
        return 1.0 if self.whole else float(np.prod(self.library.size(pair.clean)))

    def _make(
        self, pair: Pair, task: Task, size: int, random: Random
    ) -> tuple[list[Image], list[list[bool]]]:
        # People crop their JPEGs, so the blocks do not always start at the corner.
        corner = random.integers(_JPEG_GRID, size=2) * (random.random() < _OFF_GRID_SHARE)
        top, left = corner * (pair.damaged is None and not self.whole)
        side = cut = size + max(top, left)
        if task.resize != (1, 1):
            cut = max(1, round(side / cutting.draw_factor(task.resize, random)))
        given, clean = self._cut(pair, task, cut, random)

        first, then = task.damage.sample(random), task.afterwards.sample(random)
        present = {*task.shows, *(KINDS[step.kind].fix for step in (*first, *then))}
        asked = [name for name in self.fixes if random.random() < _ASKED[name][name in present]]
        if pair.damaged is None and not task.overlays:  # no truth shows them mended
            asked = [name for name in asked if name not in task.shows]
        fixed, filter = asked if self.fixes else FIXES, _FILTERS[random.integers(len(_FILTERS))]
        framed = task.framed and random.random() < task.framed
        frame = drawings.frame(side, random) if framed else None

        def spoil(image: Image, by: int, but: Collection[str]) -> Image:
            image = apply(image, _without(first, but))
            if cut != side:
                image = resize(image, side * by, side * by, filter)
            if frame is not None:
                image = drawings.put_on(image, frame)
            image = apply(image, _without(then, but))
            return image[top * by : (top + size) * by, left * by : (left + size) * by]

        damaged = spoil(given, 1, ())
        if task.damage.clip:
            damaged = cutting.as_stored(damaged, self.library[pair.damaged or pair.clean])
        clean = spoil(clean if set(task.shows) <= set(fixed) else given, self.scale, fixed)
        labels = [[name in names for name in self.fixes] for names in (asked, present)]
        return [damaged, clean], labels

    def _cut(self, pair: Pair, task: Task, side: int, random: Random) -> list[Image]:
        """What the damage starts from, and the clean square."""
        pictures = [self.library[path] for path in (pair.damaged, pair.clean) if path]
        if self.whole:
            squares = cutting.scenes(pictures, task, side, random)
        elif pair.damaged:
            squares = cutting.paired_patches(*pictures, task, side, self.scale, random)  # type: ignore
        else:
            squares = [cutting.clean_patch(pictures[0], task, side * self.scale, random)]
        if pair.damaged:
            given, clean = map(media.to_float, squares)
            if random.random() < task.grey or self.channels == 1:
                given, clean = map(
                    cutting.as_stored, map(cutting.as_grey, (given, clean)), pictures, strict=True
                )
        else:
            styled = cutting.restyled(squares[0], task, self.channels, random)
            given = clean = cutting.as_stored(styled.clip(0, 1), pictures[0])
        if task.overlays:
            layer = self.library[task.overlays[int(random.integers(len(task.overlays)))]]
            layer = cutting.flip(cutting.crop(layer, len(given), random), random)
            added = media.to_float(layer[..., : given.shape[2]]) * random.uniform(0.75, 1.2)
            given = (given + added).clip(0, 1)
        return [given, clean]


def _without(steps: Sequence[Step], fixes: Collection[str]) -> list[Step]:
    left = []
    for kind, parameters in steps:
        if KINDS[kind].fix not in fixes:
            left.append(Step(kind, parameters))
        elif KINDS[kind].remains:
            left.append(Step(kind, parameters | {"cleared": True}))
    return left


def _edges(weights: Sequence[float]) -> list[float]:
    """Where one choice gives way to the next, between 0 and 1."""
    *partial, total = accumulate(weights)
    return [edge / total for edge in partial]
