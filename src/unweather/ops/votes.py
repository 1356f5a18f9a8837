"""HOGformer's gradients, summed over the channels of (B, C, H, W), in at least float32.

m and o are the length of a channel's Sobel gradient and its direction, from 0 to 1.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from unweather.ops.gradients import sobel
from unweather.ops.kernels import suit_kernels
from unweather.ops.ordering import Order
from unweather.ops.precision import precise

CELL = 8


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


def rank_cells(votes: Tensor) -> tuple[Order, Tensor]:
    """For `direction_votes` in whole cells: an order within each cell, and each cell's means.

    The pixels are sorted by the sum of their votes, with those of the n-th bin counted n times.
    """
    height, width = votes.shape[2:]
    if suit_kernels(votes, trains=False) and height % CELL == width % CELL == 0:
        from unweather.ops._cpu.cells import rank

        index, means = rank(votes)
        return Order(index), means
    counts = torch.arange(1, votes.shape[1] + 1, device=votes.device)[:, None, None]
    keys = (votes.detach() * counts).sum(1)
    cells = keys.reshape(-1, height // CELL, CELL, width // CELL, CELL).transpose(2, 3)
    within = Order.of(cells.flatten(3)).index.reshape(cells.shape).transpose(2, 3)
    rows, columns = (torch.arange(0, side, CELL, device=keys.device) for side in (height, width))
    corners = rows[:, None, None, None] * width + columns[:, None]
    index = corners + within // CELL * width + within % CELL
    return Order(index.reshape(keys.shape[0], 1, -1)), F.avg_pool2d(votes, CELL)


def _gradients(x: Tensor) -> tuple[Tensor, Tensor]:
    gx, gy = sobel(precise(x), border="constant")
    direction = (torch.atan2(gy.detach(), gx.detach()) + math.pi) / (2 * math.pi)
    return (gx * gx + gy * gy + 1e-6).sqrt(), direction
