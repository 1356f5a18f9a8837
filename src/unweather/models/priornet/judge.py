"""Telling a hazy scene from a pale one, with a network that knows what things look like."""

from collections.abc import Callable, Mapping
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# MobileNetV3-Small (Howard et al., ICCV 2019). For each block: its kernel, its hidden and output
# channels, the channels of its squeeze, and its stride.
_BLOCKS = (
    (3, 16, 16, 8, 2),
    (3, 72, 24, 0, 2),
    (3, 88, 24, 0, 1),
    (5, 96, 40, 24, 2),
    (5, 240, 40, 64, 1),
    (5, 240, 40, 64, 1),
    (5, 120, 48, 32, 1),
    (5, 144, 48, 40, 1),
    (5, 288, 96, 72, 2),
    (5, 576, 96, 144, 1),
    (5, 576, 96, 144, 1),
)
_RECTIFIED = 3  # blocks, after which the activation is a hard swish
_FEATURES = 576
_MEAN, _SPREAD = 0.45, 0.226  # of ImageNet
_NORM_EPSILON = 1e-5
_ODDS_GAIN = 4.0  # the new layer must learn faster than the pretrained ones


class _Block(nn.Module):
    def __init__(
        self, before: int, shape: tuple[int, ...], activate: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__()
        kernel, hidden, after, squeezed, stride = shape
        self.activate, self.residual = activate, stride == 1 and before == after
        self.expand = nn.Conv2d(before, hidden, 1) if hidden != before else None
        self.filter = nn.Conv2d(hidden, hidden, kernel, stride, kernel // 2, groups=hidden)
        self.excite = None
        if squeezed:
            squeeze, spread = nn.Linear(hidden, squeezed), nn.Linear(squeezed, hidden)
            self.excite = nn.Sequential(squeeze, nn.ReLU(), spread, nn.Hardsigmoid())
        self.project = nn.Conv2d(hidden, after, 1)

    def forward(self, x: Tensor) -> Tensor:
        hidden = x if self.expand is None else self.activate(self.expand(x))
        hidden = self.activate(self.filter(hidden))
        if self.excite is not None:
            hidden = hidden * self.excite(hidden.mean((2, 3)))[..., None, None]
        out: Tensor = self.project(hidden)
        return x + out if self.residual else out


class HazeJudge(nn.Module):
    """From thumbnails (B, 3, H, W) to the log-odds of haze, (B, 1)."""

    def __init__(self) -> None:
        super().__init__()
        widths = [16, *(shape[2] for shape in _BLOCKS)]
        self.stem = nn.Conv2d(3, widths[0], 3, 2, 1)
        self.blocks = nn.Sequential(
            *(
                _Block(widths[index], shape, F.relu if index < _RECTIFIED else F.hardswish)
                for index, shape in enumerate(_BLOCKS)
            )
        )
        self.widen = nn.Conv2d(widths[-1], _FEATURES, 1)
        self.to_odds = nn.Parameter(torch.zeros(1, _FEATURES))

    def forward(self, thumbnail: Tensor) -> Tensor:
        x = ((thumbnail - _MEAN) / _SPREAD).to(self.to_odds.dtype)
        x = F.hardswish(self.stem(x.contiguous(memory_format=torch.channels_last)))
        features = F.hardswish(self.widen(self.blocks(x))).mean((2, 3))
        return _ODDS_GAIN * F.linear(features, self.to_odds)

    @torch.no_grad()
    def start_from(self, weights: Mapping[str, Tensor]) -> None:
        """Take the layers of timm's `mobilenetv3_small_100`, with its batch norms folded in."""
        blocks = sorted({key[:10] for key in weights if ".conv_dw." in key})
        convolutions = [(self.stem, "conv_stem", "bn1")]
        for name, block in zip(blocks, cast(list[_Block], self.blocks), strict=True):
            ours = [layer for layer in (block.expand, block.filter, block.project) if layer]
            theirs = ("pw", "dw", "pwl") if block.expand else ("dw", "pw")
            for number, (layer, part) in enumerate(zip(ours, theirs, strict=True), 1):
                convolutions.append((layer, f"{name}.conv_{part}", f"{name}.bn{number}"))
            if block.excite is not None:
                for index, part in ((0, "reduce"), (2, "expand")):
                    weight, bias = (
                        weights[f"{name}.se.conv_{part}.{kind}"] for kind in ("weight", "bias")
                    )
                    block.excite[index].load_state_dict({"weight": weight.flatten(1), "bias": bias})
        convolutions.append((self.widen, "blocks.5.0.conv", "blocks.5.0.bn1"))
        for layer, source, norm in convolutions:
            parts = ("running_mean", "running_var", "weight", "bias")
            mean, variance, gain, offset = (weights[f"{norm}.{part}"] for part in parts)
            weight, bias = nn.utils.fuse_conv_bn_weights(
                weights[f"{source}.weight"], None, mean, variance, _NORM_EPSILON, gain, offset
            )
            layer.load_state_dict({"weight": weight, "bias": bias})
