"""The training loop. Rates, patches and damage are functions of the seed and the step alone."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from statistics import fmean

import torch
from torch import nn

from unweather import hardware
from unweather.checkpoints import inner_network, save_model
from unweather.checkpoints.models import Checkpoint
from unweather.errors import UnweatherError, UsageError
from unweather.inject.files import attach_described, describe_hog
from unweather.models import FcaNet, PriorNet, contract_of
from unweather.storage import remove_partial_files
from unweather.training.batches import batches
from unweather.training.classification import Classification
from unweather.training.journal import LOG, SAMPLES, Journal
from unweather.training.learner import Learner
from unweather.training.problem import INDEX, Problem
from unweather.training.processes import Processes, joined
from unweather.training.recipe import Recipe
from unweather.training.restoration import Restoration
from unweather.training.state import CHECKPOINT, WEIGHTS, State, find_checkpoint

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
        precision: bfloat16 is mixed precision, the default for priornet where it is native.
        progress: Called with the number of steps that are done.
    """
    with (
        joined(hardware.choose_device(device)) as processes,
        _own_random_numbers(processes),
        _fastest_convolutions(),
    ):
        _check_batches(recipe, processes)
        saved = processes.from_first(lambda: find_checkpoint(recipe.output))
        problem = build_problem(recipe, network, saved)
        contract = contract_of(problem.network)
        exact = contract.exact and precision is None and recipe.classes is None
        dtype = hardware.choose_precision(processes.device, "float32" if exact else precision)
        if dtype not in (torch.float32, torch.bfloat16):
            raise UsageError("training needs precision float32 or bfloat16")
        hardware.place(problem.network, processes.device, torch.float32, contract.channels_last)
        state = State(recipe, problem.network, problem.library.fingerprint())
        if saved:
            state.resume(saved)
        processes.from_first(lambda: _prepare_output(state, problem))

        with (
            closing(Learner(state, problem, processes, dtype)) as learner,
            closing(Journal(recipe.output, state.step))
            if processes.first
            else nullcontext() as journal,
        ):
            _run(learner, journal, progress)
        processes.from_first(lambda: save_model(state.result, recipe.output / WEIGHTS))
    if network is not None:
        _hand_back(inner_network(state.result), inner_network(network))
    return recipe.output / WEIGHTS


def _hand_back(trained: nn.Module, given: nn.Module) -> None:
    if isinstance(trained, FcaNet) and isinstance(given, FcaNet):  # it may know other classes now
        given.config = trained.config
        given.classifier = trained.classifier.to(given.classifier.weight).requires_grad_()
    if isinstance(trained, PriorNet) and isinstance(given, PriorNet):
        given.fit_judge(trained.state_dict())
        if not trained.surveyor:
            given.drop_global_branch()
    if describe_hog(trained) != describe_hog(given):
        attach_described(given, describe_hog(trained))
    given.load_state_dict(trained.state_dict())


def _check_batches(recipe: Recipe, processes: Processes) -> None:
    least = processes.size * (2 * recipe.accumulate if recipe.classes else 1)
    if min(stage.batch for stage in recipe.stages) < least:
        why = "each part of it needs two pictures" if recipe.classes else "each process needs one"
        raise UsageError(f"a batch must hold at least {least}, because {why}")


def build_problem(
    recipe: Recipe, network: nn.Module | None = None, saved: Checkpoint | None = None
) -> Problem:
    """Checks the network and all the data, and writes nothing."""
    return (Restoration if recipe.classes is None else Classification)(recipe, network, saved)


def _own_random_numbers(processes: Processes) -> AbstractContextManager[object]:
    forked: AbstractContextManager[object] = torch.random.fork_rng(
        devices=[processes.device] if processes.device.type == "cuda" else []
    )
    return forked


@contextmanager
def _fastest_convolutions() -> Iterator[None]:
    """Shapes repeat, so cuDNN may time its kernels, unless results are to be the same each run."""
    cudnn = torch.backends.cudnn
    before = cudnn.benchmark
    cudnn.benchmark = not (cudnn.deterministic or torch.are_deterministic_algorithms_enabled())
    try:
        yield
    finally:
        cudnn.benchmark = before


def _prepare_output(state: State, problem: Problem) -> None:
    """An unwritable folder should fail now, and not an hour from now."""
    remove_partial_files(
        state.recipe.output / name for name in (INDEX, CHECKPOINT, WEIGHTS, LOG, SAMPLES)
    )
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
        if last and not last["validation"]:  # it failed last time
            last["validation"] = problem.validate(state.result, learner.precision)
            state.save()
        journal.write_log(state.history)
    for batch in batches(problem.source, recipe, learner.processes, state.step):
        waited += time.monotonic() - asked
        loss = learner.learn(batch)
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
            last = entry | {"loss": mean, "validation": {}}
            state.history.append(last)
            try:
                last["validation"] = problem.validate(state.result, learner.precision)
            finally:  # a validation that fails must not cost the steps before it
                state.save()
            journal.note_validation(state.history, problem.samples(state.result, learner.precision))
        if due:
            recent.clear()
        if progress:
            progress(state.step)
        asked = time.monotonic()
