"""The transformer block that the three published restorers share."""

from torch import Tensor, nn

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
        x = x + self.attention(self.attention_norm(x))
        out: Tensor = x + self.feed_forward(self.feed_forward_norm(x))
        return out
