"""Scores of a restored (B, C, H, W) against a clean one, both in [0, 1]."""

from torch import Tensor


def psnr(restored: Tensor, clean: Tensor) -> Tensor:
    """-10 log10(MSE) for each image, over all its channels and pixels, in float64.

    >>> import torch
    >>> round(psnr(torch.zeros(1, 3, 4, 4), torch.full((1, 3, 4, 4), 0.1)).item(), 3)
    20.0
    """
    if restored.shape != clean.shape:
        raise ValueError(f"cannot compare {tuple(restored.shape)} with {tuple(clean.shape)}")
    return -10 * (restored.double() - clean.double()).square().mean((1, 2, 3)).log10()
