"""What the training loop needs to know about the thing that is learned."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from unweather import hardware
from unweather.data.library import Library
from unweather.degradations import generator_for
from unweather.errors import UnweatherError, UsageError, some_of
from unweather.training.recipe import Recipe

Batch = tuple[Tensor, ...]
Run = Callable[..., Any]
"""Calls the pupil, in the run's precision."""
Measures = dict[str, dict[str, float]]
"""For each validation set, each measure's mean. The first is the one that is reported."""

INDEX = "pictures.json"


class Source(Protocol):
    def batch(self, step: int, places: range, count: int, size: int) -> Batch: ...


class Problem(Protocol):
    """`pupil` is what a step calls: the network, or a module around a part of it."""

    network: nn.Module
    pupil: nn.Module
    library: Library

    @property
    def source(self) -> Source: ...
    def loss(self, run: Run, *batch: Tensor) -> Tensor: ...
    def validate(self, network: nn.Module, precision: torch.dtype) -> Measures: ...
    def samples(self, network: nn.Module, precision: torch.dtype) -> Tensor | None: ...


def open_library(recipe: Recipe, paths: Sequence[Path]) -> Library:
    library = Library(hardware.parse_memory(recipe.cache) // max(1, recipe.workers))
    library.survey(paths, recipe.output / INDEX)
    return library


def split[Item](
    items: Sequence[Item], subjects: Sequence[str], count: int
) -> tuple[list[Item], list[Item]]:
    """Those to train on, and those of `count` subjects that are held out, whatever the seed."""
    order = {name: generator_for(name).random() for name in subjects}
    if count >= len(order):
        raise UsageError(f"holding out {count} of {len(order)} pictures leaves none to train on")
    held = set(sorted(order, key=order.__getitem__)[:count])
    shuffled = sorted(zip(subjects, items, strict=True), key=lambda pair: order[pair[0]])
    return (
        [item for subject, item in shuffled if subject not in held],
        [item for subject, item in shuffled if subject in held],
    )


def refuse_overlap(
    recipe: Recipe, library: Library, trained: Sequence[Path], checked: Mapping[str, Sequence[Path]]
) -> None:
    for name, paths in () if recipe.allow_overlap else checked.items():
        if repeats := library.repeats(list(dict.fromkeys(paths)), list(dict.fromkeys(trained))):
            raise UsageError(
                f"{name} is also trained on: {some_of(f'{a} is {b}' for a, b in repeats)}; "
                "remove one of each, or set allow_overlap = true"
            )


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Says which part of the recipe an error comes from."""
    try:
        yield
    except UnweatherError as error:
        raise type(error)(f"{place}: {error}") from error
