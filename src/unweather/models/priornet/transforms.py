"""Smooth colour transforms against haze and darkness, which any tile of a picture can take."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unweather import ops

_LEAST_TRANSMISSION = 0.12
_MOST_STRETCH = 2.5  # beyond this, real fog turns into darkness and blocks
_MOST_IN_UNEVEN_FOG = 1.2
_SHADE_CELLS = 4
_DIMMEST_CLEARED, _DIMMEST_SHADE, _MOST_LIFT = 0.36, 0.2, 2.0
# Each of these is where something is not so at all, and where it is wholly so.
_DULL = (0.8, 0.7)  # the airlight
_FEATURELESS = (0.01, 0.006)  # the usual step between a thumbnail's pixels
_MOSTLY_FOG = (0.011, 0.008)  # the same, over the whole picture
_UNEVEN = (0.07, 0.1)  # the spread in brightness of the featureless parts
_DARKENED = (0.06, 0.12)  # by how much a single airlight would darken them
_OPEN_AIR = (0.08, 0.18)  # the share of the picture that is bright and featureless
_SMOGGY = (0.03, 0.07)  # by how much its red or its green exceeds its blue


class Place(NamedTuple):
    """Where the rows and the columns of a tile lie, from 0 to 1 over the whole picture."""

    down: Tensor
    across: Tensor


class Dehazing(NamedTuple):
    """Undoes I = J t + A (1 - t). Two maps give t at each place, and its slope with brightness.

    A map of `shade` may dim A, and `most` may hold 1 / t - 1 lower than usual. Then a curve that
    spares black and white may `lift` the tones between them.
    """

    maps: Tensor
    airlight: Tensor
    lift: Tensor | None = None
    shade: Tensor | None = None
    most: Tensor | None = None

    def __call__(self, image: Tensor, place: Place, gate: Tensor) -> Tensor:
        level, slope = _spread(self.maps, place).chunk(2, 1)
        veil = torch.addcmul(level, slope, image.mean(1, keepdim=True) - 0.5).sigmoid()
        stretch = 1 / (1 - (1 - _LEAST_TRANSMISSION) * veil) - 1
        stretch = (
            stretch.clamp(max=_MOST_STRETCH) if self.most is None else stretch.minimum(self.most)
        )
        light = self.airlight if self.shade is None else self.airlight * _spread(self.shade, place)
        clear = torch.addcmul(image, image - light, stretch * gate)
        if self.lift is None:
            return clear
        lift = self.lift * gate
        return clear * (1 + lift) / (1 + lift * clear.clamp(0, 1))

    def fitted_to(self, thumbnail: Tensor) -> Dehazing:
        """With the rules that real haze needs, and that made-up haze does not teach."""
        return self.lit_as(thumbnail).shaded_as(thumbnail).exposed_for(thumbnail)

    def lit_as(self, thumbnail: Tensor) -> Dehazing:
        """Where a picture shows its own airlight, any other would darken the fog or colour it.

        One that is nearly all fog does. A yellow or green sky shows at least its tint.
        """
        grey = thumbnail.mean(1, keepdim=True)
        above = grey - _mean(grey)
        bright = (100 * (above - 0.8 * _mean(above.abs()))).sigmoid()
        smooth, step = _texture(grey)
        own = _mean(thumbnail, bright).to(self.airlight.dtype)
        smoggy = ramp(own[:, :2].amax(1, keepdim=True) - own[:, 2:], _SMOGGY)
        smoggy = smoggy * ramp(_mean(smooth * bright), _OPEN_AIR)
        tinted = own + (self.airlight - own).mean(1, keepdim=True)
        foggy = ramp(step, _FEATURELESS).to(own.dtype)
        return self._replace(airlight=self.airlight.lerp(tinted, smoggy).lerp(own, foggy))

    def shaded_as(self, thumbnail: Tensor) -> Dehazing:
        """Thick fog is dimmer away from the sun, and one airlight would take that for dark things.

        There the airlight goes halfway to the fog's own brightness, and the stretch is milder.
        """
        before, after = self._greys(thumbnail)
        smooth, step = _texture(before)
        fog = smooth + 1e-3
        spread = (_mean((before - _mean(before, fog)).square(), fog) + 1e-8).sqrt()
        uneven = ramp(step, _MOSTLY_FOG) * ramp(spread, _UNEVEN)
        uneven = uneven * ramp(_mean(before - after, fog), _DARKENED)
        cell = thumbnail.shape[2] // _SHADE_CELLS
        own = F.avg_pool2d(before * fog, cell) / F.avg_pool2d(fog, cell)
        dimmer = (1 - own / self.airlight.mean(1, keepdim=True).clamp(min=0.01)).clamp(min=0.0)
        most = _MOST_STRETCH + uneven * (_MOST_IN_UNEVEN_FOG - _MOST_STRETCH)
        return self._replace(shade=1 - uneven * dimmer / 2, most=most)

    def exposed_for(self, thumbnail: Tensor) -> Dehazing:
        """A camera exposes for the fog, so the scene behind it is often too dark to look at.

        A picture keeps a least brightness, and so does its darker half, however bright the sky.
        On a dull day, it keeps all that it had.
        """
        before, after = self._greys(thumbnail)
        level, dull = _mean(before), ramp(self.airlight.mean(1, keepdim=True), _DULL)
        wanted = level.clamp(max=_DIMMEST_CLEARED).lerp(level.clamp(max=0.9), dull)
        shade = (30 * (level - before)).sigmoid()
        for_shade = _lift(_mean(after, shade), _mean(before, shade).clamp(max=_DIMMEST_SHADE))
        return self._replace(lift=_lift(_mean(after), wanted).maximum(for_shade))

    def _greys(self, thumbnail: Tensor) -> tuple[Tensor, Tensor]:
        """Before and after."""
        place = place_of(thumbnail, 0, 0, *thumbnail.shape[2:])
        clear = self(thumbnail, place, thumbnail.new_ones(())).clamp(0.01, 1.0)
        return thumbnail.mean(1, keepdim=True).to(clear.dtype), clear.mean(1, keepdim=True)


class Brightening(NamedTuple):
    """A map of the gain's logarithm, then a colour matrix, a black level and a soft shoulder."""

    maps: Tensor
    matrix: Tensor
    black: Tensor
    shoulder: Tensor

    def __call__(self, image: Tensor, place: Place, gate: Tensor) -> Tensor:
        mixed = (image[:, :, None] * self.matrix).sum(1)
        light = torch.addcmul(self.black, _spread(self.maps, place).exp(), mixed)
        bright = light * (1 + self.shoulder) / (1 + self.shoulder * light.clamp(min=0))
        return torch.addcmul(image, bright - image, gate)


def place_of(tile: Tensor, top: int, left: int, height: int, width: int) -> Place:
    """For a tile whose corner is at `top` and `left` in a picture of that size."""
    down, across = (
        (torch.arange(side, dtype=ops.precise_type(tile), device=tile.device) + start + 0.5) / whole
        for side, start, whole in zip(tile.shape[2:], (top, left), (height, width), strict=True)
    )
    return Place(down, across)


def ramp(x: Tensor, ends: tuple[float, float]) -> Tensor:
    return ((x - ends[0]) / (ends[1] - ends[0])).clamp(0.0, 1.0)


def _spread(maps: Tensor, place: Place) -> Tensor:
    """Enlarged with Gaussian weights, which leave none of the creases that linear ones show."""
    cells = maps.shape[2]
    centres = torch.arange(cells, dtype=maps.dtype, device=maps.device) + 0.5
    down, across = (
        (-1.5 * (axis[:, None] * cells - centres).square()).clamp(min=-30).softmax(1)
        for axis in place
    )
    with ops.without_autocast(maps):
        return down.to(maps.dtype) @ maps @ across.to(maps.dtype).T


def _texture(grey: Tensor) -> tuple[Tensor, Tensor]:
    """How featureless each place is, and the usual step between the pixels of the whole."""
    # The root keeps a few strong edges, such as a caption's, from counting for much.
    roots = ((grey[..., 1:, 1:] - grey[..., :-1, :-1]).abs() + 1e-6).sqrt()
    smooth = ramp(F.avg_pool2d(roots, 5, 1, 2).square(), _FEATURELESS)
    return F.pad(smooth, (1, 0, 1, 0)), _mean(roots).square()


def _mean(x: Tensor, weights: Tensor | None = None) -> Tensor:
    return x.mean((2, 3), keepdim=True) if weights is None else _mean(x * weights) / _mean(weights)


def _lift(level: Tensor, wanted: Tensor) -> Tensor:
    return ((wanted - level) / (level * (1 - wanted))).clamp(0.0, _MOST_LIFT)
