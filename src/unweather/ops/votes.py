"""HOGformer's gradients, summed over the channels of (B, C, H, W), in at least float32.

m and o are the length of a channel's Sobel gradient and its direction, from 0 to 1.
"""

import math

import torch
from torch import Tensor

from unweather.ops.gradients import sobel
from unweather.ops.kernels import suit_kernels
from unweather.ops.precision import precise


def direction_votes(x: Tensor, bins: int) -> Tensor:
    """For each bin, the sum of m where ⌊bins · o⌋ is that bin: (B, bins, H, W)."""
    if suit_kernels(x) and x.dim() == 4 and bins > 0:
        from unweather.ops._cpu import votes

        return votes.voted(x, bins)
    length, direction = _gradients(x)
    chosen = (direction * bins).floor() % bins
    return torch.stack([(length * (chosen == bin)).sum(1) for bin in range(bins)], 1)


def weighted_direction(x: Tensor) -> Tensor:
    """The sum of m o: (B, 1, H, W). It passes no gradient."""
    x = x.detach()
    if suit_kernels(x) and x.dim() == 4:
        from unweather.ops._cpu import votes

        return votes.vote(x, 0)
    length, direction = _gradients(x)
    return (length * direction).sum(1, keepdim=True)


def _gradients(x: Tensor) -> tuple[Tensor, Tensor]:
    gx, gy = sobel(precise(x), border="constant")
    direction = (torch.atan2(gy.detach(), gx.detach()) + math.pi) / (2 * math.pi)
    return (gx * gx + gy * gy + 1e-6).sqrt(), direction
