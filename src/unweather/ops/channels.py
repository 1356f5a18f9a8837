"""Mixing, comparing and normalising the channels of maps that have far more pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unweather.ops.kernels import may_overwrite, suit_kernels
from unweather.ops.precision import precise

LEAST_SQUARE = 1e-24


def unit_length(x: Tensor, axis: int) -> Tensor:
    """The lengths are taken in at least float32, where neither they nor their floor overflow."""
    return F.normalize(precise(x), dim=axis, eps=LEAST_SQUARE**0.5).to(x.dtype)


def fits_pointwise(channels: int, weight: Tensor, bias: Tensor | None = None) -> bool:
    return weight.shape[1:] == (channels, 1, 1) and (bias is None or bias.shape == weight.shape[:1])


def pointwise(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A 1x1 convolution."""
    if suit_kernels(x, weight, bias) and x.dim() == 4 and fits_pointwise(x.shape[1], weight, bias):
        from unweather.ops._cpu import products

        mixed = products.mixed(weight.flatten(1)[None], x.flatten(2), bias)
        return mixed.view(len(x), -1, *x.shape[2:])
    return F.conv2d(x, weight, bias)


def mix_rows(weights: Tensor, x: Tensor) -> Tensor:
    """(B, M, K) @ (B, K, N)."""
    if (
        suit_kernels(x, weights)
        and x.dim() == weights.dim() == 3
        and weights.shape[::2] == x.shape[:2]
    ):
        from unweather.ops._cpu import products

        return products.mixed(weights, x, None)
    return weights @ x


def product_of_mixes(first: Tensor, second: Tensor, x: Tensor, overwrite: bool = False) -> Tensor:
    """`mix_rows` by each of two weights, multiplied. With `overwrite`, inference may reuse x."""
    if suit_kernels(x, first, second, trains=False) and x.dim() == first.dim() == 3:
        from unweather.ops._cpu import products

        if first.shape == second.shape and first.shape[::2] == x.shape[:2]:
            return products.mix(
                torch.cat([first, second], 1),
                x,
                gated=True,
                over=overwrite and may_overwrite(),
            )
    return mix_rows(first, x) * mix_rows(second, x)


def cosines(a: Tensor, b: Tensor) -> Tensor:
    """Between each row of (B, R, N) and each of (B, S, N)."""
    if suit_kernels(a, b) and a.dim() == b.dim() == 3 and a.shape[::2] == b.shape[::2]:
        from unweather.ops._cpu import products

        dots, *squares = products.compared(a, b)
        left, right = (square.clamp(min=LEAST_SQUARE).rsqrt() for square in squares)
        return dots * left[:, :, None] * right[:, None]
    return unit_length(a, -1) @ unit_length(b, -1).mT


def channel_norm(x: Tensor, gain: Tensor | None, offset: Tensor | None, epsilon: float) -> Tensor:
    """A layer norm over the channels of each pixel of (B, C, H, W). It keeps the layout."""
    if suit_kernels(x, gain, offset) and x.dim() == 4 and x.is_contiguous():
        from unweather.ops._cpu import norms

        ones = x.new_ones(x.shape[1])
        parts = [ones if gain is None else gain, 0 * ones if offset is None else offset]
        if all(part.shape == ones.shape for part in parts):
            return norms.normalised(x, torch.stack(parts), epsilon)
    normed = F.layer_norm(x.permute(0, 2, 3, 1), x.shape[1:2], gain, offset, epsilon)
    return normed.permute(0, 3, 1, 2)
