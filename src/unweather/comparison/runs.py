"""Training the variants of a recipe over several seeds."""

import json
import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch

from unweather import hardware, ops
from unweather.checkpoints import load_weights
from unweather.comparison.results import Comparison, Variant
from unweather.errors import UsageError
from unweather.models import contract_of
from unweather.models.cost import multiply_adds, parameter_count
from unweather.training import Recipe, load_recipe, train
from unweather.training.processes import joined
from unweather.training.recipe_files import Source, folder_of, variant_names
from unweather.training.state import WEIGHTS, edits_since, find_checkpoint
from unweather.training.trainer import build_problem

log = logging.getLogger(__name__)

_TIMED_SIDE = 256


def compare(
    source: Source,
    /,
    seeds: int = 3,
    *,
    device: str | None = None,
    precision: str | None = None,
    progress: Callable[[float, str], None] | None = None,
    **overrides: Any,
) -> Comparison:
    """Each seed gives every variant the same batches. Finished runs are kept, and others resumed.

    `progress` is called with the share that is done and the run under way.
    """
    names = variant_names(source, **overrides)
    if len(names) < 2 or seeds < 2:
        raise UsageError(f"{source}: a comparison needs two or more [variants], and as many seeds")
    base = load_recipe(source, **overrides)
    if not base.validation and not base.hold_out:
        raise UsageError(f"{source}: nothing would be scored; set hold_out or add [validation]")
    numbers = list(range(base.seed, base.seed + seeds))
    runs = {
        (name, seed): load_recipe(source, name, **overrides).model_copy(
            update={"seed": seed, "output": base.output / folder_of(name) / f"seed-{seed}"}
        )
        for seed in numbers
        for name in names
    }
    with joined(hardware.choose_device(device)) as processes:
        # A mistake in the last variant should not wait for the first to be trained.
        networks, data = {}, {}
        for name in names:
            first = runs[name, base.seed]
            saved = processes.from_first(partial(find_checkpoint, first.output))
            problem = build_problem(first, saved=saved)
            networks[name], data[name] = problem.network, problem.library.fingerprint()
        del problem  # and its cache of pictures
        finished = processes.from_first(
            lambda: {run: _check(runs[run], base, data[run[0]]) for run in runs}
        )
        for index, ((name, seed), recipe) in enumerate(runs.items()):

            def report(step: int, before: int = index, steps: int = recipe.steps) -> None:
                if progress:
                    progress(
                        (before + step / steps) / len(runs),
                        "{}, seed {}".format(*list(runs)[before]),
                    )

            if not finished[name, seed]:
                log.info("training %s with seed %d", name, seed)
                train(recipe, device=device, precision=precision, progress=report)

        def summarise() -> Comparison:
            measure = _measure_for(base, [recipe.output for recipe in runs.values()])
            variants = {
                name: _summarise(
                    [runs[name, seed].output for seed in numbers],
                    networks[name],
                    measure,
                    processes.device,
                )
                for name in names
            }
            return Comparison(variants, "PSNR" if measure == "psnr" else "top-1 %", numbers)

        return processes.from_first(summarise)


def _check(recipe: Recipe, base: Recipe, data: str) -> bool:
    """Whether the run is finished."""
    scored_on = {"validation", "hold_out", "scale"} | (
        {"tasks", "photos", "pairs"} if base.hold_out else set()
    )
    if recipe.model_dump(include=scored_on) != base.model_dump(include=scored_on):
        raise UsageError(
            f"{recipe.output.parent.name} would be scored on other pictures than the rest; "
            "to vary the data, give one [validation] for all, and no hold_out"
        )
    saved = find_checkpoint(recipe.output)
    if saved and (edits := edits_since(saved, recipe, data)):
        raise UsageError(f"{recipe.output}: it was trained before the edit {edits[0]}; delete it")
    done = saved is not None and int(saved.metadata["step"]) == recipe.steps
    return done and (recipe.output / WEIGHTS).exists()


def _last_entry(output: Path) -> Any:
    return json.loads((output / "log.jsonl").read_text().splitlines()[-1])


def _measure_for(base: Recipe, outputs: list[Path]) -> str:
    """A branch that only detects gives its held-out patches back unchanged."""
    decides = base.classes is not None or base.branch in ("detector", "judge")
    sets = (each for output in outputs for each in _last_entry(output)["validation"].values())
    return "top1" if decides and all("top1" in measures for measures in sets) else "psnr"


def _summarise(
    outputs: list[Path], network: torch.nn.Module, measure: str, device: torch.device
) -> Variant:
    ends = [_last_entry(output) for output in outputs]
    load_weights(network, outputs[0] / WEIGHTS)
    network = hardware.place(
        network.eval(), device, torch.float32, contract_of(network).channels_last
    )
    image = torch.rand(1, contract_of(network).channels, _TIMED_SIDE, _TIMED_SIDE, device=device)
    times = []
    with torch.inference_mode(), ops.fast_kernels():
        for _ in range(6):
            started = time.perf_counter()
            network(image).sum().item()  # waits for the device
            times.append(time.perf_counter() - started)
    return Variant(
        {key: [end["validation"][key][measure] for end in ends] for key in ends[0]["validation"]},
        parameter_count(network),
        multiply_adds(network, image) / 1000 / _TIMED_SIDE**2,
        _TIMED_SIDE**2 / 1e6 / median(times[1:]),
        fmean(end["seconds"] for end in ends),
    )
