"""A U-Net with dense convolutions on large maps and attention on small ones.

The U-Net never looks at the whole image, so tiles that overlap by its reach, and share a `Survey`,
give the untiled result.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unweather import ops
from unweather.errors import UsageError
from unweather.fixes import LOCAL_FIXES, Fix, parse_fixes
from unweather.layers import HogAttention, ResidualBlock
from unweather.layers.parts import ChannelNorm, Conv3x3, Halving, is_hooked, linear
from unweather.models.priornet.config import PriorNetConfig
from unweather.models.priornet.judge import HazeJudge
from unweather.models.priornet.survey import Surveyor, picker

# Damage is small beside the picture. These bring the features and the correction to unit scale.
_INPUT_GAIN = 4.0
_OUTPUT_GAIN = 1 / 4
# A constant in place of each image's own mean, which would differ from tile to tile.
_TYPICAL_ENERGY = 0.02
_BAND_PIXELS = 8192


class _Level(nn.Module):
    """The layers at one resolution, with the ways down to the next and back up."""

    def __init__(self, config: PriorNetConfig, index: int) -> None:
        super().__init__()
        width, window = config.widths[index], config.windows[index]
        self.encoder, self.decoder = (
            nn.ModuleList(ResidualBlock(width) for _ in range(counts[index]))
            for counts in (config.encoder_blocks, config.decoder_blocks)
        )
        self.attention = (
            HogAttention(width, config.heads, window, config.bins, form=config.form)
            if window
            else None
        )
        self.norm = ChannelNorm(width) if window else nn.Identity()
        if index + 1 < len(config.widths):
            self.down = Halving(width, config.widths[index + 1])
            self.up = nn.Linear(config.widths[index + 1], 4 * width, bias=False)
        self.cell = max(2, window)

    def merge(
        self, x: Tensor, below: Tensor | None, histogram: Tensor | None, overwrite: bool
    ) -> Tensor:
        """Add what the level below found, then attend."""
        if not (overwrite and x.is_cpu):
            return self._merge(x, below, histogram)
        # Nothing here crosses a window's edge, so it can go in bands that stay in the cache.
        rows = self.cell * max(1, _BAND_PIXELS // (self.cell * x.shape[0] * x.shape[3]))
        for top in range(0, x.shape[2], rows):
            band, half = slice(top, top + rows), slice(top // 2, (top + rows) // 2)
            part = x[:, :, band]
            if below is not None:
                _as_blocks(part).add_(self._raised(below[:, :, half]).unflatten(3, (2, 2, -1)))
            if self.attention is not None:
                guide = None if histogram is None else histogram[:, :, band]
                part += self.attention(self.norm(part), histogram=guide)
        return x

    def _merge(self, x: Tensor, below: Tensor | None, histogram: Tensor | None) -> Tensor:
        if below is not None:
            x = _add_blocks(x, self._raised(below))
        if self.attention is not None:
            x = x + self.attention(self.norm(x), histogram=histogram)
        return x

    def _raised(self, below: Tensor) -> Tensor:
        return linear(self.up, below.permute(0, 2, 3, 1))


def _as_blocks(x: Tensor) -> Tensor:
    """View (B, C, H, W) as (B, H/2, W/2, 2, 2, C). Channels-last, this moves runs of 2C values."""
    batch, channels, height, width = x.shape
    return x.view(batch, channels, height // 2, 2, width // 2, 2).permute(0, 2, 4, 3, 5, 1)


def _add_blocks(x: Tensor, blocks: Tensor, gain: float = 1.0) -> Tensor:
    """Add (B, H/2, W/2, 4C) to (B, C, H, W): a pixel shuffle and a sum in one pass."""
    total = _as_blocks(x).add(blocks.unflatten(3, (2, 2, -1)), alpha=gain)
    return total.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


def _through(block: nn.Module, x: Tensor, overwrite: bool) -> Tensor:
    out: Tensor = block(x, True) if overwrite and type(block) is ResidualBlock else block(x)
    return out


def _condition(x: Tensor, gates: Tensor, table: Tensor, overwrite: bool) -> Tensor:
    """Nothing changes while every gate is open."""
    gain, offset = ((1 - gates).to(table.dtype) @ table).to(x.dtype)[..., None, None].chunk(2, 1)
    return torch.addcmul(offset, x, 1 + gain, out=x if overwrite else None)


class PriorNet(nn.Module):
    """Maps damaged (B, 3, H, W) in [0, 1], of any size, to the restored image.

    The global branch, `surveyor`, finds what is wrong with the whole picture and corrects its
    colours. The local branch then repairs what was found.
    """

    def __init__(self, config: PriorNetConfig) -> None:
        super().__init__()
        self.config = config
        self.contract = config.contract
        self.stem = Conv3x3(12, config.widths[0])
        self.levels = nn.ModuleList(_Level(config, index) for index in range(len(config.widths)))
        self.head = Conv3x3(config.widths[0], 12)
        # Start close to doing nothing.
        with torch.no_grad():
            for parameter in self.head.parameters():
                parameter.mul_(0.01)
        self.surveyor: Surveyor | None = None
        # For each level, a gain and an offset for each channel, from the gates that are shut.
        self.conditions = nn.ParameterList()
        if config.global_width:
            self.surveyor = Surveyor(
                config.global_width, config.global_attention, config.thresholds
            )
            self.conditions.extend(torch.zeros(len(LOCAL_FIXES), 2 * w) for w in config.widths)
            self.surveyor.judge = HazeJudge() if config.haze_judge else None

    def forward(self, image: Tensor, fix: Fix = None) -> Tensor:
        """`fix` names what may be repaired: by default, all but `dark`."""
        if self.surveyor is None:
            if fix is not None:
                raise UsageError("these weights cannot be told what to fix")
            return self.repair(image)
        survey = self.surveyor(picker(image), *image.shape[2:], parse_fixes(fix))
        image = survey.recolour(image)
        return self.repair(image, survey.gates) if survey.repairs else image

    def drop_global_branch(self) -> None:
        """Leave the local branch alone, which then repairs all that it knows of."""
        self.set_judge(None)
        self.config = replace(self.config, global_width=0, thresholds=PriorNetConfig.thresholds)
        self.surveyor, self.conditions = None, nn.ParameterList()

    @property
    def judge(self) -> HazeJudge | None:
        return self.surveyor.judge if self.surveyor else None

    def set_judge(self, judge: HazeJudge | None) -> None:
        """Without a global branch, this does nothing."""
        if self.surveyor is not None:
            self.surveyor.judge = judge and judge.to(self.stem.weight).train(self.training)
            self.config = replace(self.config, haze_judge=judge is not None)

    def fit_judge(self, keys: Iterable[str]) -> None:
        """Have a haze judge only if weights with those keys, which are to be loaded, have one."""
        with torch.random.fork_rng(devices=[]):
            wanted = any("surveyor.judge." in key for key in keys)
            self.set_judge((self.judge or HazeJudge()) if wanted else None)

    def repair(self, image: Tensor, gates: Tensor | None = None) -> Tensor:
        """The local branch. `gates` (B, 5) say from 0 to 1 how far to make each local fix."""
        height, width = image.shape[2:]
        image = ops.pad_to_multiple(image, self.contract.multiple)
        image = image.contiguous(memory_format=torch.channels_last)
        correction = self.head(self._local_branch(image, gates)).permute(0, 2, 3, 1)
        return _add_blocks(image, correction, _OUTPUT_GAIN)[:, :, :height, :width]

    def _local_branch(self, image: Tensor, gates: Tensor | None) -> Tensor:
        # One name for all the maps, so that each is freed as soon as it has been used.
        x: Tensor = _as_blocks(image).flatten(3).permute(0, 3, 1, 2)
        # The image may be more precise than the weights: only the correction is then rounded.
        x = self.stem((x - 0.5).mul_(_INPUT_GAIN).to(self.stem.weight.dtype))
        levels, skips = cast(list[_Level], list(self.levels)), []
        overwrite = self._may_overwrite(x)
        for index, level in enumerate(levels):
            if gates is not None:
                x = _condition(x, gates, self.conditions[index], overwrite)
            for block in level.encoder:
                x = _through(block, x, overwrite)
            if level is not levels[-1]:
                skips.append(x)
                x = level.down(x)
        histograms = self._histograms(image)
        for level in reversed(levels):
            if level is levels[-1]:
                x = level.merge(x, None, histograms.pop(), overwrite)
            else:
                x = level.merge(skips.pop(), x, histograms.pop(), overwrite)
            for block in level.decoder:
                x = _through(block, x, overwrite)
        return x

    def _may_overwrite(self, x: Tensor) -> bool:
        """Not where a hook may have kept a layer's result."""
        return ops.may_overwrite() and not (is_hooked(self.stem, self.levels) or ops.is_watched(x))

    def _histograms(self, image: Tensor) -> list[Tensor | None]:
        """For each level: computed at the first that has attention, and pooled from there on."""
        histogram: Tensor | None = None
        histograms = []
        for index, level in enumerate(cast(list[_Level], list(self.levels))):
            if histogram is not None:
                histogram = F.avg_pool2d(histogram, 2)
            elif level.attention is not None and level.attention.prior is not None:
                guide = F.avg_pool2d(image.detach(), 2 << index)
                histogram = level.attention.prior.describe(guide, _TYPICAL_ENERGY)
            histograms.append(histogram)
        return histograms
