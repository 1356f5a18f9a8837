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
            The kinds are noise, camera, pushed, jpeg, rain, snow, raindrops, haze, fog, blur,
            defocus, motion, dark, sharpen and downscale.
        output: A file or a folder. By default photo.png becomes photo.degraded.png. Unless a file
            is named, lossy formats become PNG, which adds no damage of its own.
        seed: The damage depends on this and on each photo's name.
    """
    from unweather import degradations, media
    from unweather.cli import jobs, planning
    from unweather.data.pages import damage_page

    chain = degradations.Chain(spec)

    def begin(job: planning.Job) -> media.Rewrite:
        random = degradations.generator_for(job.source.stem, seed)

        def change(page: media.Page, progress: media.Progress | None) -> media.Pixels:
            return damage_page(page, chain, random).pixels

        return media.Rewrite(*job, lambda: change)

    return jobs.run(planning.plan(inputs, output, "degraded", lossless=True), begin, overwrite)
