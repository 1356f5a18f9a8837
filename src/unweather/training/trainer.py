"""The training loop. Rates, patches and damage are functions of the seed and the step alone."""

import json
import logging
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from unweather import hardware, losses, metrics, ops
from unweather.checkpoints import load_checkpoint, save_checkpoint, save_model
from unweather.errors import FileError, UnweatherError, UsageError
from unweather.inference import Restorer
from unweather.models import FcaNet, contract_of, create_model
from unweather.storage import write_atomically
from unweather.training.material import Validation, prepare
from unweather.training.optimizers import MuonAdamW
from unweather.training.recipe import Recipe

log = logging.getLogger(__name__)

_GRADIENT_LIMIT = 1.0
_BAD_STEPS_LIMIT = 10
_HIGHEST_SCORE = 100.0  # for a patch that comes back exactly


def train(
    recipe: Recipe,
    *,
    device: str | None = None,
    precision: str | None = None,
    progress: Callable[[int], None] | None = None,
) -> Path:
    """Train, or go on from the checkpoint in the recipe's output folder. Returns the weights' file.

    `progress` is called with the number of steps that are done.
    """
    run = _Run(recipe, device, precision)
    pairs, validation = prepare(recipe)
    run.save()  # an unwritable folder should fail now, not an hour from now
    started, recent, bad_steps = time.monotonic(), [], 0
    while run.step < recipe.steps:
        stage = recipe.stage_at(run.step)
        loss = run.learn(*pairs.batch(run.step, stage.batch, stage.size))
        if loss is None:
            bad_steps += 1
            log.warning("step %d is skipped: its loss or gradient is not finite", run.step)
            if bad_steps == _BAD_STEPS_LIMIT:
                raise UnweatherError(f"training diverged; lower the rates to resume {run.path}")
        else:
            bad_steps = 0
            recent.append(loss)
        if recent and (run.step % recipe.save_every == 0 or run.step == recipe.steps):
            run.record(fmean(recent), time.monotonic() - started, validation)
            run.save()
            started, recent = time.monotonic(), []
        if progress:
            progress(run.step)
    weights = recipe.output / "model.safetensors"
    save_model(run.network, weights)
    return weights


class _Run:
    """All that a checkpoint holds."""

    def __init__(self, recipe: Recipe, device: str | None, precision: str | None) -> None:
        self.recipe, self.path = recipe, recipe.output / "checkpoint.safetensors"
        self.device = hardware.choose_device(device)
        self.precision = hardware.choose_precision(self.device, precision)
        if self.precision == torch.float16:
            raise UsageError("training needs precision float32 or bfloat16")
        settings = dict(recipe.model)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(recipe.seed)
            self.network = create_model(settings.pop("name", "priornet"), **settings)
        if isinstance(self.network, FcaNet):
            raise UsageError("FcaNet classifies images, and a recipe trains a restorer")
        self.network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizer = MuonAdamW(self.network, recipe.optimizer)
        self.step = 0
        self.history: list[dict[str, Any]] = []
        if self.path.exists():
            self._resume()

    def learn(self, damaged: Tensor, clean: Tensor) -> float | None:
        """Take one step and return its loss, or None if it had to be skipped."""
        if contract_of(self.network).channels == 1:
            damaged, clean = damaged[:, 1:2], clean[:, 1:2]
        mixed = self.precision != torch.float32
        with ops.fast_kernels(), torch.autocast(self.device.type, torch.bfloat16, mixed):
            restored = self.network(damaged.to(self.device))
        clean = clean.to(self.device)
        loss = losses.log_mse(losses.forgive_overshoot(restored.float(), clean), clean)
        self.network.zero_grad()
        torch.autograd.backward(loss)
        norm = nn.utils.clip_grad_norm_(self.network.parameters(), _GRADIENT_LIMIT)
        finite = bool((loss + norm).isfinite())
        if finite:
            self.optimizer.step(self.recipe.rate_at(self.step))
        self.step += 1
        return loss.item() if finite else None

    def record(self, loss: float, seconds: float, validation: Validation) -> None:
        restorer = Restorer(self.network, device=self.device, precision=self.precision)
        scores = {
            name: metrics.psnr(restorer(damaged), clean).clamp(max=_HIGHEST_SCORE).mean().item()
            for name, (damaged, clean) in validation.items()
        }
        seconds += self.history[-1]["seconds"] if self.history else 0
        self.history.append({"step": self.step, "seconds": seconds, "loss": loss, "psnr": scores})
        shown = "".join(f", {name} {score:.2f} dB" for name, score in scores.items())
        log.info("step %d: loss %.4f%s", self.step, loss, shown)

    def save(self) -> None:
        metadata = {
            "step": str(self.step),
            "recipe": self.recipe.model_dump_json(),
            "history": json.dumps(self.history),
        }
        save_checkpoint(self.network, self.path, self.optimizer.state(), metadata)
        lines = "".join(json.dumps(entry) + "\n" for entry in self.history)
        write_atomically(self.recipe.output / "log.jsonl", lines.encode())

    def _resume(self) -> None:
        network, tensors, metadata = load_checkpoint(self.path)
        if "step" not in metadata:
            raise FileError(f"{self.path}: weights alone cannot be resumed; name another output")
        if metadata["step"] == "0":
            return
        if network.config != self.network.config:
            raise UsageError(f"{self.path}: it holds another network; name another output")
        self.step, self.history = int(metadata["step"]), json.loads(metadata["history"])
        if self.step > self.recipe.steps:
            raise UsageError(f"{self.path}: it is already at step {self.step}; ask for more steps")
        self.network.load_state_dict(network.state_dict())
        self.optimizer.load_state(tensors)
        log.info("resuming from step %d", self.step)
        before = json.loads(metadata["recipe"])
        for change in _changes(before, self.recipe.model_dump(mode="json")):
            log.warning("the recipe was edited, and this applies from now on: %s", change)


def _changes(before: Any, after: Any, place: str = "") -> list[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        return [
            change
            for key in before | after
            for change in _changes(before.get(key), after.get(key), f"{place}.{key}")
        ]
    return [] if before == after else [f"{place[1:]} = {after} (was {before})"]
