"""The transformer block that the three published restorers share."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from unweather import ops
from unweather.layers.parts import ChannelNorm


class TransformerBlock(nn.Module):
    """x += attention(norm(x)), then x += feed_forward(norm(x)), on (B, C, H, W)."""

    def __init__(
        self, channels: int, attention: nn.Module, feed_forward: nn.Module, learned_norm: bool
    ) -> None:
        super().__init__()
        self.attention_norm = ChannelNorm(channels, elementwise_affine=learned_norm)
        self.attention = attention
        self.feed_forward_norm = ChannelNorm(channels, elementwise_affine=learned_norm)
        self.feed_forward = feed_forward

    def forward(self, x: Tensor) -> Tensor:
        x = _add(self.attention, self.attention_norm, x)
        return _add(self.feed_forward, self.feed_forward_norm, x)


def _add(layer: nn.Module, norm: nn.Module, x: Tensor) -> Tensor:
    """In inference this writes over the layer's output, unless a hook may have kept that."""
    change: Tensor = layer(norm(x))
    kept = not ops.may_overwrite() or layer._forward_hooks or change.dtype != x.dtype
    return x + change if kept else change.add_(x)


class Stage(nn.Sequential):
    """Blocks of one shape, which can pass their memory on."""

    def forward(self, input: Tensor) -> Tensor:
        with sharing_memory():
            x = input.contiguous()
            for block in self:
                x = block(x)
        return x


def sharing_memory() -> AbstractContextManager[None]:
    return nullcontext() if torch.compiler.is_compiling() else ops.reused_memory()
