"""Enlarging."""

import torch.nn.functional as F
from torch import Tensor

from unweather.ops.kernels import may_overwrite, suit_kernels
from unweather.ops.precision import precise


def enlarge(x: Tensor, scale: int) -> Tensor:
    """(B, C, H, W) by the bicubic filter of MATLAB and Pillow, which `antialias` selects."""
    if scale == 1:
        return x
    larger: Tensor = F.interpolate(precise(x), scale_factor=scale, mode="bicubic", antialias=True)
    return larger.to(x.dtype)


def add_enlarged(x: Tensor, small: Tensor) -> Tensor:
    """x plus a bilinear enlargement of `small` to its size. In inference this may write over x."""
    fits = x.dim() == small.dim() == 4 and x.shape[:2] == small.shape[:2]
    if may_overwrite() and suit_kernels(x, small) and fits:
        from unweather.ops._cpu.stretching import add_stretched

        return add_stretched(x.contiguous(), small)
    return x + F.interpolate(small, x.shape[2:], mode="bilinear")
