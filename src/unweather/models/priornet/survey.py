"""The global branch: what is wrong with a whole picture, from a fixed number of its pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from unweather import ops
from unweather.fixes import COLOUR_FIXES, LOCAL_FIXES
from unweather.models.priornet.colour import THUMBNAIL, ColourNet
from unweather.models.priornet.detector import FOUND_IN_SAMPLES, Detector
from unweather.models.priornet.judge import HazeJudge
from unweather.models.priornet.transforms import Brightening, Dehazing, place_of, ramp

Pick = Callable[[Tensor, Tensor], Tensor]
"""Gives those rows and columns of a picture, as (B, 3, rows, columns) in at least float32."""

DETECTED = (*FOUND_IN_SAMPLES, *COLOUR_FIXES)
"""These are repaired only where they are found. The local branch judges the rest for itself."""

_POINTS = 4  # along each side of a thumbnail's pixel
_SAMPLE, _SAMPLES = 128, 4  # the side of a sample, and the most along each side of the picture
_STEEPNESS = 3.0
_SHUT = 1e-3
# Someone who names just one of them has seen it in the picture, which is evidence too.
_WHEN_NAMED = 4.0
_SHARPEST_SLACK = 4.0  # log-odds by which the sharpest samples may lag the mean
_PLAINLY_CLEAR = -3.0  # log-odds of haze below which the judge is not asked
_NIGHT = (0.3, 0.22)  # the mean brightness above which specks are no stars, and below which all


@dataclass(frozen=True)
class Survey:
    """All that the tiles of a batch of pictures share.

    Attributes:
        found: For each fix that was asked for, how far to make it: (B,) from 0 to 1.
        top, left: The corner of the tile that it is applied to.
    """

    height: int
    width: int
    found: dict[str, Tensor]
    brightening: Brightening | None = None
    dehazing: Dehazing | None = None
    top: int = 0
    left: int = 0

    @property
    def repairs(self) -> bool:
        return any(name in self.found for name in LOCAL_FIXES)

    @property
    def recolours(self) -> bool:
        return any(name in self.found for name in COLOUR_FIXES)

    @property
    def gates(self) -> Tensor:
        """For the local branch: (B, 5)."""
        shut = torch.zeros_like(next(iter(self.found.values())))
        return torch.stack([self.found.get(name, shut) for name in LOCAL_FIXES], 1)

    def at(self, top: int, left: int) -> Survey:
        return replace(self, top=top, left=left)

    def recolour(self, tile: Tensor) -> Tensor:
        """The tile with haze and darkness undone."""
        place = place_of(tile, self.top, self.left, self.height, self.width)
        for name, transform in (("dark", self.brightening), ("haze", self.dehazing)):
            if transform is not None and name in self.found:
                changed = transform(tile, place, self.found[name][:, None, None, None])
                # The local branch knows values from 0 to 1. What was beyond them stays there.
                tile = changed.clamp(tile.clamp(max=0), tile.clamp(min=1)).to(tile.dtype)
        return tile

    def toward(self, other: Survey, share: float) -> Survey:
        """That share of the way to the survey of another frame."""
        ours, theirs = ((each.found, each.brightening, each.dehazing) for each in (self, other))
        found, brightening, dehazing = tree_map(
            lambda a, b: None if a is None else a.lerp(b, share), ours, theirs
        )
        return replace(self, found=found, brightening=brightening, dehazing=dehazing)

    def coloured_as(self, other: Survey) -> Survey:
        gates = {name: gate for name, gate in other.found.items() if name in COLOUR_FIXES}
        return replace(other, found=self.found | gates)

    def without_shut_gates(self) -> Survey:
        """What was not found then costs no time, and changes no bit."""
        found = {name: gate for name, gate in self.found.items() if gate.max() > _SHUT}
        return replace(self, found=found)


class Surveyor(nn.Module):
    def __init__(self, width: int, attention: Sequence[str], thresholds: Sequence[float]) -> None:
        super().__init__()
        self.detector = Detector(width)
        self.colour = ColourNet(width, attention)
        self.judge: HazeJudge | None = None
        self.thresholds = dict(zip(DETECTED, thresholds, strict=True))

    def forward(self, pick: Pick, height: int, width: int, fixes: Sequence[str]) -> Survey:
        thumbnail = _thumbnail(pick, height, width).clamp(0, 1)
        found = {
            name: thumbnail.new_ones(thumbnail.shape[0]) for name in fixes if name not in DETECTED
        }
        lean = _WHEN_NAMED * (sum(name in fixes for name in DETECTED) == 1)
        if any(name in fixes for name in FOUND_IN_SAMPLES):
            odds = self.sample_odds(pick, height, width)
            if not lean:
                odds["snow"] = odds["snow"] - 16 * ramp(thumbnail.mean((1, 2, 3)), _NIGHT)
            found |= {name: self._gate(name, odds[name] + lean) for name in odds if name in fixes}
        survey = Survey(height, width, found)
        if "dark" in fixes:
            reading = self.colour(thumbnail)
            found["dark"] = self._gate("dark", reading.odds[:, 1] + lean)
            survey = replace(survey, brightening=reading.brightening)
            thumbnail = replace(survey, height=THUMBNAIL, width=THUMBNAIL).recolour(thumbnail)
        if "haze" in fixes:
            reading = self.colour(thumbnail)
            haze = self._haze_odds(thumbnail, reading.odds[:, 0])
            found["haze"] = self._gate("haze", haze + lean)
            survey = replace(survey, dehazing=reading.dehazing.fitted_to(thumbnail))
        return survey

    def sample_odds(self, pick: Pick, height: int, width: int) -> dict[str, Tensor]:
        """The log-odds of blur, rain and snow, from samples that are spread over the picture."""
        rows, columns = _runs(height), _runs(width)
        mosaic = pick(rows.flatten(), columns.flatten()).clamp(0, 1)
        grid = mosaic.unflatten(3, columns.shape).unflatten(2, rows.shape)
        samples = grid.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
        odds = ops.precise(self.detector(samples)).unflatten(0, (mosaic.shape[0], -1))
        means = dict(zip(FOUND_IN_SAMPLES, odds.mean(1).unbind(1), strict=True))
        # A sharp subject before a soft background is no blur, however small it is.
        sharpest = -(-odds[..., 0]).exp().mean(1).log()
        return means | {"blur": means["blur"].minimum(sharpest + _SHARPEST_SLACK)}

    def _haze_odds(self, thumbnail: Tensor, by_colour: Tensor) -> Tensor:
        """The two networks are wrong about different pictures."""
        if self.judge is None:
            return by_colour
        doubted = by_colour > _PLAINLY_CLEAR
        if ops.is_eager(thumbnail) and not doubted.any():
            return by_colour
        by_judge = ops.precise(self.judge(thumbnail))[:, 0]
        return torch.where(doubted, joint_odds(by_colour, by_judge), by_colour)

    def _gate(self, name: str, odds: Tensor) -> Tensor:
        return (_STEEPNESS * (odds - self.thresholds[name])).sigmoid()


def joint_odds(by_colour: Tensor, by_judge: Tensor) -> Tensor:
    return (by_colour + by_judge) / 2


def picker(images: Tensor) -> Pick:
    def pick(rows: Tensor, columns: Tensor) -> Tensor:
        return ops.precise(images[:, :, rows.to(images.device)[:, None], columns.to(images.device)])

    return pick


def _thumbnail(pick: Pick, height: int, width: int) -> Tensor:
    if ops.is_captured() or max(height, width) > THUMBNAIL:
        return F.avg_pool2d(pick(_points(height), _points(width)), _POINTS)
    # The same means, without repeating each pixel of a small picture many times.
    whole = pick(torch.arange(height), torch.arange(width))
    down, across = (
        F.one_hot(_points(side), side).to(whole).view(THUMBNAIL, _POINTS, side).mean(1)
        for side in (height, width)
    )
    with ops.without_autocast(whole):
        return down @ whole @ across.T


def _points(length: int) -> Tensor:
    count = _POINTS * THUMBNAIL
    return (2 * torch.arange(count) + 1) * length // (2 * count)


def _runs(length: int) -> Tensor:
    """The places along one side that the samples cover: (samples, side)."""
    least = torch.sym_min if isinstance(length, torch.SymInt) else min
    side = least(length, _SAMPLE)
    count = least(length // side, _SAMPLES)
    starts = (2 * torch.arange(count) + 1) * length // (2 * count) - side // 2
    # The detector halves its maps four times, so a small picture is mirrored to fit.
    places = starts[:, None] + torch.arange((side + 15) // 16 * 16)
    return ops.mirrored(places, length)
