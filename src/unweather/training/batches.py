"""Each step's batch, made here or by worker processes."""

import multiprocessing
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.context import BaseContext

import torch
from torch.utils.data import DataLoader, Dataset

from unweather.training.problem import Batch, Source
from unweather.training.processes import Processes
from unweather.training.recipe import Recipe

# A batch comes back this many steps later, when the optimizer's momentum has forgotten it.
_REUSE_AFTER = 32


@dataclass
class _Steps(Dataset[Batch]):
    source: Source
    recipe: Recipe
    processes: Processes

    def __getitem__(self, step: int) -> Batch:
        stage = self.recipe.stage_at(step)
        places = self.processes.share(stage.batch)
        return tuple(self.source.batch(step, places, stage.batch, stage.size))


def batches(source: Source, recipe: Recipe, processes: Processes, start: int) -> Iterator[Batch]:
    """On the device."""
    steps = range(start, recipe.steps)
    loader = DataLoader(
        _Steps(source, recipe, processes),
        batch_size=None,
        sampler=list(dict.fromkeys(_made_at(step, recipe) for step in steps)),
        num_workers=recipe.workers,
        multiprocessing_context=_context() if recipe.workers else None,
        pin_memory=processes.device.type == "cuda",
        generator=torch.Generator(),
    )
    fresh, kept = iter(loader), dict[int, Batch]()
    for step in steps:
        made_at = _made_at(step, recipe)
        batch = kept.pop(made_at, None) or tuple(
            tensor.to(processes.device, non_blocking=True) for tensor in next(fresh)
        )
        if _made_at(step + _REUSE_AFTER, recipe) == step:
            kept[step] = tuple(tensor.clone() for tensor in batch)  # a network may write to it
        yield batch if made_at == step else tuple(t.flip(3) if t.dim() == 4 else t for t in batch)


def _context() -> BaseContext:
    """Forking a process that has threads can hang. Spawned workers import PyTorch one by one."""
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload([__name__])
    return multiprocessing.get_context("forkserver")


def _made_at(step: int, recipe: Recipe) -> int:
    earlier = step - _REUSE_AFTER
    again = recipe.reuse and step // _REUSE_AFTER % 2
    return earlier if again and recipe.stage_at(earlier) == recipe.stage_at(step) else step
