"""Recipes: everything that decides a training run. `docs/recipes.md` describes each key."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from unweather import hardware, losses
from unweather.checkpoints import WEIGHTS
from unweather.degradations import Chain
from unweather.errors import unknown_name
from unweather.evaluation.protocols import choose_protocol
from unweather.fixes import parse_fixes
from unweather.models.priornet.colour import THUMBNAIL
from unweather.training.branches import BRANCHES


def _beside_recipe(path: Path, info: pydantic.ValidationInfo) -> Path:
    folder: Path = info.context or Path()
    return (folder / os.path.expanduser(str(path).replace("\\", "/"))).resolve()


def is_named(weights: object) -> bool:
    return isinstance(weights, str) and (weights in WEIGHTS or weights.startswith("hf://"))


def _weights(given: str | Path, info: pydantic.ValidationInfo) -> str | Path:
    return given if is_named(given) else _beside_recipe(Path(given), info)


def _checked_by(check: Any) -> AfterValidator:
    """Keeps the value as it was written, if `check` takes it."""
    return AfterValidator(lambda value: (check(value), value)[1])


def _check_losses(weights: dict[str, float]) -> None:
    for name in weights:
        if name not in losses.BY_NAME:
            raise unknown_name("loss", name, losses.BY_NAME)
    if not any(weights.values()):
        raise ValueError("at least one loss needs a weight above 0")


Location = Annotated[Path, AfterValidator(_beside_recipe)]
Spec = Annotated[str, _checked_by(Chain)]
Fixes = Annotated[tuple[str, ...], AfterValidator(lambda names: names and parse_fixes(names))]
Amount = Annotated[float, Field(ge=0, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Decay = Annotated[float, Field(ge=0, lt=1, strict=True)]
Count = Annotated[int, Field(ge=0, strict=True)]
Several = Annotated[int, Field(gt=0, strict=True)]
Span = Amount
"""A share of the run up to 1, or else a number of steps."""


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _suggest_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise unknown_name("key", key, cls.model_fields)
        return values


class TaskSettings(_Section):
    photos: Location | None = None
    pairs: Location | None = None
    damage: Spec = "none"
    clip: bool = True
    overlays: Location | None = None
    weight: Positive = 1.0
    grey: Share = 0.0
    vivid: Share = 0.0
    muted: Share = 0.0
    drawn: Share = 0.0
    latticed: Share = 0.0
    framed: Share = 0.0
    zoom: tuple[Positive, Positive] = (1.0, 1.0)
    resize: tuple[Positive, Positive] = (1.0, 1.0)
    afterwards: Spec = "none"
    shows: Fixes = ()
    candidates: Several = 1


class ClassSettings(_Section):
    smallest_crop: Annotated[float, Field(gt=0, le=1)] = 0.5
    crop: Annotated[float, Field(gt=0, le=1)] = 0.875
    mirror: bool = True
    smoothing: Decay = 0.1


class ValidationSet(_Section):
    data: Location
    targets: Location | None = None
    degrade: Spec | None = None
    fix: Fixes = ()
    protocol: Annotated[str, _checked_by(choose_protocol)] = "rgb"
    border: Count | None = None


class Stage(_Section):
    start: Span = 0.0
    size: Several = 64
    batch: Several = 16


class OptimizerSettings(_Section):
    name: Literal["muon", "adamw"] = "muon"
    muon_rate: Positive = 0.005
    adamw_rate: Positive = 0.002
    hog_boost: Positive = 1.0
    momentum: Decay = 0.9
    betas: tuple[Decay, Decay] = (0.9, 0.99)
    weight_decay: Amount = 0.02
    clip: Positive = 1.0
    warmup: Count = 100
    decay: Span = 0.7
    schedule: Literal["linear", "cosine"] = "linear"
    final: Share = 0.0


class Injection(_Section):
    layers: Annotated[float, Field(gt=0, le=1)] | tuple[str, ...] = 2 / 3
    form: Literal["smooth", "learned", "fixed"] = "smooth"
    bins: Several = 8
    radius: Several | None = None
    guide: Literal["auto", "image", "features"] = "auto"
    grid: tuple[Several, Several] | None = None
    patch: Several | None = None


class Recipe(_Section):
    output: Location
    steps: Several
    photos: Location | None = None
    pairs: Location | None = None
    tasks: dict[str, TaskSettings] = {}
    classes: ClassSettings | None = None
    scale: Annotated[int, Field(ge=1, le=8, strict=True)] = 1
    model: dict[str, Any] = {}
    init: Annotated[str | Path, AfterValidator(_weights)] | None = None
    inject_hog: Injection | None = None
    branch: Literal["local", "detector", "colour", "judge"] | None = None
    backbone: Annotated[str | Path, AfterValidator(_weights)] | None = None
    losses: Annotated[dict[str, Amount], _checked_by(_check_losses)] = {"log_mse": 1.0}
    optimizer: OptimizerSettings = OptimizerSettings()
    stages: tuple[Stage, ...] = (Stage(),)
    accumulate: Several = 1
    reuse: bool = False
    average: Decay = 0.0
    seed: Count = 0
    hold_out: Count = 0
    validation: dict[str, ValidationSet] = {}
    allow_overlap: bool = False
    save_every: Several = 500
    workers: Count = 0
    cache: Annotated[str, _checked_by(hardware.parse_memory)] = "2GB"

    @pydantic.model_validator(mode="after")
    def _check_whole(self) -> Self:
        starts = [stage.start for stage in self.stages]
        if any(0 < start <= 1 for start in starts):
            starts = list(map(self._in_steps, starts))
        if starts[:1] != [0] or starts != sorted(set(starts)):
            raise ValueError("the stages must start at 0, and each after the last")
        if self.classes is not None:
            if self.tasks or self.pairs or not self.photos:
                raise ValueError(
                    "[classes] needs photos, with a folder for each class, and no tasks"
                )
        elif not self.tasks:
            raise ValueError("give pairs, or photos and at least one of [tasks]")
        elif (self.photos or self.pairs) and all(t.photos or t.pairs for t in self.tasks.values()):
            raise ValueError("every task names its own data, so none would use photos or pairs")
        if self.reuse and self.classes and not self.classes.mirror:
            raise ValueError("reuse mirrors the pictures, which classes.mirror forbids")
        if self.branch and (self.scale > 1 or self.classes):
            raise ValueError("branch goes with neither scale nor [classes]")
        if self.backbone and self.branch != "judge":
            raise ValueError('backbone is for branch = "judge"')
        if self._sees_thumbnails and {stage.size for stage in self.stages} != {THUMBNAIL}:
            raise ValueError(
                f"the {self.branch} branch sees thumbnails: give its stages size {THUMBNAIL}"
            )
        if self.branch and min(stage.size for stage in self.stages) < 16:
            raise ValueError("branch needs patches of at least 16 pixels")
        for name, task in self.tasks.items():
            self._check_task(f"tasks.{name}", task)
        return self

    @property
    def _sees_thumbnails(self) -> bool:
        return self.branch is not None and BRANCHES[self.branch].whole

    def _check_task(self, place: str, task: TaskSettings) -> None:
        photos, pairs = self.data_of(task)
        if bool(photos) == bool(pairs):
            raise ValueError(f"{place} needs either photos or pairs")
        shrinks, needed = Chain(task.damage).scale, self.scale if photos else 1
        if shrinks != needed:
            raise ValueError(f"{place} shrinks by {shrinks}, and must by {needed}: see scale")
        if Chain(task.afterwards).scale != 1:
            raise ValueError(f"{place}: downscale belongs in damage, and not in afterwards")
        zoomed = task.zoom != (1, 1) and not self._sees_thumbnails
        if pairs and (zoomed or task.vivid or task.muted or task.drawn or task.latticed):
            raise ValueError(
                f"{place}: zoom, vivid, muted, drawn and latticed are for photos, not pairs"
            )
        if task.resize != (1, 1) and not task.clip:
            raise ValueError(f"{place}: resize clips, so it does not go with clip = false")
        if self.branch and (pairs or task.overlays) and not task.shows:
            raise ValueError(f'{place}: say what its pictures suffer from, as in shows = ["rain"]')

    def data_of(self, task: TaskSettings) -> tuple[Path | None, Path | None]:
        """The photos and the pairs: the task's own, or else the recipe's."""
        return (task.photos, task.pairs) if task.photos or task.pairs else (self.photos, self.pairs)

    def stage_at(self, step: int) -> Stage:
        return [stage for stage in self.stages if self._in_steps(stage.start) <= step][-1]

    def rate_at(self, step: int) -> float:
        """The share of the full learning rate."""
        settings = self.optimizer
        left = min(1, (self.steps - step) / max(1, min(self.steps, self._in_steps(settings.decay))))
        if settings.schedule == "cosine":
            left = (1 - math.cos(math.pi * left)) / 2
        return min((step + 1) / (settings.warmup + 1), settings.final + (1 - settings.final) * left)

    def _in_steps(self, span: float) -> float:
        return span * self.steps if span <= 1 else span
