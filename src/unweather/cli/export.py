from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from unweather.cli import options
from unweather.errors import UsageError


def export(
    model: options.Model,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    overwrite: options.Overwrite = False,
) -> int:
    """Convert any checkpoint that can be read to safetensors, with its configuration.

    Args:
        output: A file that ends in .safetensors.
    """
    if output.suffix.lower() != ".safetensors":
        raise UsageError(f"{output}: not a format that can be written; use .safetensors")

    from unweather import checkpoints
    from unweather.cli import jobs

    planned = [jobs.Job(checkpoints.locate(model), output)]
    return jobs.run(
        planned,
        lambda job, _: checkpoints.save_model(checkpoints.load_model(job.source), job.target),
        overwrite,
    )
