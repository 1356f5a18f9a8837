from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from unweather.cli import options, terminal


def train(
    recipe: str,
    /,
    *,
    photos: Path | None = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    steps: int | None = None,
    device: options.Device = None,
    precision: options.Precision = None,
) -> None:
    """Train a network. The same command goes on with a run that was stopped.

    Args:
        recipe: A TOML file, or the name of a recipe: quick or priornet.
        photos: A folder of clean photos, in place of the recipe's.
        output: A folder for the checkpoint and the weights, in place of the recipe's.
        steps: The length of the run, in place of the recipe's.
    """
    from unweather import hardware, training

    given = {"photos": photos, "output": output, "steps": steps}
    settings = training.load_recipe(recipe, **{k: v for k, v in given.items() if v is not None})
    hardware.keep_freed_memory()
    with terminal.progress_bar(settings.steps) as show:
        weights = training.train(
            settings,
            device=device,
            precision=precision,
            progress=lambda step: show(step, f"step {step}"),
        )
    terminal.print_path(weights)
