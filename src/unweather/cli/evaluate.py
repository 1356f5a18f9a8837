from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from unweather.cli import options, reports, terminal


def evaluate(
    data: Path,
    /,
    *,
    model: Annotated[str, Parameter(help="Weights, or none to score the inputs.")] = "priornet",
    fix: options.Fix = None,
    targets: Path | None = None,
    degrade: str | None = None,
    seed: int = 0,
    protocol: str = "rgb",
    border: int | None = None,
    window: str | None = None,
    scale: int | None = None,
    per_image: bool = False,
    json: options.Json = False,
    format: reports.Style = "text",
    output: reports.Output = None,
    memory: options.Memory = None,
    device: options.Device = None,
    precision: options.Precision = None,
) -> None:
    """Score a model by PSNR and SSIM, or a classifier by top-1 and top-5.

    Args:
        data: A folder or list file of pairs, a folder of clean pictures, or one of classes.
        targets: The clean pictures, when DATA holds only inputs or saved results.
        degrade: Damage clean pictures on the fly, such as noise:sigma=25.
        seed: The damage depends on this and on each picture's name.
        protocol: rgb, y, unclipped, all-in-one, code or weather.
        border: Pixels to leave out on each side.
        window: SSIM's: gaussian, uniform7 or uniform11.
        scale: For super-resolution, where neither the model nor the damage tells it.
        per_image: A row for each image, above the mean.
    """
    style = reports.choose_style(format, json, output, keep=data)

    from unweather import evaluation, hardware

    hardware.keep_freed_memory()
    with terminal.progress_bar(1) as show:
        scores = evaluation.evaluate(
            data,
            model,
            targets=targets,
            degrade=degrade,
            seed=seed,
            protocol=protocol,
            border=border,
            window=window,
            scale=scale,
            progress=lambda share: show(share, "scoring"),
            fix=fix,
            memory=memory,
            device=device,
            precision=precision,
        )
    reports.deliver(scores.table(per_image or style == "csv"), scores.as_dict(), style, output)
