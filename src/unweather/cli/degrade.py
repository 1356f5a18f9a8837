from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from unweather.cli import options


def degrade(
    inputs: list[Path],
    /,
    *,
    spec: Annotated[str, Parameter(name="--with")],
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    seed: int = 0,
    overwrite: options.Overwrite = False,
) -> int:
    """Damage clean photos, to make pairs for testing and training.

    Args:
        inputs: Photos, or folders of them.
        spec: Kinds of damage joined by +, from noise, camera, jpeg and rain, such as
            noise:sigma=25 or rain+jpeg:quality=30..60.
        output: A file or a folder. By default photo.png becomes photo.degraded.png.
        seed: The damage depends on this and on each photo's name.
    """
    from unweather import degradations, media
    from unweather.cli import jobs
    from unweather.errors import UsageError

    chain = degradations.Chain(spec)

    def damage_file(job: jobs.Job, report: media.Progress) -> None:
        random = degradations.generator_for(job.source.stem, seed)

        def damage_page(page: media.Page, _: media.Progress | None) -> media.Pixels:
            if page.cmyk:
                raise UsageError("damage is defined for grey and RGB; convert it from CMYK")
            damaged = replace(page, pixels=page.pixels.copy())
            colours = damaged.upright()[..., : page.colours]
            colours[...] = media.from_float(chain(media.to_float(colours), random), colours.dtype)
            return damaged.pixels

        media.rewrite(*job, damage_page, report)

    return jobs.run(jobs.plan(inputs, output, "degraded"), damage_file, overwrite)
