"""The feed-forward layer of Histoformer and HOGformer."""

import torch
from torch import Tensor, nn

from unweather import ops
from unweather.layers.parts import check_positive, convolution, weight_of


class GatedFeedForward(nn.Module):
    """A gate between two scales, at twice the resolution (Sun et al., ECCV 2024).

    a and b are the halves of a 1x1 expansion after a pixel shuffle, and

        y = depthwise5x5(a) · mish(dilated depthwise3x3(b))

    is unshuffled and projected back. `contrast` gives HOGformer's variant (Wu et al., AAAI 2026),
    which first lets each channel stand out from a shared part: y += s (y - gelu(1x1(y))).

    Maps (B, C, H, W) of any size to the same shape.

    >>> GatedFeedForward(100, contrast=True)(torch.rand(1, 100, 3, 5)).shape
    torch.Size([1, 100, 3, 5])
    """

    def __init__(self, channels: int, expansion: float = 2.667, contrast: bool = False) -> None:
        super().__init__()
        check_positive(channels=channels, expansion=expansion)
        shuffled = self.hidden_channels(channels, expansion) // 4
        self.expand = convolution(channels, 8 * shuffled)
        self.dense = convolution(shuffled, shuffled, 5, groups=shuffled)
        self.dilated = convolution(shuffled, shuffled, 3, groups=shuffled, dilation=2)
        self.contrast = _Contrast(shuffled) if contrast else None
        self.project = convolution(4 * shuffled, channels)

    @staticmethod
    def hidden_channels(channels: int, expansion: float) -> int:
        """Rounded up to the multiple of 4 that the shuffle needs."""
        return 4 * max(1, -(-int(channels * expansion) // 4))

    def forward(self, x: Tensor, *, around: ops.Norm | None = None) -> Tensor:
        """With a norm `around` it, x + forward(norm(x)) in fewer passes."""
        contrast = None
        if (part := self.contrast) is not None:
            contrast = ops.Contrast(weight_of(part.shared), part.shared.bias, part.scale)
        filters = weight_of(self.expand), weight_of(self.dense), weight_of(self.dilated)
        return ops.gate_scales(x, *filters, contrast, weight_of(self.project), around)


class _Contrast(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.shared = convolution(channels, 1, bias=True)
        self.scale = nn.Parameter(torch.full((1, channels, 1, 1), 1e-5))
