"""Padding for networks that need their sides to be a multiple of something."""

import torch
import torch.nn.functional as F
from torch import Tensor


def mirrored(places: Tensor, length: int) -> Tensor:
    """Places from 0 up, folded back and forth into a row of that length."""
    period = torch.full_like(places, 2 * length - 2).clamp(min=1)
    return torch.minimum(places % period, period - places % period)


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Mirror (B, C, H, W) at the bottom and right, as often as it takes: any size from 1x1."""
    if torch.compiler.is_exporting():  # one graph must serve every size
        for axis in (2, 3):
            places = torch.arange((x.shape[axis] + multiple - 1) // multiple * multiple)
            x = x.index_select(axis, mirrored(places.to(x.device), x.shape[axis]))
        return x
    while x.shape[2] % multiple or x.shape[3] % multiple:
        height, width = x.shape[2:]
        down, across = -height % multiple, -width % multiple
        if (height == 1 and down) or (width == 1 and across):
            x = F.pad(x, (0, across * (width == 1), 0, down * (height == 1)), mode="replicate")
        else:
            x = F.pad(x, (0, min(across, width - 1), 0, min(down, height - 1)), mode="reflect")
    return x
