"""The residual block of two 3x3 convolutions, where a convolutional network spends its time."""

import torch.nn.functional as F
from torch import Tensor

from unweather.ops.kernels import needs_gradient, suit_kernels

_LEAST_PIXELS = 1024  # that repay transforming the filters


def residual_block(
    x: Tensor, weight1: Tensor, bias1: Tensor, weight2: Tensor, bias2: Tensor
) -> Tensor:
    """x + conv2(relu(conv1(x))), padded with zeros. x is (B, C, H, W); weights are (C, C, 3, 3)."""
    if _suits_winograd(x, weight1, bias1, weight2, bias2):
        from unweather.ops._cpu import winograd

        return winograd.residual_block(x, weight1, bias1, weight2, bias2)
    hidden = F.conv2d(x, weight1, bias1, padding=1).relu_()
    return F.conv2d(hidden, weight2, bias2, padding=1).add_(x)


def _suits_winograd(x: Tensor, *parameters: Tensor) -> bool:
    # The kernels check no bounds, so a wrong shape must go to PyTorch and fail there.
    return (
        suit_kernels(x, *parameters, worth=False)
        and x.dim() == 4
        and (x[:, :1].numel() >= _LEAST_PIXELS or needs_gradient(x, *parameters))
        and (channels := x.shape[1]) % 16 == 0
        and [p.shape for p in parameters] == [(channels, channels, 3, 3), (channels,)] * 2
    )
