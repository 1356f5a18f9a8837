"""Losses between a restored and a clean (B, C, H, W), in [0, 1]."""

import torch
from torch import Tensor


def log_mse(restored: Tensor, clean: Tensor, floor: float = 2e-4) -> Tensor:
    """The mean over images of log(MSE + floor).

    A decibel counts the same on mild damage as on heavy, down to an error of about `floor`.
    """
    return (restored - clean).square().mean((1, 2, 3)).add(floor).log().mean()


def forgive_overshoot(restored: Tensor, clean: Tensor) -> Tensor:
    """`restored`, but right wherever clipping to [0, 1] will make it so.

    Without this a network learns to stop short of pure black and white.
    """
    return torch.where(restored.clamp(0, 1) == clean, clean, restored)
