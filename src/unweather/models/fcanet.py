"""FcaNet: Qin et al., Frequency Channel Attention Networks, ICCV 2021."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from unweather.layers.frequency_attention import Frequencies, FrequencyAttention

STAGE_SIZES = (56, 28, 14, 7)  # of the maps, for a picture of 224x224


@dataclass(frozen=True)
class FcaNetConfig:
    """The defaults are FcaNet-50's.

    Attributes:
        blocks: For each of the four stages.
        bottleneck: Blocks of 1x1, 3x3 and 1x1 that widen fourfold, in place of two 3x3.
        width: Channels in the first stage. Each stage doubles them.
        frequencies, reduction, learnable: See `FrequencyAttention`.
        labels: The names of the classes, if they are known.
        picture_size, crop: It is scored on that middle share of a picture, at that size.
    """

    classes: int = 1000
    blocks: tuple[int, ...] = (3, 4, 6, 3)
    bottleneck: bool = True
    width: int = 64
    frequencies: Frequencies = "top16"
    reduction: int = 16
    learnable: bool = False
    labels: tuple[str, ...] = ()
    picture_size: int = 224
    crop: float = 0.875

    def __post_init__(self) -> None:
        if len(self.blocks) != len(STAGE_SIZES) or min(*self.blocks, self.classes, self.width) < 1:
            raise ValueError("blocks needs four entries; they, classes and width must be positive")


class _ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        nn.init.kaiming_normal_(self.conv.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.norm(self.conv(x))
        return out


class _Block(nn.Module):
    """A ResNet block with frequency attention at the end of its branch."""

    def __init__(self, config: FcaNetConfig, inputs: int, stage: int, stride: int) -> None:
        super().__init__()
        width = config.width << stage
        self.outputs = outputs = 4 * width if config.bottleneck else width
        if config.bottleneck:
            shapes = [(inputs, width, 1, 1), (width, width, 3, stride), (width, outputs, 1, 1)]
        else:
            shapes = [(inputs, width, 3, stride), (width, outputs, 3, 1)]
        self.branch = nn.ModuleList(_ConvNorm(*shape) for shape in shapes)
        self.attention = FrequencyAttention(
            outputs, STAGE_SIZES[stage], config.frequencies, config.reduction, config.learnable
        )
        same = stride == 1 and inputs == outputs
        self.shortcut = nn.Identity() if same else _ConvNorm(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        branch = x
        for index, layer in enumerate(self.branch):
            branch = layer(F.relu(branch) if index else branch)
        return F.relu(self.attention(branch) + self.shortcut(x))


class FcaNet(nn.Module):
    """Maps (B, 3, H, W), standardised by ImageNet's mean and deviation, to (B, classes) logits."""

    def __init__(self, config: FcaNetConfig) -> None:
        super().__init__()
        self.config = config
        self.stem = _ConvNorm(3, config.width, 7, stride=2)
        self.stages, channels = nn.Sequential(), config.width
        for stage, count in enumerate(config.blocks):
            blocks = nn.Sequential()
            for index in range(count):
                block = _Block(config, channels, stage, stride=2 if stage and not index else 1)
                blocks.append(block)
                channels = block.outputs
            self.stages.append(blocks)
        self.classifier = nn.Linear(channels, config.classes)

    def forward(self, image: Tensor) -> Tensor:
        x = F.max_pool2d(F.relu(self.stem(image)), 3, stride=2, padding=1)
        logits: Tensor = self.classifier(self.stages(x).mean((2, 3)))
        return logits


PRESETS = {
    "fcanet34": FcaNetConfig(bottleneck=False),
    "fcanet50": FcaNetConfig(),
    "fcanet101": FcaNetConfig(blocks=(3, 4, 23, 3)),
    "fcanet152": FcaNetConfig(blocks=(3, 8, 36, 3)),
}
