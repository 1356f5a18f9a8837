"""Histoformer: Sun et al., Restoring Images in Adverse Weather Conditions via Histogram
Transformer, ECCV 2024."""

from dataclasses import dataclass

from unweather.layers import GatedFeedForward, HistogramAttention
from unweather.models.block import TransformerBlock
from unweather.models.sorting_unet import SortingConfig


@dataclass(frozen=True)
class HistoformerConfig(SortingConfig):
    def block(self, channels: int, heads: int) -> TransformerBlock:
        attention = HistogramAttention(channels, heads)
        feed_forward = GatedFeedForward(channels, self.expansion)
        return TransformerBlock(channels, attention, feed_forward, learned_norm=False)


PRESETS = {
    "histoformer": HistoformerConfig(),
    "histoformer-small": HistoformerConfig(width=12, blocks=(1, 1, 1, 1), refinement=0),
}
