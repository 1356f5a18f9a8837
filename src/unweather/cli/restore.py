from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from unweather.cli import options


def restore(
    inputs: list[Path],
    /,
    *,
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    fix: options.Fix = None,
    strength: float = 1.0,
    model: options.Model = "priornet",
    memory: options.Memory = None,
    device: options.Device = None,
    precision: options.Precision = None,
    overwrite: options.Overwrite = False,
) -> int:
    """Remove noise, JPEG damage and rain, and change nothing else about the file.

    Args:
        inputs: Photos, or folders of them.
        output: A file or a folder. By default photo.jpg becomes photo.restored.jpg.
        strength: From 0, which changes nothing, to 1.
    """
    from unweather.cli import jobs

    planned = jobs.plan(inputs, output, "restored")

    from unweather import hardware
    from unweather.inference import Restorer

    hardware.keep_freed_memory()
    restorer = Restorer(
        model, fix=fix, strength=strength, memory=memory, device=device, precision=precision
    )
    return jobs.run(planned, lambda job, report: restorer.restore_file(*job, report), overwrite)
