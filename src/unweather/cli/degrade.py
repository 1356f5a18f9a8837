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
        spec: Kinds of damage joined by +, such as noise:sigma=25 or rain+jpeg:quality=30..60.
            The kinds are noise, camera, jpeg, rain, snow, raindrops, haze, blur, defocus, motion,
            dark and downscale.
        output: A file or a folder. By default photo.png becomes photo.degraded.png. Unless a file
            is named, lossy formats become PNG, which adds no damage of its own.
        seed: The damage depends on this and on each photo's name.
    """
    from unweather import degradations, media
    from unweather.cli import jobs
    from unweather.data.pages import damage_page

    chain = degradations.Chain(spec)

    def damage_file(job: jobs.Job, report: media.Progress) -> None:
        random = degradations.generator_for(job.source.stem, seed)
        media.rewrite(*job, lambda page, _: damage_page(page, chain, random).pixels, report)

    return jobs.run(jobs.plan(inputs, output, "degraded", lossless=True), damage_file, overwrite)
