"""All that a checkpoint holds, so that a resumed run equals an unbroken one."""

import json
import logging
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from unweather import checkpoints
from unweather.checkpoints.models import Checkpoint
from unweather.errors import FileError, UsageError
from unweather.models import copy_network
from unweather.training.optimizers import Optimizer
from unweather.training.recipe import Recipe

log = logging.getLogger(__name__)

CHECKPOINT, WEIGHTS = "checkpoint.safetensors", "model.safetensors"
_RAW = "raw/"
# These decide where and how fast a run goes, and not what it learns.
_HARMLESS = ("output", "save_every", "workers", "cache", "allow_overlap")


class State:
    """`result` is the running average of `network` if the recipe asks for one, or else itself.

    `data` is the fingerprint of the pictures.
    """

    def __init__(self, recipe: Recipe, network: nn.Module, data: str) -> None:
        self.data = data
        self.recipe, self.network, self.path = recipe, network, recipe.output / CHECKPOINT
        self.result = copy_network(network).requires_grad_(False) if recipe.average else network
        self.optimizer = Optimizer(checkpoints.inner_network(network), recipe.optimizer)
        self.step = 0
        self.history: list[dict[str, Any]] = []

    def shares(self) -> Tensor:
        """For this step: of the full learning rate, and of the new weights in the average."""
        # A shorter memory at first, or the random start would linger.
        memory = min(self.recipe.average, (self.step + 1) / (self.step + 10))
        return torch.tensor([self.recipe.rate_at(self.step), 1 - memory])

    @torch.no_grad()
    def update(self, shares: Tensor) -> None:
        rate, share = shares
        self.optimizer.step(rate)
        if self.result is not self.network:
            for mean, value in zip(
                self.result.parameters(), self.network.parameters(), strict=True
            ):
                mean.lerp_(value, share)
            for kept, buffer in zip(self.result.buffers(), self.network.buffers(), strict=True):
                kept.copy_(buffer)

    def save(self) -> None:
        tensors = self.optimizer.state()
        if self.result is not self.network:
            raw = checkpoints.inner_network(self.network).state_dict()
            tensors |= {_RAW + key: value for key, value in raw.items()}
        metadata = {
            "data": self.data,
            "step": str(self.step),
            "recipe": self.recipe.model_dump_json(),
            "history": json.dumps(self.history),
        }
        checkpoints.save_checkpoint(self.result, self.path, tensors, metadata)

    def resume(self, saved: Checkpoint) -> None:
        weights, extras, metadata = saved
        raw = {key.removeprefix(_RAW): extras[key] for key in extras if key.startswith(_RAW)}
        try:
            if not checkpoints.describes(metadata, self.network):
                raise RuntimeError("its description differs")
            checkpoints.inner_network(self.result).load_state_dict(weights)
            checkpoints.inner_network(self.network).load_state_dict(raw or weights)
            self.optimizer.load_state(extras)
        except (RuntimeError, KeyError) as error:
            cause = "it holds another network or optimizer"
            raise UsageError(f"{self.path}: {cause}; name another output") from error
        self.step, self.history = int(metadata["step"]), json.loads(metadata["history"])
        if self.step > self.recipe.steps:
            raise UsageError(f"{self.path}: it is already at step {self.step}; ask for more steps")
        edits = edits_since(saved, self.recipe, self.data)
        for edit in edits:
            if self.step == self.recipe.steps or edit.startswith("init "):
                raise UsageError(f"{self.path}: it is too late for {edit}; name another output")
        log.info("resuming from step %d", self.step)
        for edit in edits:
            log.warning("the recipe was edited, and this applies from now on: %s", edit)


def find_checkpoint(output: Path) -> Checkpoint | None:
    """None if there is nothing to go on from."""
    path = output / CHECKPOINT
    if not path.exists():
        if (output / WEIGHTS).exists():
            raise FileError(f"{output / WEIGHTS}: it would be written over; name another output")
        return None
    saved = checkpoints.load_checkpoint(path)
    if "step" not in saved.metadata:
        raise FileError(f"{path}: weights alone cannot be resumed; name another output")
    return saved if saved.metadata["step"] != "0" else None


def recipe_in(saved: Checkpoint) -> Recipe:
    return Recipe.model_validate_json(saved.metadata["recipe"])


def edits_since(saved: Checkpoint, recipe: Recipe, data: str) -> list[str]:
    before = recipe_in(saved)
    old, new = (each.model_dump(mode="json", exclude={*_HARMLESS}) for each in (before, recipe))
    return _changes(old | {"pictures": saved.metadata["data"]}, new | {"pictures": data})


def _changes(before: Any, after: Any, place: str = "") -> list[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        return [
            change
            for key in before | after
            for change in _changes(before.get(key), after.get(key), f"{place}.{key}")
        ]
    return [] if before == after else [f"{place[1:]} = {after} (was {before})"]
