"""The orthonormal discrete cosine transform (type II)."""

import math

import torch
from torch import Tensor

from unweather.ops.precision import precise_type


def dct_basis(length: int, like: Tensor) -> Tensor:
    """A[u, i] = sqrt(a / N) cos(π u (i + 1/2) / N), with a = 1 for u = 0 and 2 otherwise.

    It is (N, N), on the device of `like`, in its precision but at least float32.
    """
    steps = torch.arange(length, device=like.device)
    # Whole turns are taken out as integers, which keeps long bases accurate in float32.
    phase = steps[:, None] * (2 * steps + 1) % (4 * length)
    basis = torch.cos(phase.to(precise_type(like)) * (math.pi / (2 * length))) * math.sqrt(
        2 / length
    )
    return torch.where(steps[:, None] == 0, basis / math.sqrt(2), basis)


def dct2(x: Tensor) -> Tensor:
    """A_H x A_Wᵀ over the last two axes, of any size. Component (0, 0) is sqrt(HW) times the mean.

    >>> dct2(torch.ones(2, 8))[0, 0].round().item()
    4.0
    """
    return _transform(x, dct_basis(x.shape[-2], x), dct_basis(x.shape[-1], x))


def idct2(frequencies: Tensor) -> Tensor:
    """A_Hᵀ f A_W, the inverse of `dct2`."""
    height, width = frequencies.shape[-2:]
    return _transform(
        frequencies, dct_basis(height, frequencies).T, dct_basis(width, frequencies).T
    )


def _transform(x: Tensor, down: Tensor, across: Tensor) -> Tensor:
    result = down @ x.to(down.dtype) @ across.T
    return result.to(x.dtype) if x.is_floating_point() else result
