"""Building blocks. Each is built as `Layer(channels)` and keeps the shape of (B, C, H, W)."""

from unweather.layers.condensed_attention import CondensedAttention
from unweather.layers.dual_adaptive import DualAdaptiveBlock
from unweather.layers.frequency_attention import FrequencyAttention
from unweather.layers.gated_feed_forward import GatedFeedForward
from unweather.layers.histogram_attention import HistogramAttention
from unweather.layers.hog_attention import HogAttention
from unweather.layers.hog_bias import HogBias
from unweather.layers.hog_sorted_attention import HogSortedAttention
from unweather.layers.residual import ResidualBlock

__all__ = [
    "CondensedAttention",
    "DualAdaptiveBlock",
    "FrequencyAttention",
    "GatedFeedForward",
    "HistogramAttention",
    "HogAttention",
    "HogBias",
    "HogSortedAttention",
    "ResidualBlock",
]
