"""The shipped network: a U-Net with dense convolutions on large maps and attention on small ones.

Nothing in it looks at the whole image, so tiles that overlap by its reach give the untiled result.
"""

from dataclasses import dataclass
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unweather import ops
from unweather.layers import HogAttention, ResidualBlock
from unweather.layers.parts import ChannelNorm
from unweather.models.contract import Contract

# Damage is small beside the picture. These bring the features and the correction to unit scale.
_INPUT_GAIN = 4.0
_OUTPUT_GAIN = 1 / 4
# A constant in place of each image's own mean, which would differ from tile to tile.
_TYPICAL_ENERGY = 0.02
_HOG_REACH = 4
_BAND_PIXELS = 8192


@dataclass(frozen=True)
class PriorNetConfig:
    """One entry for each level. The first is at half resolution, and each halves the last.

    Attributes:
        widths: Channels. Multiples of 16 run fastest.
        encoder_blocks: Residual blocks before the levels below and the level's attention.
        decoder_blocks: Residual blocks after them.
        windows: The side of the attention windows, or 0 for no attention.
        heads: Attention heads, at every level that has them.
        bins: Orientations in the histogram.
        clipped: It is trained on values from 0 to 1 alone, and not on unclipped noise.
    """

    widths: tuple[int, ...] = (48, 96, 128)
    encoder_blocks: tuple[int, ...] = (1, 1, 1)
    decoder_blocks: tuple[int, ...] = (1, 2, 1)
    windows: tuple[int, ...] = (0, 8, 4)
    heads: int = 2
    bins: int = 8
    clipped: bool = True

    def __post_init__(self) -> None:
        per_level = (self.widths, self.encoder_blocks, self.decoder_blocks, self.windows)
        if not self.widths or len({len(values) for values in per_level}) > 1:
            raise ValueError("widths, the blocks and windows need one entry for each level")
        if min(*self.widths, self.heads, self.bins) < 1 or min(map(min, per_level)) < 0:
            raise ValueError("widths, heads and bins must be positive, and nothing negative")
        if any(window & (window - 1) for window in self.windows):
            raise ValueError("each window must be 0 or a power of two")

    @property
    def contract(self) -> Contract:
        levels = range(len(self.widths))
        multiple = max((2 << level) * max(1, self.windows[level]) for level in levels)
        # Walk back from the output, growing the margin that each step needs around a tile.
        margin, guide_scale, guide_margin = 2, 0, 0
        for level in levels:
            scale = 2 << level
            margin = _round_up(margin, scale) + 2 * scale * self.decoder_blocks[level]
            if self.windows[level]:
                margin = _round_up(margin, scale * self.windows[level])
                guide_scale, guide_margin = guide_scale or scale, margin
        margin += sum(2 * (2 << level) * self.encoder_blocks[level] for level in levels)
        reach = max(margin + 2, guide_margin + _HOG_REACH * guide_scale)
        values = 12 + 3 * max(width // 4 ** (level + 1) for level, width in enumerate(self.widths))
        return Contract(
            multiple,
            _round_up(reach, multiple),
            values,
            clipped=self.clipped,
            exact=False,
            channels_last=True,
            float32_images=True,
        )


def _round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


class _Level(nn.Module):
    """The layers at one resolution, with the ways down to the next and back up."""

    def __init__(self, config: PriorNetConfig, index: int) -> None:
        super().__init__()
        width, window = config.widths[index], config.windows[index]
        self.encoder, self.decoder = (
            nn.ModuleList(ResidualBlock(width) for _ in range(counts[index]))
            for counts in (config.encoder_blocks, config.decoder_blocks)
        )
        self.attention = HogAttention(width, config.heads, window, config.bins) if window else None
        self.norm = ChannelNorm(width) if window else nn.Identity()
        if index + 1 < len(config.widths):
            self.down = nn.Conv2d(width, config.widths[index + 1], 2, stride=2)
            self.up = nn.Linear(config.widths[index + 1], 4 * width, bias=False)
        self.cell = max(2, window)

    def merge(self, x: Tensor, below: Tensor | None, histogram: Tensor | None) -> Tensor:
        """Add what the level below found, then attend. In inference this writes over x."""
        if torch.is_grad_enabled() or torch.compiler.is_compiling() or not x.is_cpu:
            return self._merge(x, below, histogram)
        # Nothing here crosses a window's edge, so it can go in bands that stay in the cache.
        rows = self.cell * max(1, _BAND_PIXELS // (self.cell * x.shape[0] * x.shape[3]))
        for top in range(0, x.shape[2], rows):
            band, half = slice(top, top + rows), slice(top // 2, (top + rows) // 2)
            x[:, :, band] = self._merge(
                x[:, :, band],
                None if below is None else below[:, :, half],
                None if histogram is None else histogram[:, :, band],
            )
        return x

    def _merge(self, x: Tensor, below: Tensor | None, histogram: Tensor | None) -> Tensor:
        if below is not None:
            x = _add_blocks(x, self.up(below.permute(0, 2, 3, 1)))
        if self.attention is not None:
            x = x + self.attention(self.norm(x), histogram=histogram)
        return x


def _as_blocks(x: Tensor) -> Tensor:
    """View (B, C, H, W) as (B, H/2, W/2, 2, 2, C). Channels-last, this moves runs of 2C values."""
    batch, channels, height, width = x.shape
    return x.view(batch, channels, height // 2, 2, width // 2, 2).permute(0, 2, 4, 3, 5, 1)


def _add_blocks(x: Tensor, blocks: Tensor, gain: float = 1.0) -> Tensor:
    """Add (B, H/2, W/2, 4C) to (B, C, H, W): a pixel shuffle and a sum in one pass."""
    total = _as_blocks(x).add(blocks.unflatten(3, (2, 2, -1)), alpha=gain)
    return total.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


class PriorNet(nn.Module):
    """Maps damaged (B, 3, H, W) in [0, 1], of any size, to the restored image."""

    def __init__(self, config: PriorNetConfig) -> None:
        super().__init__()
        self.config = config
        self.contract = config.contract
        self.stem = nn.Conv2d(12, config.widths[0], 3, padding=1)
        self.levels = nn.ModuleList(_Level(config, index) for index in range(len(config.widths)))
        self.head = nn.Conv2d(config.widths[0], 12, 3, padding=1)
        # Start close to doing nothing.
        with torch.no_grad():
            for parameter in self.head.parameters():
                parameter.mul_(0.01)

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[2:]
        image = ops.pad_to_multiple(image, self.contract.multiple)
        image = image.contiguous(memory_format=torch.channels_last)
        correction = self.head(self._local_branch(image)).permute(0, 2, 3, 1)
        return _add_blocks(image, correction, _OUTPUT_GAIN)[:, :, :height, :width]

    def _local_branch(self, image: Tensor) -> Tensor:
        # One name for all the maps, so that each is freed as soon as it has been used.
        x: Tensor = _as_blocks(image).flatten(3).permute(0, 3, 1, 2)
        # The image may be more precise than the weights: only the correction is then rounded.
        x = self.stem((x - 0.5).mul_(_INPUT_GAIN).to(self.stem.weight.dtype))
        levels, skips = cast(list[_Level], list(self.levels)), []
        for level in levels:
            for block in level.encoder:
                x = block(x)
            if level is not levels[-1]:
                skips.append(x)
                x = level.down(x)
        histograms = self._histograms(image)
        for level in reversed(levels):
            if level is levels[-1]:
                x = level.merge(x, None, histograms.pop())
            else:
                x = level.merge(skips.pop(), x, histograms.pop())
            for block in level.decoder:
                x = block(x)
        return x

    def _histograms(self, image: Tensor) -> list[Tensor | None]:
        """For each level: computed at the first that has attention, and pooled from there on."""
        histogram: Tensor | None = None
        histograms = []
        for index, window in enumerate(self.config.windows):
            if histogram is not None:
                histogram = F.avg_pool2d(histogram, 2)
            elif window:
                guide = F.avg_pool2d(image.detach(), 2 << index)
                histogram = ops.hog(guide, self.config.bins, _TYPICAL_ENERGY)
            histograms.append(histogram)
        return histograms
