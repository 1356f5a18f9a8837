"""The published networks' convolutions, alone and in the runs that kernels take as one.

All pad with zeros to keep the size of (B, C, H, W).
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unweather.ops.channels import Affine, Norm, affinities, fits_pointwise, pointwise
from unweather.ops.kernels import in_int16, suit_kernels

Pair = tuple[Tensor, ...]


class Contrast(NamedTuple):
    """y + scale (y - gelu(a 1x1 convolution of y to one channel)). `scale` is (1, C, 1, 1)."""

    weight: Tensor
    bias: Tensor | None
    scale: Tensor


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A 1x1 or a 3x3 convolution."""
    if weight.shape[2] == 1:
        return pointwise(x, weight, bias)
    if not (
        suit_kernels(x, weight, bias, trains=False)
        and x.dim() == 4
        and weight.shape[1:] == (x.shape[1], 3, 3)
        and (bias is None or len(bias) == len(weight))
    ):
        return F.conv2d(x, weight, bias, padding=1)
    if 18 * len(weight) <= x.shape[1]:
        # With so few outputs, it is quicker to shift them than to shift the inputs.
        taps = weight.flip(2, 3).permute(0, 2, 3, 1).reshape(-1, x.shape[1], 1, 1)
        out = F.fold(pointwise(x, taps).flatten(2), x.shape[2:], 3, padding=1)
        return out if bias is None else out.add_(bias[:, None, None])
    from unweather.ops._cpu import strips

    return strips.run(strips.DENSE, x, None, weight, (weight, bias))


def depthwise(x: Tensor, taps: Tensor, bias: Tensor | None = None) -> Tensor:
    size = taps.shape[2]
    fits = x.dim() == 4 and taps.shape == (x.shape[1], 1, size, size) and size % 2
    if fits and bias is None and suit_kernels(x, taps):
        from unweather.ops._cpu.depthwise import filtered

        return filtered(x, taps)
    return F.conv2d(x, taps, bias, padding=size // 2, groups=len(taps))


def spread(front: Tensor, x: Tensor, expand: Tensor, taps: Tensor) -> Tensor:
    """A 1x1 and a depthwise 3x3 convolution of x, with `front` in place of its first channels."""
    if _suit_spreading(front, x, expand, taps):
        from unweather.ops._cpu import strips

        return strips.spread(front, x, expand, taps)
    return depthwise(pointwise(torch.cat([front, x[:, front.shape[1] :]], 1), expand), taps)


def spread_in_pairs(front: Tensor, x: Tensor, expand: Tensor, taps: Tensor) -> Tensor:
    """`spread` as (B, 5, C, H, W): q1, k1, q2, k2 and v.

    Beside int16 products there are 3 parts, as a q and its k become one: two bfloat16 in the bits
    of each value. Such a pair may be moved, and then given to `affinities`.
    """
    if _suit_spreading(front, x, expand, taps) and in_int16() and len(expand) % 5 == 0:
        from unweather.ops._cpu import strips

        return torch.unflatten(strips.spread(front, x, expand, taps, paired=True), 1, (3, -1))
    return torch.unflatten(spread(front, x, expand, taps), 1, (5, -1))


def in_pairs(parts: Tensor) -> tuple[Pair, Pair, Tensor]:
    """What `spread_in_pairs` gave, as (q1, k1), (q2, k2) and v."""
    *pairs, v = parts.unbind(1)
    return tuple(pairs[: len(pairs) // 2]), tuple(pairs[len(pairs) // 2 :]), v


def compare_spread(
    front: Tensor, x: Tensor, expand: Tensor, taps: Tensor, temperature: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For one head: the `affinities` of both pairs of `spread_in_pairs`, and v as (B, C, N)."""
    if (
        _suit_spreading(front, x, expand, taps, temperature)
        and len(expand) % 5 == 0
        and temperature.numel() == 1
    ):
        from unweather.ops._cpu import strips
        from unweather.ops._cpu.affinities import weigh

        tallies, v = strips.compare_spread(front, x, expand, taps)
        both = weigh(tallies, temperature, v.shape[1])
        return both[::2], both[1::2], v.flatten(2)
    first, second, v = in_pairs(spread_in_pairs(front, x, expand, taps).flatten(3))
    return affinities(temperature, *first), affinities(temperature, *second), v


def _suit_spreading(front: Tensor, x: Tensor, expand: Tensor, taps: Tensor, *more: Tensor) -> bool:
    return (
        suit_kernels(x, front, expand, taps, *more, trains=False)
        and x.dim() == 4
        and front.shape == x[:, : front.shape[1]].shape
        and fits_pointwise(x.shape[1], expand)
        and taps.shape == (len(expand), 1, 3, 3)
    )


def _suits_around(norm: Norm | None, x: Tensor, project: Tensor) -> bool:
    return norm is None or (norm.suits_kernels(x) and len(project) == x.shape[1])


def gate_scales(
    x: Tensor,
    expand: Tensor,
    dense: Tensor,
    dilated: Tensor,
    contrast: Contrast | None,
    project: Tensor,
    around: Norm | None = None,
) -> Tensor:
    """Expand and shuffle into a and b, take dense(a) · mish(dilated(b)), unshuffle and project.

    The `contrast` comes before the unshuffle. With a norm `around` it, all this is done to norm(x),
    and added to x.
    """
    count = len(dense)
    if (
        suit_kernels(x, expand, dense, dilated, project, *contrast or (), trains=False)
        and x.dim() == 4
        and expand.shape == (8 * count, x.shape[1], 1, 1)
        and (dense.shape, dilated.shape) == ((count, 1, 5, 5), (count, 1, 3, 3))
        and fits_pointwise(4 * count, project)
        and (contrast is None or _fits_contrast(count, contrast))
        and _suits_around(around, x, project)
    ):
        from unweather.ops._cpu import strips

        parts = [torch.cat([dense.flatten(1), dilated.flatten(1)], 1)]
        if contrast is not None:
            weight, bias, scale = contrast
            parts += [weight, scale, x.new_zeros(1) if bias is None else bias]
        taps = torch.cat([part.flatten() for part in parts])
        return strips.run(strips.SCALES, x, (expand, None), taps, (project, None), around)
    if around is not None:
        return x + gate_scales(around(x), expand, dense, dilated, contrast, project)
    gated = _gated_scales(pointwise(x, expand), dense, dilated)
    if contrast is None:
        return pointwise(gated, project)
    return _project_with_contrast(gated, project, contrast)


def _fits_contrast(channels: int, contrast: Contrast) -> bool:
    weight, bias, scale = contrast
    return weight.shape == scale.shape == (1, channels, 1, 1) and fits_pointwise(
        channels, weight, bias
    )


def _project_with_contrast(gated: Tensor, project: Tensor, contrast: Contrast) -> Tensor:
    """In one pass over the wide map: the shared part, at each corner, is four more outputs."""
    (weight, bias, scale), by_corner = contrast, project.reshape(len(project), -1, 4, 1)
    scaled = by_corner * scale
    corners = torch.eye(4, dtype=weight.dtype, device=weight.device)[:, None] * weight[..., 0]
    weights = torch.cat([(by_corner + scaled).view_as(project), corners.reshape(4, -1, 1, 1)])
    out, common = pointwise(gated, weights).split([len(project), 4], 1)
    common = F.gelu(common if bias is None else common + bias.to(common))
    return pointwise(common, -scaled.sum(1)[..., None]).add(out)


def _gated_scales(x: Tensor, dense: Tensor, dilated: Tensor) -> Tensor:
    count = len(dense)
    shapes = 8 * count, (count, 1, 5, 5), (count, 1, 3, 3)
    if suit_kernels(x, dense, dilated) and (x.shape[-3], dense.shape, dilated.shape) == shapes:
        from unweather.ops._cpu import gates

        table = torch.stack(
            [F.pad(dense.flatten(1), (0, 1)), F.pad(dilated.flatten(1), (0, 17))], 1
        )
        return gates.gated(x, table)
    a, b = x.chunk(2, 1)
    # On the unshuffled map, the dilated filter is a plain one.
    gate = F.mish(depthwise(b, dilated.repeat_interleave(4, 0)))
    return F.pixel_unshuffle(depthwise(F.pixel_shuffle(a, 2), dense), 2) * gate


def gate_pairs(
    x: Tensor,
    mix: Affine,
    pairs: tuple[Tensor, Tensor],
    project: Affine,
    around: Norm | None = None,
) -> Tensor:
    """Mix, filter each channel by two 7x7 into f and g, take gelu(f) · sigmoid(g), and project.

    `around` is as in `gate_scales`.
    """
    (taps, biases), count = pairs, len(mix[0])
    if (
        suit_kernels(x, *mix, *pairs, *project, trains=False)
        and x.dim() == 4
        and fits_pointwise(x.shape[1], *mix)
        and (taps.shape, biases.shape) == ((2 * count, 1, 7, 7), (2 * count,))
        and fits_pointwise(count, *project)
        and _suits_around(around, x, project[0])
    ):
        from unweather.ops._cpu import strips

        return strips.run(strips.PAIRS, x, mix, _with_biases(taps, biases), project, around)
    if around is not None:
        return x + gate_pairs(around(x), mix, pairs, project)
    return pointwise(_gated_pairs(pointwise(x, *mix), taps, biases), *project)


def _gated_pairs(x: Tensor, taps: Tensor, biases: Tensor) -> Tensor:
    if suit_kernels(x, taps, biases) and x.dim() == 4 and taps.shape == (2 * x.shape[1], 1, 7, 7):
        from unweather.ops._cpu import gates

        return gates.gated(x, _with_biases(taps, biases))
    # Two depthwise convolutions run far faster than one with two outputs to a group.
    feature, gate = (depthwise(x, taps[n::2], biases[n::2].contiguous()) for n in (0, 1))
    return F.gelu(feature) * gate.sigmoid()


def _with_biases(taps: Tensor, biases: Tensor) -> Tensor:
    return torch.cat([taps.flatten(1), biases[:, None]], 1).view(len(taps) // 2, 2, -1)
