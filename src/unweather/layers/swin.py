"""Plain attention in shifted windows (Liu et al., ICCV 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unweather.layers.parts import check_heads
from unweather.layers.windows import Windows, by_pair, keep_apart

# Position biases must reach several units, at the rate that suits the other weights.
_POSITION_GAIN = 10.0
_CACHED_SCORES = 2**21


class WindowAttention(nn.Module):
    """On the windows (count, side², C) of a map, with a learned bias for each offset."""

    def __init__(self, channels: int, heads: int, window: int, shift: int) -> None:
        super().__init__()
        check_heads(channels, heads)
        self.heads, self.window, self.shift = heads, window, shift
        self.qkv = nn.Linear(channels, 3 * channels)
        self.positions = nn.Parameter(torch.zeros(heads, (2 * window - 1) ** 2))
        self.project = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        """(B, H, W, C) to the same."""
        windows = Windows(x.shape[1], x.shape[2], self.window, self.shift)
        tokens, regions = windows.cut(x), windows.regions(len(x), x.device)
        bias = by_pair(self.positions * _POSITION_GAIN, self.window)[None]
        if torch.is_grad_enabled() or torch.compiler.is_compiling() or not x.is_cpu:
            return windows.merge(self._attend(tokens, bias, regions))
        step, results = max(1, _CACHED_SCORES // bias.numel()), []
        for start in range(0, len(tokens), step):
            part = slice(start, start + step)
            results.append(
                self._attend(tokens[part], bias, None if regions is None else regions[part])
            )
        return windows.merge(torch.cat(results))

    def _attend(self, tokens: Tensor, bias: Tensor, regions: Tensor | None) -> Tensor:
        heads = self.qkv(tokens).unflatten(2, (3 * self.heads, -1)).transpose(1, 2)
        query, key, value = heads.chunk(3, dim=1)
        bias = keep_apart(bias.to(query.dtype), regions)
        if bias.requires_grad and bias.is_cpu:  # the fused kernel's fallback is slower than this
            mixed = (query * query.shape[3] ** -0.5 @ key.mT).add_(bias).softmax(-1) @ value
        else:
            mixed = F.scaled_dot_product_attention(query, key, value, bias)
        out: Tensor = self.project(mixed.transpose(1, 2).flatten(2))
        return out


class SwinBlock(nn.Module):
    """x += attention(norm(x)), then x += mlp(norm(x)), on (B, H, W, C)."""

    def __init__(
        self, channels: int, heads: int, window: int, shift: int, expansion: float
    ) -> None:
        super().__init__()
        hidden = max(1, round(channels * expansion))
        self.norm = nn.LayerNorm(channels)
        self.attention = WindowAttention(channels, heads, window, shift)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, hidden),
            nn.GELU(),
            nn.Linear(hidden, channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm(x))
        out: Tensor = x + self.feed_forward(x)
        return out
