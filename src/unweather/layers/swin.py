"""Plain attention in shifted windows (Liu et al., ICCV 2021)."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unweather.layers.parts import check_heads
from unweather.layers.windows import Windows, by_pair, keep_apart

# Position biases must reach several units, at the rate that suits the other weights.
_POSITION_GAIN = 10.0
_CACHED_SCORES = 2**20

AddPrior = Callable[[Tensor, int, bool], Tensor]
"""Adds to the bias of the next so many windows, and may write over it if told so."""


class SwinBlock(nn.Module):
    """x += attention(norm(x)), then x += mlp(norm(x)), on (B, H, W, C).

    The attention stays within windows, and has a learned bias for each offset.
    """

    def __init__(
        self, channels: int, heads: int, window: int, shift: int, expansion: float
    ) -> None:
        super().__init__()
        check_heads(channels, heads)
        self.heads, self.window, self.shift = heads, window, shift
        hidden = max(1, round(channels * expansion))
        self.norm = nn.LayerNorm(channels)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.positions = nn.Parameter(torch.zeros(heads, (2 * window - 1) ** 2))
        self.project = nn.Linear(channels, channels)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, hidden),
            nn.GELU(),
            nn.Linear(hidden, channels),
        )

    def forward(
        self, x: Tensor, overwrite: bool = False, add_prior: AddPrior | None = None
    ) -> Tensor:
        """With `overwrite`, inference may write the result over x. `inject_hog` gives the prior."""
        windows = Windows(x.shape[1], x.shape[2], self.window, self.shift)
        bias = by_pair(self.positions * _POSITION_GAIN, self.window)[None]
        regions = windows.regions(x.shape[0], x.device)
        whole = torch.is_grad_enabled() or torch.compiler.is_compiling() or not x.is_cpu
        if whole or windows.padded or not overwrite:
            return windows.merge(self._transform(windows.cut(x), bias, regions, add_prior))
        # A few windows at a time, which stay in the cache through the whole block.
        pixels, step = x.flatten(0, 2), max(1, _CACHED_SCORES // bias.numel())
        places = windows.cut(torch.arange(len(pixels)).view(*x.shape[:3], 1))[..., 0]
        for start in range(0, len(places), step):
            part = slice(start, start + step)
            index = places[part].flatten()
            tokens = pixels.index_select(0, index).unflatten(0, (-1, self.window**2))
            tokens = self._transform(
                tokens, bias, None if regions is None else regions[part], add_prior
            )
            pixels.index_copy_(0, index, tokens.flatten(0, 1).to(pixels.dtype))
        return pixels.view(x.shape)

    def _transform(
        self, tokens: Tensor, bias: Tensor, regions: Tensor | None, add_prior: AddPrior | None
    ) -> Tensor:
        heads = self.qkv(self.norm(tokens)).unflatten(2, (3 * self.heads, -1)).transpose(1, 2)
        query, key, value = heads.chunk(3, dim=1)
        bias = keep_apart(bias.to(query.dtype), regions)
        if add_prior is not None:
            bias = add_prior(bias, tokens.shape[0], regions is not None).to(query.dtype)
        if bias.requires_grad and bias.is_cpu:  # the fused kernel's fallback is slower than this
            mixed = (query * query.shape[3] ** -0.5 @ key.mT).add_(bias).softmax(-1) @ value
        else:
            mixed = F.scaled_dot_product_attention(query, key, value, bias)
        tokens = tokens + self.project(mixed.transpose(1, 2).flatten(2))
        out: Tensor = tokens + self.feed_forward(tokens)
        return out
