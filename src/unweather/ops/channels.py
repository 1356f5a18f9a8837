"""Mixing, comparing and normalising the channels of maps that have far more pixels."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unweather.ops.kernels import may_overwrite, needs_gradient, suit_kernels
from unweather.ops.precision import precise

LEAST_SQUARE = 1e-24

Affine = tuple[Tensor, Tensor | None]
"""A convolution's weight and bias."""


class Norm(NamedTuple):
    """A layer norm over that many channels of each pixel of (B, C, H, W). It keeps the layout."""

    channels: int
    gain: Tensor | None
    offset: Tensor | None
    epsilon: float

    def __call__(self, x: Tensor) -> Tensor:
        if self.suits_kernels(x, trains=True) and x.is_contiguous():
            from unweather.ops._cpu import norms

            if needs_gradient(x, self.gain, self.offset):
                return norms.normalised(x, self._affine(x), self.epsilon)
            learned = self.gain is not None or self.offset is not None
            return norms.run(x, self._affine(x) if learned else None, self.epsilon, False)
        last = x.permute(0, 2, 3, 1)
        return F.layer_norm(last, (self.channels,), *self[1:]).permute(0, 3, 1, 2)

    def _affine(self, x: Tensor) -> Tensor:
        gain = x.new_ones(self.channels) if self.gain is None else self.gain
        offset = x.new_zeros(self.channels) if self.offset is None else self.offset
        return torch.stack([gain, offset])

    def suits_kernels(self, x: Tensor, trains: bool = False) -> bool:
        return (
            suit_kernels(x, self.gain, self.offset, trains=trains)
            and x.dim() == 4
            and x.shape[1] == self.channels
            and all(part is None or part.shape == x.shape[1:2] for part in (self.gain, self.offset))
        )


def unit_length(x: Tensor, axis: int) -> Tensor:
    """The lengths are taken in at least float32, where neither they nor their floor overflow."""
    return F.normalize(precise(x), dim=axis, eps=LEAST_SQUARE**0.5).to(x.dtype)


def fits_pointwise(channels: int, weight: Tensor, bias: Tensor | None = None) -> bool:
    return weight.shape[1:] == (channels, 1, 1) and (bias is None or bias.shape == weight.shape[:1])


def pointwise(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, overwrite: bool = False
) -> Tensor:
    """A 1x1 convolution. With `overwrite`, inference may reuse x."""
    if suit_kernels(x, weight, bias) and x.dim() == 4 and fits_pointwise(x.shape[1], weight, bias):
        mixed = _mixed(weight.flatten(1)[None], x.flatten(2), bias, overwrite)
        return mixed.view(len(x), -1, *x.shape[2:])
    return F.conv2d(x, weight, bias)


def _mixed(weights: Tensor, x: Tensor, bias: Tensor | None, overwrite: bool) -> Tensor:
    from unweather.ops._cpu import products

    if needs_gradient(weights, x, bias):
        return products.mixed(weights, x, bias)
    return products.mix(weights, x, bias, over=overwrite and may_overwrite())


def normed_pointwise(x: Tensor, norm: Norm, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`pointwise` of norm(x)."""
    if norm.suits_kernels(x) and _suits_inference(x, weight, bias):
        from unweather.ops._cpu import products

        mixed = products.mix(weight.flatten(1)[None], x.flatten(2), bias, norm=norm)
        return mixed.view(len(x), -1, *x.shape[2:])
    return pointwise(norm(x), weight, bias)


def add_pointwise(onto: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`onto` plus `pointwise` of x."""
    fits = onto.shape == (x.shape[0], weight.shape[0], *x.shape[2:])
    if _suits_inference(x, weight, bias, onto) and fits:
        from unweather.ops._cpu import products

        return products.mix(weight.flatten(1)[None], x.flatten(2), bias, onto=onto).view(onto.shape)
    return onto + pointwise(x, weight, bias)


def _suits_inference(x: Tensor, weight: Tensor, bias: Tensor | None, *more: Tensor) -> bool:
    return (
        suit_kernels(*more, x, weight, bias, trains=False)
        and x.dim() == 4
        and fits_pointwise(x.shape[1], weight, bias)
    )


def mix_rows(weights: Tensor, x: Tensor, overwrite: bool = False) -> Tensor:
    """(B, M, K) @ (B, K, N). With `overwrite`, inference may reuse x."""
    if (
        suit_kernels(x, weights)
        and x.dim() == weights.dim() == 3
        and weights.shape[::2] == x.shape[:2]
    ):
        return _mixed(weights, x, None, overwrite)
    return weights @ x


def product_of_mixes(
    first: Tensor, second: Tensor, x: Tensor, overwrite: bool = False, then: Tensor | None = None
) -> Tensor:
    """`mix_rows` by each of two weights, multiplied, and `then` by a square 1x1 convolution's."""
    if (
        suit_kernels(x, first, second, then, trains=False)
        and x.dim() == first.dim() == 3
        and first.shape == second.shape
        and first.shape[::2] == x.shape[:2]
        and (then is None or then.shape == (first.shape[1], first.shape[1], 1, 1))
    ):
        from unweather.ops._cpu import products

        both, over = torch.cat([first, second], 1), overwrite and may_overwrite()
        return products.mix(both, x, gated=True, over=over, then=then)
    product = mix_rows(first, x) * mix_rows(second, x)
    return product if then is None else pointwise(product[..., None], then)[..., 0]


def cosines(a: Tensor, b: Tensor) -> Tensor:
    """Between each row of (B, R, N) and each of (B, S, N)."""
    if suit_kernels(a, b) and a.dim() == b.dim() == 3 and a.shape[::2] == b.shape[::2]:
        from unweather.ops._cpu import products

        dots, *squares = products.compared(a, b)
        left, right = (square.clamp(min=LEAST_SQUARE).rsqrt() for square in squares)
        return (dots * left[:, :, None]).mul_(right[:, None])
    return unit_length(a, -1) @ unit_length(b, -1).mT


def affinities(temperature: Tensor, q: Tensor, k: Tensor | None = None) -> Tensor:
    """exp(S) / (1 + Σ exp(S)), where S is the `cosines` of two (B · heads, R, N) by a temperature.

    That is (heads, 1, 1). `spread_in_pairs` may make q and k one.
    """
    if k is None or (
        suit_kernels(q, k, temperature, trains=False)
        and q.dim() == 3
        and q.shape == k.shape
        and len(q) % temperature.numel() == 0
    ):
        from unweather.ops._cpu.affinities import weigh
        from unweather.ops._cpu.comparing import tallied

        return weigh(tallied(q, k), temperature, q.shape[1])
    scores = cosines(q, k).unflatten(0, (-1, len(temperature))) * temperature
    # A further score of zero is the 1 in the denominator: a row may attend to nothing.
    return F.pad(scores, (0, 1)).softmax(-1)[..., :-1].flatten(0, 1)
