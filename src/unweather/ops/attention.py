"""Attention among the tokens of windows, from (windows, N, 3 C) to (windows, N, C)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unweather.ops.kernels import suit_kernels
from unweather.ops.mixing import Shaped, mix_shapes, mix_tables, repays_kernel


def attend_in_heads(qkv: Tensor, heads: int, bias: Tensor | None) -> Tensor:
    q, k, v = _in_heads(qkv, heads)
    mixed = F.scaled_dot_product_attention(q, k, v, None if bias is None else bias.to(q.dtype))
    return mixed.transpose(1, 2).flatten(2)


def attend_with_tables(qkv: Tensor, codes: Tensor, query: Tensor, key: Tensor) -> Tensor:
    """With the bias of `mix_tables`."""
    places, count, heads, _ = query.shape
    if (
        suit_kernels(qkv, codes, query, key, trains=False, worth=False)
        and places % 16 == qkv.shape[-1] % (3 * heads) == 0
        and codes.shape == (*qkv.shape[:-1], count)
        and (codes.shape[1:], query.shape[3], key.shape) == ((places, count), places, query.shape)
    ):
        from unweather.ops._cpu import windows

        return windows.attend_with_tables(qkv, codes, query, key)
    return attend_in_heads(qkv, heads, mix_tables(codes, query, key))


def attend_with_bias(
    qkv: Tensor, bias: Tensor, regions: Tensor | None = None, shaped: Shaped | None = None
) -> Tensor:
    """With a bias (windows or 1, heads, N, N) and that of `shaped`, keeping the regions apart."""
    if _suits_kernel(qkv, bias, regions, shaped):
        from unweather.ops._cpu import windows

        return windows.attend_with_bias(qkv, bias, regions, shaped)
    bias = keep_apart(bias.to(qkv.dtype), regions)
    if shaped:
        bias = mix_shapes(*shaped, bias, overwrite=regions is not None)
    if not (bias.requires_grad and bias.is_cpu):
        return attend_in_heads(qkv, bias.shape[1], bias)
    # PyTorch's fallback for a bias that needs a gradient is slower than this.
    q, k, v = _in_heads(qkv, bias.shape[1])
    mixed: Tensor = (q * q.shape[3] ** -0.5 @ k.mT).add_(bias).softmax(-1) @ v
    return mixed.transpose(1, 2).flatten(2)


def keep_apart(bias: Tensor, regions: Tensor | None) -> Tensor:
    """Only tokens whose `regions` (windows, N) are equal then attend to each other."""
    if regions is None:
        return bias
    apart = regions[:, None, :, None] != regions[:, None, None, :]
    return bias + torch.zeros_like(apart, dtype=bias.dtype).masked_fill_(apart, -torch.inf)


def _in_heads(qkv: Tensor, heads: int) -> tuple[Tensor, ...]:
    parts: tuple[Tensor, ...] = qkv.unflatten(2, (3 * heads, -1)).transpose(1, 2).chunk(3, dim=1)
    return parts


def _suits_kernel(qkv: Tensor, bias: Tensor, regions: Tensor | None, shaped: Shaped | None) -> bool:
    (windows, places, width), heads = qkv.shape, bias.shape[1]
    size = (windows, heads, places, places)
    return (
        suit_kernels(qkv, bias, *(shaped or ()), trains=False, worth=repays_kernel(size))
        and places % 16 == width % (3 * heads) == 0
        and bias.shape in (size, (1, *size[1:]))
        and (regions is None or regions.shape == (windows, places))
        and (shaped is None or shaped.fits(size))
    )
