"""The shipped network: a U-Net with dense convolutions on large maps and attention on small ones.

Nothing in it looks at the whole image, so tiles that overlap by its reach give the untiled result.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unweather import ops
from unweather.layers import HogAttention, ResidualBlock
from unweather.models.contract import Contract

# Damage is small beside the picture. These bring the features and the correction to unit scale.
_INPUT_GAIN = 4.0
_OUTPUT_GAIN = 1 / 4
# A constant in place of each image's own mean, which would differ from tile to tile.
_TYPICAL_ENERGY = 0.02
_HOG_REACH = 4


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
    """

    widths: tuple[int, ...] = (48, 96, 128)
    encoder_blocks: tuple[int, ...] = (1, 1, 1)
    decoder_blocks: tuple[int, ...] = (1, 2, 1)
    windows: tuple[int, ...] = (0, 8, 4)
    heads: int = 2
    bins: int = 8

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
        values = 20 + 5 * max(width // 4 ** (level + 1) for level, width in enumerate(self.widths))
        return Contract(multiple, _round_up(reach, multiple), values, float32_images=True)


def _round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


class _Level(nn.Module):
    """One level of the U-Net, with all the levels below inside it."""

    def __init__(self, config: PriorNetConfig, index: int) -> None:
        super().__init__()
        width, window = config.widths[index], config.windows[index]
        self.encoder = nn.Sequential(
            *(ResidualBlock(width) for _ in range(config.encoder_blocks[index]))
        )
        self.attention = HogAttention(width, config.heads, window, config.bins) if window else None
        self.norm = nn.LayerNorm(width) if window else nn.Identity()
        self.below: _Level | None = None
        if index + 1 < len(config.widths):
            self.down = nn.Conv2d(width, config.widths[index + 1], 2, stride=2)
            self.below = _Level(config, index + 1)
            self.up = nn.Linear(config.widths[index + 1], 4 * width, bias=False)
        self.decoder = nn.Sequential(
            *(ResidualBlock(width) for _ in range(config.decoder_blocks[index]))
        )

    def forward(self, x: Tensor, image: Tensor, histogram: Tensor | None = None) -> Tensor:
        x = self.encoder(x)
        if histogram is not None:
            histogram = F.avg_pool2d(histogram, 2)
        elif self.attention is not None:
            guide = F.avg_pool2d(image.detach(), image.shape[2] // x.shape[2])
            histogram = ops.hog(guide, self.attention.bins, _TYPICAL_ENERGY)
        if self.below is not None:
            coarse = self.below(self.down(x), image, histogram)
            x = _add_blocks(x, self.up(coarse.permute(0, 2, 3, 1)))
        if self.attention is not None:
            normal = self.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
            x = x + self.attention(normal, histogram=histogram)
        result: Tensor = self.decoder(x)
        return result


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
        self.local = _Level(config, 0)
        self.head = nn.Conv2d(config.widths[0], 12, 3, padding=1)
        # Start close to doing nothing.
        with torch.no_grad():
            for parameter in self.head.parameters():
                parameter.mul_(0.01)

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[2:]
        image = ops.pad_to_multiple(image, self.contract.multiple)
        image = image.contiguous(memory_format=torch.channels_last)
        # The image may be more precise than the weights: only the correction is then rounded.
        centred = (image - 0.5).mul_(_INPUT_GAIN).to(self.stem.weight.dtype)
        centred = _as_blocks(centred).flatten(3).permute(0, 3, 1, 2)
        correction = self.head(self.local(self.stem(centred), image))
        restored = _add_blocks(image, correction.permute(0, 2, 3, 1), _OUTPUT_GAIN)
        return restored[:, :, :height, :width]
