"""The U-Net that Histoformer and HOGformer share. They differ only in their blocks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from unweather import ops
from unweather.layers.parts import convolution
from unweather.models.block import Stage, TransformerBlock, sharing_memory, steps_of
from unweather.models.contract import Contract


@dataclass(frozen=True)
class SortingConfig(ABC):
    """The defaults are the published networks'.

    Attributes:
        width: Channels at full resolution. Each level down doubles them.
        blocks: For each level, in the encoder and again in the decoder.
        refinement: Further blocks at full resolution, at the end.
        heads: For each level.
        expansion: Of the channels, in the feed-forward layers.
    """

    width: int = 36
    blocks: tuple[int, ...] = (4, 4, 6, 8)
    refinement: int = 4
    heads: tuple[int, ...] = (1, 2, 4, 8)
    expansion: float = 2.667

    def __post_init__(self) -> None:
        if not 2 <= len(self.blocks) == len(self.heads):
            raise ValueError("blocks and heads need one entry for each of two or more levels")
        if self.width < 2 or self.width % 2 or min(*self.blocks, self.refinement) < 0:
            raise ValueError("width must be 2, 4, 6 and so on, and no count of blocks negative")

    @abstractmethod
    def block(self, channels: int, heads: int) -> TransformerBlock: ...


class SortingUNet(nn.Module):
    """Maps damaged (B, 3, H, W) in [0, 1], of any size, to the restored image, not clipped."""

    def __init__(self, config: SortingConfig) -> None:
        super().__init__()
        self.config = config
        widths = [config.width << level for level in range(len(config.blocks))]
        upper = widths[:-1]
        self.contract = Contract(
            multiple=2 ** len(upper), values_per_pixel=64 * config.width, int16=True
        )

        def stage(channels: int, level: int, count: int) -> Stage:
            return Stage(*(config.block(channels, config.heads[level]) for _ in range(count)))

        self.stem = convolution(3, config.width, 3)
        self.encoders = nn.ModuleList(
            stage(width, level, config.blocks[level]) for level, width in enumerate(widths)
        )
        self.downs = nn.ModuleList(convolution(width, width // 2, 3) for width in upper)
        self.pyramid = nn.ModuleList(
            nn.Sequential(convolution(3, 3), convolution(3, 3, 3, groups=3)) for _ in upper
        )
        self.add_image = nn.ModuleList(convolution(width + 3, width) for width in widths[1:])
        self.ups = nn.ModuleList(convolution(2 * width, 4 * width, 3) for width in upper)
        # At full resolution the skip is joined but not reduced, so the decoder is twice as wide.
        self.add_skip = nn.ModuleList(
            convolution(2 * width, width) if level else nn.Identity()
            for level, width in enumerate(upper)
        )
        self.decoders = nn.ModuleList(
            stage(width if level else 2 * width, level, config.blocks[level])
            for level, width in enumerate(upper)
        )
        self.refinement = stage(2 * config.width, 0, config.refinement)
        self.head = convolution(2 * config.width, 3, 3)

    def forward(self, image: Tensor) -> Tensor:
        with sharing_memory():
            correction = self._correction(ops.pad_to_multiple(image, self.contract.multiple))
            return image + correction[:, :, : image.shape[2], : image.shape[3]]

    def _correction(self, small: Tensor) -> Tensor:
        x, skips = self.encoders[0](self.stem(small)), []
        for level, down in enumerate(self.downs):
            skips.append(x)
            small = self.pyramid[level](F.avg_pool2d(small, 2))
            x = ops.joined(ops.unshuffled(down(x)), small)
            x = self.encoders[level + 1](self.add_image[level](x))
        for level in reversed(range(len(skips))):
            x = ops.joined(ops.shuffled(self.ups[level](x)), skips.pop())
            x = self.add_skip[level](x)
            for step in steps_of(self.decoders[level], x):
                x = step(x)
        for step in steps_of(self.refinement, x):
            x = step(x)
        correction: Tensor = self.head(x)
        return correction
