"""Plain attention in shifted windows (Liu et al., ICCV 2021)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from unweather import ops
from unweather.layers.parts import check_heads
from unweather.layers.windows import Windows, by_pair

# Position biases must reach several units, at the rate that suits the other weights.
_POSITION_GAIN = 10.0
_CACHED_SCORES = 2**20

Attend = Callable[[Tensor, Tensor, Tensor | None], Tensor]
"""As `ops.attend_with_bias`. It is called for the windows in turn, maybe for a few at a time."""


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
        self, x: Tensor, overwrite: bool = False, attend: Attend = ops.attend_with_bias
    ) -> Tensor:
        """With `overwrite`, inference may write the result over x. `inject_hog` gives `attend`."""
        windows = Windows(x.shape[1], x.shape[2], self.window, self.shift)
        bias = by_pair(self.positions * _POSITION_GAIN, self.window)[None]
        regions = windows.regions(x.shape[0], x.device)
        whole = torch.is_grad_enabled() or torch.compiler.is_compiling() or not x.is_cpu
        if whole or windows.padded or not overwrite:
            return windows.merge(self._transform(windows.cut(x), bias, regions, attend))
        # A few windows at a time, which stay in the cache through the whole block.
        pixels, step = x.flatten(0, 2), max(1, _CACHED_SCORES // bias.numel())
        places = windows.cut(torch.arange(len(pixels)).view(*x.shape[:3], 1))[..., 0]
        for start in range(0, len(places), step):
            part = slice(start, start + step)
            index = places[part].flatten()
            tokens = pixels.index_select(0, index).unflatten(0, (-1, self.window**2))
            tokens = self._transform(
                tokens, bias, None if regions is None else regions[part], attend
            )
            pixels.index_copy_(0, index, tokens.flatten(0, 1).to(pixels.dtype))
        return pixels.view(x.shape)

    def _transform(
        self, tokens: Tensor, bias: Tensor, regions: Tensor | None, attend: Attend
    ) -> Tensor:
        tokens = tokens + self.project(attend(self.qkv(self.norm(tokens)), bias, regions))
        out: Tensor = tokens + self.feed_forward(tokens)
        return out
