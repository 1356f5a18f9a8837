"""Histograms of oriented gradients (Dalal and Triggs, CVPR 2005), one for every pixel."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def sobel(x: Tensor) -> tuple[Tensor, Tensor]:
    """The rightward and downward gradients of (B, C, H, W), each of that shape.

    Borders are replicated, because zeros would draw a false edge there.
    """
    x = F.pad(x, (1, 1, 1, 1), mode="replicate")
    across, down = x[..., 2:] - x[..., :-2], x[..., 2:, :] - x[..., :-2, :]
    return (
        across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :],
        down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:],
    )


def orientation_code(gx: Tensor, gy: Tensor, bins: int = 8) -> Tensor:
    """s_k = softmax(-4 d_k), where d_k is the distance from atan2(gy, gx) to kπ/bins, modulo π.

    Gradients are (B, 1, H, W); the code is (B, bins, H, W).
    """
    centres = torch.arange(bins, dtype=gx.dtype, device=gx.device).view(-1, 1, 1) / bins
    turns = torch.atan2(gy, gx) / math.pi - centres
    return (turns - turns.round()).abs_().mul_(-4 * math.pi).softmax(1)


def hog(image: Tensor, bins: int = 8, typical_energy: float | None = None) -> Tensor:
    """How far each direction leads around each pixel: (B, C, H, W) to (B, bins, H, W).

    With s the orientation code and m the gradient's length in the blurred channel mean,
    e_k is the 5x5 mean of s_k m², t = Σ_k e_k, and

        h_k = 4 (e_k - t / bins) / (t + typical_energy).

    It is zero where the image is flat or no direction leads. `typical_energy` is each image's
    mean of t by default; with a constant, h depends only on pixels within 4 of it. The result is
    at least float32, and passes no gradient to the image.

    >>> ramp = torch.arange(16.0).expand(1, 1, 16, 16)
    >>> hog(ramp)[0, :, 8, 8].argmax().item(), hog(ramp.mT)[0, :, 8, 8].argmax().item()
    (0, 4)
    """
    precision = torch.promote_types(image.dtype, torch.float32)
    gx, gy = sobel(_box_mean(image.detach().mean(1, keepdim=True, dtype=precision), 3))
    energy = _box_mean(orientation_code(gx, gy, bins) * (gx * gx + gy * gy), 5)
    total = energy.sum(1, keepdim=True)
    typical = total.mean((2, 3), keepdim=True) if typical_energy is None else typical_energy
    return (energy - total / bins) * (4 / (total + typical + 1e-6))


def _box_mean(x: Tensor, size: int) -> Tensor:
    height, width = x.shape[2:]
    x = F.pad(x, (size // 2,) * 4, mode="replicate")
    for axis, length in ((2, height), (3, width)):
        total = x.narrow(axis, 0, length) + x.narrow(axis, 1, length)
        for shift in range(2, size):
            total += x.narrow(axis, shift, length)
        x = total
    return x / size**2
