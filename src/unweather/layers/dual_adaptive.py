"""CODE's feed-forward layer."""

import torch.nn.functional as F
from torch import Tensor, nn

from unweather.layers.parts import check_positive, convolution


class DualAdaptiveBlock(nn.Module):
    """Lets each pixel choose how much to take from its superpixel (Zhao et al., CVPR 2023).

    After a 1x1 convolution, two 7x7 filters give each channel a feature f and a gate g, and

        y = 1x1(gelu(f) · sigmoid(g)).

    Maps (B, C, H, W) of any size to the same shape.

    >>> import torch
    >>> DualAdaptiveBlock(24)(torch.rand(1, 24, 3, 5)).shape
    torch.Size([1, 24, 3, 5])
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        check_positive(channels=channels)
        self.mix = convolution(channels, channels, bias=True)
        self.pairs = convolution(channels, 2 * channels, 7, groups=channels, bias=True)
        self.project = convolution(channels, channels, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        x, weight, bias = self.mix(x), self.pairs.weight, self.pairs.bias
        assert bias is not None
        # Two depthwise convolutions run far faster than one with two outputs to a group.
        feature, gate = (
            F.conv2d(x, weight[first::2], bias[first::2].contiguous(), padding=3, groups=x.shape[1])
            for first in (0, 1)
        )
        out: Tensor = self.project(F.gelu(feature) * gate.sigmoid())
        return out
