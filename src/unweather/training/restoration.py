"""Learning to restore: the data, the loss and the validation that a recipe asks for."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unweather import losses, metrics, ops
from unweather.checkpoints.models import Checkpoint
from unweather.data import pairing
from unweather.data.pages import describe_sizes, fits
from unweather.data.pairing import Pair
from unweather.data.patches import Patches, PatchSource
from unweather.data.tasks import Task
from unweather.degradations import Chain, generator_for
from unweather.errors import UsageError, some_of
from unweather.evaluation.folders import find_set
from unweather.evaluation.protocols import Protocol, choose_protocol
from unweather.evaluation.restoration import score_pairs
from unweather.fixes import Fix
from unweather.inference.restorer import Restorer, usual_precision
from unweather.models import contract_of
from unweather.training.branches import BRANCHES
from unweather.training.networks import as_restorer, starting_network
from unweather.training.problem import Measures, Run, naming, open_library, refuse_overlap, split
from unweather.training.recipe import Recipe, TaskSettings

_HELD_PATCHES, _HELD_SIZE, _SAMPLES = 24, 128, 6


class Restoration:
    """Everything that is wrong with the data is found as this is built."""

    def __init__(self, recipe: Recipe, given: nn.Module | None, saved: Checkpoint | None) -> None:
        self.recipe = recipe
        clipped = all(task.clip for task in recipe.tasks.values())
        network = starting_network(recipe, given, saved, clipped=clipped, scale=recipe.scale)
        self.network = self.pupil = as_restorer(network, recipe)
        self.branch = BRANCHES[recipe.branch] if recipe.branch else None
        if self.branch:
            self.pupil = self.branch(self.network)
            self.pupil.freeze_the_rest()
        self.weighted = [(losses.BY_NAME[name], w) for name, w in recipe.losses.items() if w]

        find = cache(self._find)
        tasks, held, self.sets = {}, {}, {}
        for name, settings in recipe.tasks.items():
            with naming(f"tasks.{name}"):
                trained, held[name] = find(*recipe.data_of(settings))
                tasks[name] = _task(settings, trained)
        for name, wanted in recipe.validation.items():
            with naming(f"validation.{name}"):
                if name in tasks and recipe.hold_out:
                    raise UsageError("a task has this name too")
                self.sets[name] = find_set(wanted.data, wanted.degrade, wanted.targets)
        self._check(tasks, held)

        channels = contract_of(self.network).channels
        self.source = PatchSource(
            self.library, [*tasks.values()], recipe.seed, recipe.scale, channels
        )
        if self.branch:
            self.source = replace(self.source, fixes=self.branch.fixes, whole=self.branch.whole)
        self.patches = {
            name: replace(self.source, tasks=[replace(task, pairs=held[name])], seed=0).batch(
                0, range(_HELD_PATCHES), _HELD_PATCHES, _HELD_SIZE // recipe.scale
            )
            for name, task in tasks.items()
            if held[name]
        }

    def loss(self, run: Run, *batch: Tensor) -> Tensor:
        damaged, clean, asked, present = batch
        terms = []
        if self.branch:
            restored, odds = run(damaged, asked)
            terms.append(F.binary_cross_entropy_with_logits(odds.float(), _truth_of(odds, present)))
        else:
            restored = run(damaged)
        terms += [weight * loss(restored.float(), clean) for loss, weight in self.weighted]
        return torch.stack(terms).sum()

    def validate(self, network: nn.Module, precision: torch.dtype) -> Measures:
        answer, measures = self._patch_restorer(network, precision), {}
        for name, patches in self.patches.items():
            restored, odds = answer(patches)
            psnr, ssim = Protocol().score(restored.clamp(0, 1), patches.clean)
            measures[name] = {"psnr": psnr, "ssim": ssim}
            if odds is not None:
                right = (odds > 0) == _truth_of(odds, patches.present).bool()
                measures[name]["top1"] = 100 * right.all(1).float().mean().item()
        for name, wanted in self.recipe.validation.items():
            protocol = choose_protocol(wanted.protocol, border=wanted.border)
            restorer = self._restorer(network, precision, wanted.fix or None)
            scores = score_pairs(
                self.sets[name], restorer, protocol, wanted.degrade, 0, self.recipe.scale
            )
            measures[name] = scores.means | {"count": scores.count}
        return measures

    def samples(self, network: nn.Module, precision: torch.dtype) -> Tensor:
        """Rows of damaged, restored and clean patches, as one (C, H, W)."""
        if self.patches:
            each = -(-_SAMPLES // len(self.patches))
            sides = zip(*self.patches.values(), strict=True)
            shown = Patches(*(torch.cat([batch[:each] for batch in side]) for side in sides))
        else:
            shown = self.source.batch(0, range(_SAMPLES), _SAMPLES, self.recipe.stages[0].size)
        restored = self._patch_restorer(network, precision)(shown)[0]
        rows = (ops.enlarge(shown.damaged, self.recipe.scale), restored, shown.clean)
        return torch.cat([torch.cat(list(row), 2) for row in rows], 1).clamp(0, 1)

    def _patch_restorer(
        self, network: nn.Module, precision: torch.dtype
    ) -> Callable[[Patches], tuple[Tensor, Tensor | None]]:
        """It gives the restored patches, and a branch's log-odds."""
        if self.branch is None:
            restorer = self._restorer(network, precision)
            return lambda patches: (restorer(patches.damaged), None)
        # A branch is told what to fix, so that it is scored apart from the other.
        pupil, device = self.branch(network), next(network.parameters()).device

        @torch.no_grad()
        def answer(patches: Patches) -> tuple[Tensor, Tensor]:
            restored, odds = pupil(patches.damaged.to(device), patches.asked.to(device))
            return restored.cpu(), odds.cpu()

        return answer

    def _restorer(self, network: nn.Module, precision: torch.dtype, fix: Fix = None) -> Restorer:
        # As `eval` would run it, unless the run was told to keep out of bfloat16.
        device = next(network.parameters()).device
        usual = usual_precision(contract_of(network), device)
        wanted = precision if usual == torch.bfloat16 else usual
        return Restorer(network, fix=fix, device=device, precision=wanted, scale=self.recipe.scale)

    def _find(self, photos: Path | None, pairs: Path | None) -> tuple[list[Pair], list[Pair]]:
        found = pairing.find_pairs(pairs) if pairs else pairing.clean_side(photos or Path())
        return split(found, [pair.clean.name for pair in found], self.recipe.hold_out)

    def _check(self, tasks: dict[str, Task], held: dict[str, list[Pair]]) -> None:
        trained = [pair for task in tasks.values() for pair in task.pairs]
        checked = {f"validation.{name}": pairs for name, pairs in self.sets.items()}
        parts = checked | {
            f"tasks.{name}": [*task.pairs, *held[name]] for name, task in tasks.items()
        }
        paths = [path for pairs in parts.values() for pair in pairs for path in pair[1:] if path]
        paths += [path for task in tasks.values() for path in task.overlays]
        self.library = library = open_library(self.recipe, paths)
        for place, pairs in parts.items():
            sizes = (
                (p.name, library.size(p.damaged), library.size(p.clean)) for p in pairs if p.damaged
            )
            if odd := [
                describe_sizes(*row) for row in sizes if not fits(*row[1:], self.recipe.scale)
            ]:
                raise UsageError(f"{place}: the sizes do not fit for {some_of(odd)}")
        for name, wanted in self.recipe.validation.items():
            if wanted.fix and self.branch is None:
                raise UsageError(f"validation.{name}: fix is for a recipe that has a branch")
            if wanted.degrade is not None and Chain(wanted.degrade).scale != self.recipe.scale:
                raise UsageError(
                    f"validation.{name}: its damage must shrink by {self.recipe.scale}"
                )
            protocol = choose_protocol(wanted.protocol, border=wanted.border)
            least = metrics.WINDOWS[protocol.window].side + 2 * protocol.border
            if small := [p.name for p in self.sets[name] if min(library.size(p.clean)) < least]:
                raise UsageError(f"validation.{name}: too small to score: {some_of(small)}")
        checked["hold_out"] = [pair for pairs in held.values() for pair in pairs]
        targets = {place: [pair.clean for pair in pairs] for place, pairs in checked.items()}
        refuse_overlap(self.recipe, library, [pair.clean for pair in trained], targets)


def _truth_of(odds: Tensor, present: Tensor) -> Tensor:
    return present[:, -odds.shape[1] :]


def _task(settings: TaskSettings, pairs: list[Pair]) -> Task:
    overlays = pairing.find_clean(settings.overlays) if settings.overlays else []
    shuffled = sorted(overlays, key=lambda overlay: generator_for(overlay.name).random())
    return Task(
        pairs,
        Chain(settings.damage, settings.clip),
        zoom=(min(settings.zoom), max(settings.zoom)),
        resize=(min(settings.resize), max(settings.resize)),
        afterwards=Chain(settings.afterwards, settings.clip),
        overlays=[overlay.clean for overlay in shuffled],
        **settings.model_dump(
            include={
                "weight",
                "grey",
                "vivid",
                "muted",
                "drawn",
                "latticed",
                "framed",
                "candidates",
                "shows",
            }
        ),
    )
