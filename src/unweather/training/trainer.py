"""The training loop. Rates, patches and damage are functions of the seed and the step alone."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from statistics import fmean

import torch
from torch import nn

from unweather import hardware
from unweather.checkpoints import inner_network, save_model
from unweather.errors import UnweatherError, UsageError
from unweather.models import contract_of
from unweather.storage import remove_partial_files
from unweather.training.batches import batches
from unweather.training.classification import Classification
from unweather.training.journal import Journal
from unweather.training.learner import Learner
from unweather.training.problem import INDEX, Problem
from unweather.training.processes import Processes, joined
from unweather.training.recipe import Recipe
from unweather.training.restoration import Restoration
from unweather.training.state import WEIGHTS, State, find_checkpoint

log = logging.getLogger(__name__)

_BAD_STEPS_LIMIT = 10


def train(
    recipe: Recipe,
    network: nn.Module | None = None,
    *,
    device: str | None = None,
    precision: str | None = None,
    progress: Callable[[int], None] | None = None,
) -> Path:
    """Train, or go on from the checkpoint in the recipe's output folder. Returns the weights' file.

    Args:
        network: Takes the place of the recipe's `model`, and ends up with the trained weights.
        precision: bfloat16 is mixed precision, and the default where `Restorer` would choose it.
        progress: Called with the number of steps that are done.
    """
    with joined(hardware.choose_device(device)) as processes, _own_random_numbers(processes):
        if min(stage.batch for stage in recipe.stages) < processes.size:
            raise UsageError(
                f"a batch is shared by {processes.size} processes, so it needs as many"
            )
        saved = processes.from_first(lambda: find_checkpoint(recipe.output))
        problem = build_problem(recipe, network)
        exact = contract_of(problem.network).exact and precision is None
        dtype = hardware.choose_precision(processes.device, "float32" if exact else precision)
        if dtype == torch.float16:
            raise UsageError("training needs precision float32 or bfloat16")
        state = State(recipe, hardware.place(problem.network, processes.device, torch.float32))
        if saved:
            state.resume(saved)
        processes.from_first(lambda: _prepare_output(state, problem))

        learner = Learner(state, problem, processes, mixed=dtype == torch.bfloat16)
        with (
            closing(Journal(recipe.output, state.step))
            if processes.first
            else nullcontext() as journal
        ):
            _run(learner, journal, progress)
        processes.from_first(lambda: save_model(state.result, recipe.output / WEIGHTS))
    if network is not None:
        inner_network(network).load_state_dict(inner_network(state.result).state_dict())
    return recipe.output / WEIGHTS


def build_problem(recipe: Recipe, network: nn.Module | None = None) -> Problem:
    """Checks the network and all the data, and writes nothing."""
    return (Restoration if recipe.classes is None else Classification)(recipe, network)


def _own_random_numbers(processes: Processes) -> AbstractContextManager[object]:
    forked: AbstractContextManager[object] = torch.random.fork_rng(
        devices=[processes.device] if processes.device.type == "cuda" else []
    )
    return forked


def _prepare_output(state: State, problem: Problem) -> None:
    """An unwritable folder should fail now, and not an hour from now."""
    remove_partial_files(state.recipe.output)
    problem.library.save_index(state.recipe.output / INDEX)
    if not state.step:
        state.save()


def _run(learner: Learner, journal: Journal | None, progress: Callable[[int], None] | None) -> None:
    state, problem, recipe = learner.state, learner.problem, learner.state.recipe
    last = state.history[-1] if state.history else {}
    seconds, waited = last.get("seconds", 0), last.get("data_seconds", 0)
    recent: list[float] = []
    bad_steps, asked = 0, time.monotonic()
    if journal:
        journal.write_log(state.history)
    for inputs, targets in batches(problem.source, recipe, learner.processes, state.step):
        waited += time.monotonic() - asked
        loss = learner.learn(inputs, targets)
        seconds += time.monotonic() - asked
        bad_steps = 0 if loss is not None else bad_steps + 1
        if loss is not None:
            recent.append(loss)
            if journal:
                journal.note_step(state.step, loss, recipe.rate_at(state.step - 1))
        else:
            log.warning("step %d is skipped: its loss or gradient is not finite", state.step)
        if bad_steps == min(_BAD_STEPS_LIMIT, recipe.steps):
            raise UnweatherError(f"training diverged; lower the rates to resume {state.path}")
        due = state.step == recipe.steps or (state.step % recipe.save_every == 0 and not bad_steps)
        if due and journal:
            entry = {"step": state.step, "seconds": seconds, "data_seconds": waited}
            mean = fmean(recent) if recent else last.get("loss", 0)
            last = entry | {"loss": mean, "validation": problem.validate(state.result)}
            state.history.append(last)
            state.save()
            journal.note_validation(state.history, problem.samples(state.result))
        if due:
            recent.clear()
        if progress:
            progress(state.step)
        asked = time.monotonic()
