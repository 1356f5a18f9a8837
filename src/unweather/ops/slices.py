"""CODE's two attentions, on a map (B, G, r, P) of G heads with r channels and P positions.

Each channel is cut into n slices, and each slice has its own q, k and v: a gain and an offset of
that channel. A `Slicing` holds those, and how the slices are fused again.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unweather.ops.channels import LEAST_SQUARE, unit_length
from unweather.ops.kernels import suit_kernels
from unweather.ops.precision import precise, without_autocast


class Slicing(NamedTuple):
    """The shapes are (3, n, G, r), (3, n, G, r), (n, G), (n, G, r) and (G, r)."""

    gains: Tensor
    offsets: Tensor
    temperature: Tensor
    fuse: Tensor
    bias: Tensor


def _for_kernels(x: Tensor, slicing: Slicing, worth: bool | None = None) -> Tensor | None:
    """If they may run, (7, n, G, r): the gains of q, k and v, their offsets, and the fusing."""
    if not suit_kernels(x, *slicing, trains=False, worth=worth) or x.dim() != 4:
        return None
    gains, offsets, temperature, fuse, bias = slicing
    table, shape = torch.cat([gains, offsets, fuse[None]]), (len(fuse), *x.shape[1:3])
    fits = (table.shape, temperature.shape, bias.shape) == ((7, *shape), shape[:2], shape[1:])
    return table if fits else None


def attend_over_channels(x: Tensor, slicing: Slicing) -> Tensor:
    """softmax(t q kᵀ) v, with rows of unit length.

    Every slice's scores follow from the channels' means and covariance, and their fused results
    are one r x r matrix times x. So the slices are never made.
    """
    if (table := _for_kernels(x, slicing)) is not None:
        from unweather.ops._cpu import covariances

        return covariances.attend(x, table, slicing.bias, slicing.temperature)
    gains, offsets, temperature, fuse, bias = map(precise, slicing)
    with without_autocast(x):
        exact = precise(x)
        mean = exact.mean(3)
        centred = exact - mean[..., None]
        covariance = (centred @ centred.mT)[:, None] / x.shape[3]
        variance = centred.square().mean(3)[:, None]
        means = gains[:, None] * mean[:, None] + offsets[:, None]
        squares = (gains[:2, None].square() * variance + means[:2].square()) * x.shape[3]
        scales = (x.shape[3] / squares.clamp(min=LEAST_SQUARE)).sqrt()
        (q_gain, k_gain), (q_mean, k_mean) = gains[:2, None] * scales, means[:2] * scales
        cosines = q_gain[..., None] * covariance * k_gain[..., None, :]
        cosines = cosines + q_mean[..., None] * k_mean[..., None, :]
        weights = (cosines * temperature[..., None, None]).softmax(-1) * fuse[..., None]
        matrix = (weights * gains[2, ..., None, :]).sum(1)
        level = (weights * means[2, ..., None, :]).sum((1, 4)) + bias
        return torch.add(matrix @ centred, level[..., None]).to(x.dtype)


def attend_over_positions(x: Tensor, slicing: Slicing) -> Tensor:
    """v softmax(t qᵀ k)ᵀ, with columns of unit length."""
    gains, offsets, temperature, fuse, bias = slicing
    # Its work grows with the square of the positions.
    if (table := _for_kernels(x, slicing, x.numel() * x.shape[3] >= 2**22)) is not None:
        from unweather.ops._cpu import positions

        if temperature.abs().max() <= positions.HOTTEST and math.isfinite(table.sum()):
            return positions.attend(x, table, bias, temperature)
    # A copy, because `contiguous` leaves an axis of length 1 a stride that CUDA refuses.
    given = x.mT.clone(memory_format=torch.contiguous_format)[:, None]
    q, k, v = (
        torch.addcmul(offset[:, :, None], given, gain[:, :, None]).flatten(1, 2).to(x.dtype)
        for gain, offset in zip(gains.contiguous(), offsets.contiguous(), strict=True)
    )
    q = (unit_length(q, -1) * temperature.reshape(-1, 1, 1)).to(v.dtype)
    mixed = F.scaled_dot_product_attention(q, unit_length(k, -1), v, scale=1.0)
    fused = (mixed.unflatten(1, temperature.shape) * fuse[:, :, None]).sum(1) + bias[:, None]
    return fused.mT.to(x.dtype)  # type: ignore[no-any-return]
