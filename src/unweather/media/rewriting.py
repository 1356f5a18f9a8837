"""Copying a file with new pixels, in three steps that can overlap with those of other files."""

import os
import stat
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from unweather import extras
from unweather.errors import FileError, UnweatherError, UsageError
from unweather.media.files import format_for, read, write
from unweather.media.picture import Page, Pixels
from unweather.media.video import is_video

Progress = Callable[[float], None]
Change = Callable[[Page, Progress | None], Pixels]


def check_conversion(source: Path, target: Path) -> None:
    # The other containers cannot hold rotation, nor every time and sound.
    fitting = dict.fromkeys([".mp4", ".m4v", ".mov", ".mkv", ".webm", source.suffix.lower()])
    if is_video(source) and target.suffix.lower() not in fitting:
        raise UsageError(f"{target}: this video can be written as {' '.join(fitting)}")
    if not is_video(source) and target.suffix.lower() != source.suffix.lower():
        format_for(target)


class Rewrite:
    """Building it reads a picture; `apply` changes it; `finish` writes it. A video is streamed.

    The format stays, unless the target's suffix is another. `new_change` is called for each
    sequence of pages, so that a change may remember the frames before.
    """

    def __init__(self, source: Path, target: Path, new_change: Callable[[], Change]) -> None:
        self.source, self.target, self.new_change = source, target, new_change
        check_conversion(source, target)
        if is_video(source) and (advice := extras.missing("video")):
            raise FileError(f"{source}: {advice}")
        self.picture = None if is_video(source) else read(source)
        try:
            # A private photo's copy is private too.
            self.mode = source.stat().st_mode & 0o666 | stat.S_IWUSR
        except OSError as error:
            raise FileError(f"{source}: cannot be read: {error.strerror}") from error
        if os.path.exists(real := os.path.realpath(target)) and source.samefile(real):
            raise FileError(f"{source}: an input is never written over; name another output")

    def apply(self, progress: Progress | None = None) -> None:
        progress = progress or (lambda share: None)
        if self.picture is None:
            from unweather.media.video.recoding import recode

            def for_track() -> Callable[[Page], Pixels]:
                return partial(self._change, self.new_change(), None)

            recode(self.source, self.target, self.mode, for_track, progress)
            return
        pages, change = self.picture.pages, self.new_change()
        for index, page in enumerate(pages):

            def report(share: float, before: int = index) -> None:
                progress((before + share) / len(pages))

            pages[index] = page.with_pixels(self._change(change, report, page))
            if (page.bits or 8) < 8 and not np.array_equal(pages[index].pixels, page.pixels):
                pages[index] = replace(pages[index], bits=None)

    def finish(self) -> None:
        if self.picture is not None:
            same = self.target.suffix.lower() == self.source.suffix.lower()
            write(self.picture, self.target, self.picture.format if same else None, self.mode)

    def _change(self, change: Change, progress: Progress | None, page: Page) -> Pixels:
        try:
            return change(page, progress)
        except UnweatherError as error:
            raise FileError(f"{self.source}: {error}") from error
