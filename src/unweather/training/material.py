"""From a recipe's folders to training pairs and validation pairs."""

from functools import cache
from pathlib import Path

import numpy as np
from torch import Tensor

from unweather import media
from unweather.data import PairSource, Photo, Task
from unweather.degradations import Chain, generator_for
from unweather.errors import UsageError
from unweather.training.recipe import Recipe

Validation = dict[str, tuple[Tensor, Tensor]]

_VALIDATION_PAIRS, _VALIDATION_SIZE = 24, 128


def prepare(recipe: Recipe) -> tuple[PairSource, Validation]:
    """The training pairs, and for each task some fixed pairs from the photos that are held out."""
    load = cache(_load_folder)
    photos = load(recipe.photos)
    if recipe.hold_out >= len(photos):
        raise UsageError(
            f"{recipe.photos}: holding out {recipe.hold_out} of its {len(photos)} pictures leaves "
            "none to train on; lower hold_out"
        )
    tasks = {
        name: Task(
            Chain(task.damage),
            task.weight,
            task.grey,
            task.vivid,
            (min(task.zoom), max(task.zoom)),
            task.candidates,
            load(task.overlays) if task.overlays else (),
        )
        for name, task in recipe.tasks.items()
    }
    held, rest = photos[: recipe.hold_out], photos[recipe.hold_out :]
    validation = {
        name: PairSource(held, [task], seed=0).batch(0, _VALIDATION_PAIRS, _VALIDATION_SIZE)
        for name, task in tasks.items()
        if held
    }
    return PairSource(rest, list(tasks.values()), recipe.seed), validation


def _load_folder(folder: Path) -> list[Photo]:
    """Shuffled by name, so that the same pictures are held out whatever the seed."""
    paths = media.find_pictures(folder)
    if not paths:
        raise UsageError(
            f"{folder}: {'no pictures in it' if folder.is_dir() else 'no such folder'}"
        )
    paths.sort(key=lambda path: generator_for(path.name).random())
    return [_as_photo(media.read(path).pages[0]) for path in paths]


def _as_photo(page: media.Page) -> Photo:
    pixels = page.upright()[..., : page.colours]
    if page.cmyk or pixels.dtype != np.uint8:
        values = media.to_float(pixels)
        if page.cmyk:
            values = (1 - values[..., :3]) * (1 - values[..., 3:])
        pixels = media.from_float(values, np.dtype(np.uint8))
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
