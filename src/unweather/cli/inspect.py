import io
import re
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from unweather.cli import options, terminal
from unweather.errors import UsageError
from unweather.storage import write_atomically


def inspect(
    image: Path,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    model: options.Model = "priornet",
    at: str | None = None,
    layer: str | None = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw what the priors and a model's attention see in a picture.

    Args:
        output: A folder. By default photo.jpg gets photo.inspected/.
        at: X,Y of the pixel whose attention is shown. By default one on a clear edge.
        layer: The layer to show, by name. By default the first of each kind.
    """
    place = re.fullmatch(r"\(? *(\d+) *[, ] *(\d+) *\)?", at or "")
    if at is not None and not place:
        raise UsageError("--at reads like 120,80: pixels from the left, and from the top")

    from unweather import visualize

    pixel = (int(place[1]), int(place[2])) if place else None
    for name, picture in visualize.inspect(image, model, at=pixel, layer=layer).items():
        target = (output or image.with_suffix(".inspected")) / f"{name}.png"
        if target.exists() and (not overwrite or target.samefile(image)):
            terminal.say(f"{target}: skipped, as it exists; --overwrite replaces all but the input")
            continue
        saved = io.BytesIO()
        picture.save(saved, "PNG", compress_level=3)
        write_atomically(target, saved.getvalue())
        terminal.print_path(target)
