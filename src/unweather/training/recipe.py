"""Recipes: everything that decides a training run, read from TOML."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveFloat

from unweather.degradations import Chain
from unweather.errors import UsageError, unknown_name

NAMED = {path.stem: path for path in sorted((Path(__file__).parents[1] / "recipes").glob("*.toml"))}


def _beside_recipe(path: Path, info: pydantic.ValidationInfo) -> Path:
    folder: Path = info.context or Path()
    return (folder / path.expanduser()).resolve()


Location = Annotated[Path, AfterValidator(_beside_recipe)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0, strict=True)]
PositiveInt = Annotated[int, Field(gt=0, strict=True)]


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
    """One kind of training pair.

    Attributes:
        damage: A spec, as for `unweather degrade`.
        weight: Its share of the pairs, relative to the other tasks.
        grey: The share of its pairs that are grey.
        vivid: The share whose colours are shuffled and pushed to the extremes, as in graphics.
        zoom: The range by which the photo is enlarged before the damage.
        candidates: The most detailed of this many patches is taken.
        overlays: A folder of pictures, one of which is added to the patch before the damage.
    """

    damage: Annotated[str, AfterValidator(lambda spec: Chain(spec).spec)]
    weight: PositiveFloat = 1.0
    grey: Share = 0.08
    vivid: Share = 0.0
    zoom: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    candidates: PositiveInt = 2
    overlays: Location | None = None


class Stage(_Section):
    """The patches from `start`, a share of the run, until the next stage."""

    start: Share = 0.0
    size: PositiveInt = 64
    batch: PositiveInt = 16


class OptimizerSettings(_Section):
    """Muon takes the matrices and filters, and AdamW the rest.

    The rates rise for `warmup` steps, hold, and fall to zero over the last `decay` of the run.
    """

    muon_rate: PositiveFloat = 0.005
    adamw_rate: PositiveFloat = 0.002
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: Annotated[float, Field(ge=0)] = 0.02
    warmup: Count = 100
    decay: Share = 0.7


class Recipe(_Section):
    """`model` has the network's `name`, and any fields of its config."""

    photos: Location
    output: Location
    steps: PositiveInt
    tasks: Annotated[dict[str, TaskSettings], Field(min_length=1)]
    seed: Count = 0
    hold_out: Count = 0
    save_every: PositiveInt = 500
    model: dict[str, Any] = {}
    stages: tuple[Stage, ...] = (Stage(),)
    optimizer: OptimizerSettings = OptimizerSettings()

    @pydantic.model_validator(mode="after")
    def _check_stages(self) -> Self:
        starts = [stage.start for stage in self.stages]
        if starts[:1] != [0] or starts != sorted(set(starts)):
            raise ValueError("the stages must start at 0, and each after the last")
        return self

    def stage_at(self, step: int) -> Stage:
        return [stage for stage in self.stages if stage.start * self.steps <= step][-1]

    def rate_at(self, step: int) -> float:
        """The share of the full learning rate."""
        falling = (self.steps - step) / max(1, self.optimizer.decay * self.steps)
        return min(1, (step + 1) / (self.optimizer.warmup + 1), falling)


def load_recipe(source: str | os.PathLike[str], **overrides: Any) -> Recipe:
    """A named recipe or a TOML file, with some of its top-level keys replaced.

    Paths in a file start from its folder; those in a named recipe or an override, from here.
    """
    path = NAMED.get(str(source), Path(source))
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        named = ", ".join(NAMED)
        raise UsageError(
            f"{source}: {error.strerror}; give a TOML file or one of {named}"
        ) from error
    except ValueError as error:
        raise UsageError(f"{source}: not TOML in UTF-8: {error}") from error
    for key, value in overrides.items():
        values[key] = Path(value).expanduser().absolute() if key in ("photos", "output") else value
    try:
        return Recipe.model_validate(values, context=None if str(source) in NAMED else path.parent)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        parts = (str(source), place, first["msg"].removeprefix("Value error, "))
        raise UsageError(": ".join(filter(None, parts))) from None
