"""A standard shifted-window restorer, in the manner of SwinIR (Liang et al., ICCVW 2021)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unweather import ops
from unweather.inject import inject_hog
from unweather.layers.parts import check_positive, convolution
from unweather.layers.swin import SwinBlock
from unweather.models.contract import Contract


@dataclass(frozen=True)
class WindowTransformerConfig:
    """The defaults have the size of SwinIR-light.

    Attributes:
        blocks: In each group. A group ends in a 3x3 convolution, and every other block is shifted.
        expansion: Of the channels, in the feed-forward layers.
        scale: Above 1, the head enlarges the picture by that much.
        hog: Build it with the prior, as `inject_hog` adds it by default.
        clipped: It is trained on values from 0 to 1 alone, and not on unclipped noise.
    """

    width: int = 60
    blocks: tuple[int, ...] = (6, 6, 6, 6)
    heads: int = 6
    window: int = 8
    expansion: float = 2.0
    scale: int = 1
    hog: bool = True
    clipped: bool = True

    def __post_init__(self) -> None:
        sizes = {name: getattr(self, name) for name in ("width", "window", "expansion", "scale")}
        check_positive(**sizes, blocks=min(self.blocks, default=0))


class _Group(nn.Module):
    def __init__(self, config: WindowTransformerConfig, count: int) -> None:
        super().__init__()
        width, window = config.width, config.window
        self.blocks = nn.ModuleList(
            SwinBlock(width, config.heads, window, index % 2 * (window // 2), config.expansion)
            for index in range(count)
        )
        self.mix = convolution(width, width, 3, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.permute(0, 2, 3, 1).clone()
        for block in self.blocks:
            tokens = block(tokens, overwrite=True)
        out: Tensor = self.mix(tokens.permute(0, 3, 1, 2)).add_(x)
        return out


class WindowTransformer(nn.Module):
    """Maps damaged (B, 3, H, W) in [0, 1], of any size, to the restored image, not clipped."""

    def __init__(self, config: WindowTransformerConfig) -> None:
        super().__init__()
        self.config = config
        self.contract = Contract(
            multiple=config.window,
            values_per_pixel=round(
                (8 + 2 * config.expansion) * config.width + 2 * config.heads * config.window**2
            ),
            scale=config.scale,
            clipped=config.clipped,
            channels_last=True,
        )
        self.stem = convolution(3, config.width, 3, bias=True)
        self.groups = nn.Sequential(*(_Group(config, count) for count in config.blocks))
        self.head = convolution(config.width, 3 * config.scale**2, 3, bias=True)
        # Start close to doing nothing.
        with torch.no_grad():
            for parameter in self.head.parameters():
                parameter.mul_(0.1)
        if config.hog:
            inject_hog(self, quiet=True)

    def forward(self, image: Tensor) -> Tensor:
        scale, (height, width) = self.config.scale, image.shape[2:]
        x = ops.pad_to_multiple(2 * image - 1, self.config.window)
        x = self.head(self.groups(self.stem(x.contiguous(memory_format=torch.channels_last))))
        correction = F.pixel_shuffle(x[:, :, :height, :width], scale)
        return ops.enlarge(image, scale).add(correction, alpha=0.5)


PRESETS = {
    "window-transformer": WindowTransformerConfig(),
    "window-transformer-small": WindowTransformerConfig(width=32, blocks=(4,), heads=4),
}
