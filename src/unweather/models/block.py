"""The transformer block that the three published restorers share."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from unweather import ops
from unweather.layers import (
    CondensedAttention,
    DualAdaptiveBlock,
    GatedFeedForward,
    HistogramAttention,
    HogSortedAttention,
)
from unweather.layers.parts import ChannelNorm, add_to, is_hooked

_TAKE_THE_NORM = (
    CondensedAttention,
    DualAdaptiveBlock,
    GatedFeedForward,
    HistogramAttention,
    HogSortedAttention,
)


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
    """In inference this saves passes over the map, unless a hook expects to see each step."""
    if not ops.may_overwrite() or is_hooked(layer, norm):
        total: Tensor = x + layer(norm(x))
    elif type(layer) in _TAKE_THE_NORM and type(norm) is ChannelNorm:
        total = layer(x, around=norm.as_op())
    else:
        total = add_to(layer(norm(x)), x)
    return total


class Stage(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        out: Tensor = super().forward(input.contiguous())  # type: ignore[no-untyped-call]
        return out


def steps_of(stage: nn.Module, x: Tensor) -> list[nn.Module]:
    """To call in turn. A call of the whole stage would hold x's memory until its last block."""
    if type(stage) is Stage and ops.may_overwrite() and x.is_contiguous() and not is_hooked(stage):
        return list(stage)
    return [stage]


def sharing_memory() -> AbstractContextManager[object]:
    """For a whole pass, whose blocks then hand their memory on."""
    return nullcontext() if torch.compiler.is_compiling() else ops.reused_memory()
