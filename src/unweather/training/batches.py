"""Each step's batch, made here or by worker processes."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from unweather.training.problem import Source
from unweather.training.processes import Processes
from unweather.training.recipe import Recipe

Batch = tuple[Tensor, Tensor]


@dataclass
class _Steps(Dataset[Batch]):
    source: Source
    recipe: Recipe
    processes: Processes

    def __getitem__(self, step: int) -> Batch:
        stage = self.recipe.stage_at(step)
        return self.source.batch(step, self.processes.share(stage.batch), stage.batch, stage.size)


def batches(source: Source, recipe: Recipe, processes: Processes, start: int) -> Iterable[Batch]:
    return DataLoader(
        _Steps(source, recipe, processes),
        batch_size=None,
        sampler=range(start, recipe.steps),
        num_workers=recipe.workers,
        # Forking a process that has threads can hang, and only spawning works everywhere.
        multiprocessing_context="spawn" if recipe.workers else None,
        pin_memory=processes.device.type == "cuda",
        generator=torch.Generator(),
    )
