"""HOGformer: Wu et al., Gradient as Conditions: Rethinking HOG for All-in-one Image Restoration,
AAAI 2026."""

from dataclasses import dataclass

from unweather.layers import GatedFeedForward, HogSortedAttention
from unweather.models.block import TransformerBlock
from unweather.models.sorting_unet import SortingConfig


@dataclass(frozen=True)
class HogformerConfig(SortingConfig):
    def block(self, channels: int, heads: int) -> TransformerBlock:
        attention = HogSortedAttention(channels, heads)
        feed_forward = GatedFeedForward(channels, self.expansion, contrast=True)
        return TransformerBlock(channels, attention, feed_forward, learned_norm=False)


PRESETS = {
    "hogformer": HogformerConfig(),
    "hogformer-small": HogformerConfig(width=12, blocks=(1, 1, 1, 1), refinement=0),
}
