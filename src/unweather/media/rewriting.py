"""Copying a file with new pixels."""

import os
import stat
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from unweather.errors import FileError, UnweatherError
from unweather.media.files import format_for, read, write
from unweather.media.picture import Page, Pixels

Progress = Callable[[float], None]


def rewrite(
    source: Path,
    target: Path,
    change: Callable[[Page, Progress | None], Pixels],
    progress: Progress | None = None,
) -> None:
    """Pass each page through `change`. The format stays, unless the target's suffix is another."""
    format = None if target.suffix.lower() == source.suffix.lower() else format_for(target).name
    picture = read(source)
    if os.path.exists(real := os.path.realpath(target)) and source.samefile(real):
        raise FileError(f"{source}: an input is never written over; name another output")
    pages = picture.pages
    for index, page in enumerate(pages):

        def report(share: float, before: int = index) -> None:
            if progress:
                progress((before + share) / len(pages))

        try:
            pages[index] = page.with_pixels(change(page, report))
        except UnweatherError as error:
            raise FileError(f"{source}: {error}") from error
        if (page.bits or 8) < 8 and not np.array_equal(pages[index].pixels, page.pixels):
            pages[index] = replace(pages[index], bits=None)
    del page  # or the old pixels would stay in memory while the new ones are coded
    # A private photo's copy is private too.
    mode = source.stat().st_mode & 0o666 | stat.S_IWUSR
    write(picture, target, format or picture.format, mode)
