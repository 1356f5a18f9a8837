"""Smooth colour transforms against haze and darkness, read from a thumbnail."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unweather import ops
from unweather.layers import (
    CondensedAttention,
    FrequencyAttention,
    HistogramAttention,
    ResidualBlock,
)
from unweather.layers.parts import ChannelNorm

THUMBNAIL = 128
ATTENTIONS: dict[str, Callable[[int], nn.Module]] = {
    "histogram": HistogramAttention,
    "condensed": partial(CondensedAttention, cell=2, spatial_squeeze=1, slices=1),
    "frequency": partial(FrequencyAttention, frequencies="low16", reduction=4),
}
_LEAST_TRANSMISSION = 0.12
_MOST_STRETCH = 2.5  # beyond this, real fog turns into darkness and blocks
_USUAL_BRIGHTNESS = 0.4
_DIMMEST_CLEARED, _MOST_LIFT = 0.36, 2.0
_FEATURELESS = (0.006, 0.01)  # the usual step between pixels, in fog alone and with a scene
_DULL = (0.7, 0.8)  # the airlight below which a day is dull, and above which not


class Place(NamedTuple):
    """Where the rows and the columns of a tile lie, from 0 to 1 over the whole picture."""

    down: Tensor
    across: Tensor


class Dehazing(NamedTuple):
    """Undoes I = J t + A (1 - t). Two maps give t at each place, and its slope with brightness.

    Then a curve that spares black and white may `lift` the tones between them.
    """

    maps: Tensor
    airlight: Tensor
    lift: Tensor | None = None

    def __call__(self, image: Tensor, place: Place, gate: Tensor) -> Tensor:
        level, slope = _spread(self.maps, place).chunk(2, 1)
        veil = torch.addcmul(level, slope, image.mean(1, keepdim=True) - 0.5).sigmoid()
        stretch = 1 / (1 - (1 - _LEAST_TRANSMISSION) * veil) - 1
        stretch = stretch.clamp(max=_MOST_STRETCH)
        clear = torch.addcmul(image, image - self.airlight, stretch * gate)
        if self.lift is None:
            return clear
        lift = self.lift * gate
        return clear * (1 + lift) / (1 + lift * clear.clamp(0, 1))

    def lit_as(self, thumbnail: Tensor) -> "Dehazing":
        """A picture that is nearly all fog shows its own airlight, which is better than a guess.

        Any other would turn that fog dark and give it a colour.
        """
        grey = thumbnail.mean(1, keepdim=True)
        mean = partial(torch.mean, dim=(2, 3), keepdim=True)
        steps = (grey[..., 1:, 1:] - grey[..., :-1, :-1]).abs()
        # The root keeps a few strong edges, such as a caption's, from counting for much.
        detail = mean((steps + 1e-6).sqrt()).square()
        share = ((_FEATURELESS[1] - detail) / (_FEATURELESS[1] - _FEATURELESS[0])).clamp(0.0, 1.0)
        above = grey - mean(grey)
        brighter = (100 * (above - mean(above.abs()) * 0.8)).sigmoid()
        own = mean(thumbnail * brighter) / mean(brighter)
        return self._replace(airlight=self.airlight.lerp(own, share))

    def exposed_for(self, thumbnail: Tensor) -> "Dehazing":
        """A camera exposes for the fog, so the scene behind it is often too dark to look at.

        A picture keeps a least brightness. On a dull day, it keeps all that it had.
        """
        place = place_of(thumbnail, 0, 0, THUMBNAIL, THUMBNAIL)
        clear = self(thumbnail, place, thumbnail.new_ones(())).clamp(0.01, 1.0)
        before, after = (each.mean((1, 2, 3), keepdim=True) for each in (thumbnail, clear))
        airlight = self.airlight.mean(1, keepdim=True)
        dull = ((_DULL[1] - airlight) / (_DULL[1] - _DULL[0])).clamp(0, 1)
        wanted = before.clamp(max=_DIMMEST_CLEARED).lerp(before.clamp(max=0.9), dull)
        return self._replace(
            lift=((wanted - after) / (after * (1 - wanted))).clamp(0.0, _MOST_LIFT)
        )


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


class Reading(NamedTuple):
    """`odds` (B, 2) are the log-odds of haze and of darkness."""

    odds: Tensor
    dehazing: Dehazing
    brightening: Brightening


class ColourNet(nn.Module):
    """From thumbnails (B, 3, 128, 128), whatever their picture's proportions, to a `Reading`."""

    def __init__(self, width: int, attention: Sequence[str]) -> None:
        super().__init__()
        wide = 2 * width
        self.stem = nn.Conv2d(9, width, 4, stride=4)
        self.extremes = nn.Conv2d(19, width, 1)
        self.encoder = nn.Sequential(
            ResidualBlock(width), nn.Conv2d(width, wide, 2, stride=2), ResidualBlock(wide)
        )
        self.attention = nn.ModuleList(
            nn.Sequential(ChannelNorm(wide), ATTENTIONS[name](wide)) for name in attention
        )
        self.middle = ResidualBlock(wide)
        self.summary = nn.Sequential(
            nn.LayerNorm(3 * wide),
            nn.Linear(3 * wide, 2 * wide),
            nn.GELU(),
            nn.Linear(2 * wide, wide),
            nn.GELU(),
        )
        self.decoder = nn.Sequential(ResidualBlock(wide), ChannelNorm(wide))
        # Plain parameters, because Muon would move every output by as much, needed or not.
        self.to_maps = nn.Parameter(0.01 * torch.randn(3, wide, 1, 1))
        self.to_numbers = nn.Parameter(0.01 * torch.randn(19, wide))

    def forward(self, thumbnail: Tensor) -> Reading:
        exposure = _USUAL_BRIGHTNESS / (thumbnail.mean((1, 2, 3), keepdim=True) + 0.005)
        x = self.encoder(self._embed(thumbnail, exposure))
        for layer in self.attention:
            x = x + layer(x)
        x = self.middle(x)
        summary = self.summary(torch.cat([x.mean((2, 3)), x.amax((2, 3)), x.amin((2, 3))], 1))
        maps = F.conv2d(self.decoder(x + summary[..., None, None]), self.to_maps)
        maps, numbers = ops.precise(maps), ops.precise(F.linear(summary, self.to_numbers))
        parts = numbers[..., None, None].split([2, 3, 9, 3, 1, 1], 1)
        odds, airlight, matrix, black, shoulder, gain = parts
        identity = torch.eye(3, dtype=matrix.dtype, device=matrix.device)[..., None, None]
        return Reading(
            2 * odds.flatten(1) - 3,
            Dehazing(maps[:, :2] - 1, 0.85 + (airlight.mean(1, keepdim=True) + airlight) / 16),
            Brightening(
                (exposure.log() + gain / 4 + maps[:, 2:] / 8).clamp(-1, 5),
                identity + matrix.unflatten(1, (3, 3)) / 16,
                black / 32,
                F.softplus(shoulder - 1),
            ),
        )

    def _embed(self, thumbnail: Tensor, exposure: Tensor) -> Tensor:
        views = (4 * thumbnail - 2, (thumbnail * exposure).tanh() * 4 - 1.5)
        x = torch.cat([*views, (thumbnail.clamp(min=0) + 0.02).log() + 1], 1)
        x = x.to(self.stem.weight.dtype).contiguous(memory_format=torch.channels_last)
        # Haze lifts the darkest pixel of every region (He et al., CVPR 2009), and lies up high.
        extremes = torch.cat([F.max_pool2d(x, 4), -F.max_pool2d(-x, 4)], 1)
        height = torch.linspace(-1, 1, extremes.shape[2], dtype=x.dtype, device=x.device)
        extremes = torch.cat([extremes, height[:, None].expand_as(extremes[:, :1])], 1)
        embedded: Tensor = self.stem(x) + self.extremes(extremes)
        return embedded


def place_of(tile: Tensor, top: int, left: int, height: int, width: int) -> Place:
    """For a tile whose corner is at `top` and `left` in a picture of that size."""
    down, across = (
        (torch.arange(side, dtype=ops.precise_type(tile), device=tile.device) + start + 0.5) / whole
        for side, start, whole in zip(tile.shape[2:], (top, left), (height, width), strict=True)
    )
    return Place(down, across)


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
