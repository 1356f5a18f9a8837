"""Cutting a picture into overlapping tiles that fit in memory."""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unweather.models import Contract

_BLENDED_MARGIN = 32


class Span(NamedTuple):
    """Along one axis: what the network is given, and the part of that which is kept."""

    given: slice
    kept: slice

    @property
    def within(self) -> slice:
        return slice(self.kept.start - self.given.start, self.kept.stop - self.given.start)

    def scaled(self, scale: int) -> Span:
        return Span(*(slice(part.start * scale, part.stop * scale) for part in self))


def plan_tiles(
    height: int, width: int, limit: int, contract: Contract
) -> tuple[list[Span], list[Span]]:
    """The rows and columns that cover a picture with the least work, in tiles of at most `limit`
    pixels. That must be at least `smallest_tile`."""
    pairs = product(_cuts(height, contract), _cuts(width, contract))
    down, across = min(
        (pair for pair in pairs if pair[0].side * pair[1].side <= limit),
        key=lambda pair: pair[0].work * pair[1].work,
    )
    return _spans(height, down.step, contract), _spans(width, across.step, contract)


def blend_shares(span: Span, spans: list[Span]) -> NDArray[np.float32]:
    """How much one of the spans counts at each of its places. Together they count 1 everywhere."""
    places = np.arange(span.given.start, span.given.stop, dtype=np.float32) + 0.5

    def weight(other: Span) -> NDArray[np.float32]:
        inside = np.minimum(places - other.given.start, other.given.stop - places)
        # Squared, to distrust the pixels next to a tile's edge.
        return np.asarray(inside.clip(0, 2 * _BLENDED_MARGIN) ** 2)

    return np.asarray(weight(span) / sum(map(weight, spans)))


def smallest_tile(height: int, width: int, contract: Contract) -> int:
    down, across = (min(cut.side for cut in _cuts(side, contract)) for side in (height, width))
    return down * across


class _Cut(NamedTuple):
    step: int
    side: int  # of the longest piece, with its overlap and padding
    work: int


def _cuts(length: int, contract: Contract) -> list[_Cut]:
    """The even ways to cut one axis on the network's grid, the fewest pieces first."""
    cells = -(-length // contract.multiple)
    padded, cuts = cells * contract.multiple, []
    for share in sorted({-(-cells // count) for count in range(1, cells + 1)}, reverse=True):
        step = share * contract.multiple
        sides = [span.given.stop - span.given.start for span in _spans(padded, step, contract)]
        cuts.append(_Cut(step, max(sides), sum(sides)))
    return cuts


def _spans(length: int, step: int, contract: Contract) -> list[Span]:
    reach = _BLENDED_MARGIN if contract.reach is None else contract.reach
    reach += -reach % contract.multiple
    return [
        Span(
            slice(max(0, start - reach), min(length, start + step + reach)),
            slice(start, min(length, start + step)),
        )
        for start in range(0, length, step)
    ]
