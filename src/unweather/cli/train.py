"""The commands that take a recipe."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from unweather.cli import options, reports, terminal
from unweather.errors import UsageError


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Changes:
    """
    Args:
        photos: A folder of clean photos, in place of the recipe's.
        pairs: A folder or list file of pairs, in place of the recipe's.
        output: A folder for checkpoints, weights and logs, in place of the recipe's.
        steps: The length of the run, in place of the recipe's.
        set: Any other key, such as optimizer.warmup=50. May be repeated.
    """

    photos: Path | None = None
    pairs: Path | None = None
    output: Annotated[Path | None, Parameter(alias="-o")] = None
    steps: int | None = None
    set: Annotated[list[str], Parameter(show_default=False)] = field(default_factory=list)

    def overrides(self) -> dict[str, Any]:
        from unweather.training.recipe_files import merge, parse_setting

        values = {key: value for key, value in vars(self).items() if value is not None}
        for setting in values.pop("set"):
            values = merge(values, parse_setting(setting))
        return values


_NO_CHANGES = Changes()


def train(
    recipes: list[str],
    /,
    *,
    changes: Changes = _NO_CHANGES,
    variant: str | None = None,
    device: options.Device = None,
    precision: options.TrainingPrecision = None,
) -> None:
    """Train a network. The same command goes on with a run that was stopped.

    Args:
        recipes: A TOML file, or a name: quick, small, classify, hog, priornet, priornet-colour,
            priornet-polish, priornet-detector, priornet-judge, priornet-haze, histoformer,
            hogformer or code. Of several, each starts from the weights of the last.
        variant: One of the recipe's variants.
    """
    from unweather import hardware, training

    planned = [training.load_recipe(name, variant, **changes.overrides()) for name in recipes]
    if len({recipe.output for recipe in planned}) < len(planned):
        raise UsageError("each recipe needs an output of its own, so leave -o out")
    hardware.keep_freed_memory()
    weights = None
    for recipe in planned:
        with terminal.progress_bar(recipe.steps) as show:
            weights = training.train(
                recipe.model_copy(update={"init": weights}) if weights else recipe,
                device=device,
                precision=precision,
                progress=lambda step: show(step, f"step {step}"),
            )
    if weights and terminal.speaks():
        terminal.print_path(weights)


def compare(
    recipe: str,
    /,
    *,
    seeds: int = 3,
    changes: Changes = _NO_CHANGES,
    json: options.Json = False,
    format: reports.Style = "text",
    device: options.Device = None,
    precision: options.TrainingPrecision = None,
) -> None:
    """Train a recipe's variants over several seeds, and report their paired differences.

    Args:
        recipe: A TOML file with two or more variants. The first is the baseline.
        seeds: Runs of each variant.
    """
    from unweather import comparison, hardware, training

    overrides = changes.overrides()
    hardware.keep_freed_memory()
    with terminal.progress_bar(1) as show:
        found = comparison.compare(
            recipe, seeds, device=device, precision=precision, progress=show, **overrides
        )
    if terminal.speaks():
        reports.deliver(found.table(), found.as_dict(), "json" if json else format)
        plot = training.load_recipe(recipe, **overrides).output / "comparison.png"
        try:
            found.plot(plot)
            terminal.say(f"the plot is {plot}")
        except UsageError as error:
            terminal.complain(error)
