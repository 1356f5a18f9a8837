"""The network that reads haze and darkness, and their transforms, from a thumbnail."""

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
from unweather.models.priornet.transforms import Brightening, Dehazing

THUMBNAIL = 128
ATTENTIONS: dict[str, Callable[[int], nn.Module]] = {
    "histogram": HistogramAttention,
    "condensed": partial(CondensedAttention, cell=2, spatial_squeeze=1, slices=1),
    "frequency": partial(FrequencyAttention, frequencies="low16", reduction=4),
}
_USUAL_BRIGHTNESS = 0.4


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
