"""Cutting a picture into overlapping tiles that fit in memory."""

from typing import NamedTuple

from unweather.models import Contract


class Span(NamedTuple):
    """Along one axis: what the network is given, and the part of that which is kept."""

    given: slice
    kept: slice

    @property
    def within(self) -> slice:
        return slice(self.kept.start - self.given.start, self.kept.stop - self.given.start)


def plan_tiles(height: int, width: int, limit: int, contract: Contract) -> list[tuple[Span, Span]]:
    """The (rows, columns) that cover a picture with the least work, none over `limit` pixels.

    Empty if even the smallest tile is over the limit.
    """
    rows, columns = _cuts(height, contract), _cuts(width, contract)
    fitting = [
        (down, across) for down in rows for across in columns if down.side * across.side <= limit
    ]
    if not fitting:
        return []
    down, across = min(fitting, key=lambda pair: pair[0].work * pair[1].work)
    return [
        (row, column)
        for row in _spans(height, down.step, contract)
        for column in _spans(width, across.step, contract)
    ]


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
    reach = contract.reach + -contract.reach % contract.multiple
    return [
        Span(
            slice(max(0, start - reach), min(length, start + step + reach)),
            slice(start, min(length, start + step)),
        )
        for start in range(0, length, step)
    ]
