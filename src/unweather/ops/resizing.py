"""Enlarging."""

import torch.nn.functional as F
from torch import Tensor

from unweather.ops.precision import precise


def enlarge(x: Tensor, scale: int) -> Tensor:
    """(B, C, H, W) by the bicubic filter of MATLAB and Pillow, which `antialias` selects."""
    if scale == 1:
        return x
    larger: Tensor = F.interpolate(precise(x), scale_factor=scale, mode="bicubic", antialias=True)
    return larger.to(x.dtype)
