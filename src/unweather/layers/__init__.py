"""Building blocks. Each is built as `Layer(channels)` and keeps the shape of (B, C, H, W)."""

from unweather.layers.hog_attention import HogAttention, HogBias
from unweather.layers.residual import ResidualBlock

__all__ = ["HogAttention", "HogBias", "ResidualBlock"]
