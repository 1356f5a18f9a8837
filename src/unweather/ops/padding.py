"""Padding for networks that need their sides to be a multiple of something."""

import torch.nn.functional as F
from torch import Tensor


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Mirror (B, C, H, W) at the bottom and right, as often as it takes: any size from 1x1."""
    while x.shape[2] % multiple or x.shape[3] % multiple:
        height, width = x.shape[2:]
        down, across = -height % multiple, -width % multiple
        if (height == 1 and down) or (width == 1 and across):
            x = F.pad(x, (0, across * (width == 1), 0, down * (height == 1)), mode="replicate")
        else:
            x = F.pad(x, (0, min(across, width - 1), 0, min(down, height - 1)), mode="reflect")
    return x
