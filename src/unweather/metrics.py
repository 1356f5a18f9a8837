"""Scores of a restored (B, C, H, W) against a clean one, both in [0, 1]."""

from torch import Tensor

from unweather import ops


def psnr(restored: Tensor, clean: Tensor) -> Tensor:
    """-10 log10(MSE) for each image, over all its channels and pixels, in float64.

    >>> import torch
    >>> round(psnr(torch.zeros(1, 3, 4, 4), torch.full((1, 3, 4, 4), 0.1)).item(), 3)
    20.0
    """
    a, b = ops.comparable(restored.double(), clean.double())
    return -10 * (a - b).square().mean((1, 2, 3)).log10()
