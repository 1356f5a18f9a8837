"""One survey that follows the frames of a clip smoothly, so that brightness cannot flicker."""

import math
from collections.abc import Callable

import numpy as np

from unweather import media
from unweather.media import Page, Pixels
from unweather.models.priornet import Survey

# In milliseconds of the clip.
_LOOK_EVERY, _MEMORY = 200.0, 1000.0
_CELLS, _POINTS = 8, 12
_CUT = 0.3
_STILL = 0.012  # the mean change of the outline that noise alone may cause


class Follower:
    """Gives each page its survey. Pages that are not frames, and those after a cut, start anew."""

    def __init__(self, survey: Callable[[Page], Survey | None]) -> None:
        self.survey = survey
        self.current: Survey | None = None
        self.latest: Survey | None = None
        self.outline: Pixels | None = None
        self.coloured_for: Pixels | None = None
        self.waited = 0.0

    def __call__(self, page: Page) -> Survey | None:
        if page.duration is None:
            return self.survey(page)
        before, self.outline = self.outline, _outline(page)
        if before is None or _is_cut(before, self.outline):
            self.current = self.latest = self.survey(page)
            self.coloured_for, self.waited = self.outline, 0
        elif self.current is not None:
            elapsed = page.duration or _LOOK_EVERY / 2  # as browsers play a GIF that says 0
            self.waited += elapsed
            if self.waited >= _LOOK_EVERY:
                self._look_again(page, self.outline)
            assert self.latest is not None
            self.current = self.current.toward(self.latest, -math.expm1(-elapsed / _MEMORY))
        return self.current

    def _look_again(self, page: Page, outline: Pixels) -> None:
        """A still scene keeps its colours, which its noise would otherwise move about."""
        kept, self.latest, self.waited = self.latest, self.survey(page), 0
        if kept and self.latest and np.abs(outline - self.coloured_for).mean() < _STILL:
            self.latest = self.latest.coloured_as(kept)
        else:
            self.coloured_for = outline


def _outline(page: Page) -> Pixels:
    """The mean colours of a coarse grid, in which noise and small movements are lost."""
    count = _CELLS * _POINTS
    rows, columns = (np.arange(count) * side // count for side in page.pixels.shape[:2])
    points = media.to_float(page.pixels[rows[:, None], columns, : page.colours])
    return np.asarray(points.reshape(_CELLS, _POINTS, _CELLS, _POINTS, -1).mean((1, 3)))


def _is_cut(before: Pixels, after: Pixels) -> bool:
    """Judged against the contrast, so that cuts between dark or hazy scenes count too."""
    contrast = before.std((0, 1)).mean() + after.std((0, 1)).mean()
    return bool(np.abs(after - before).mean() > _CUT * contrast + 0.015)
