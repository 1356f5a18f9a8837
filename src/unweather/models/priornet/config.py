"""The shape of a priornet, and what follows from it."""

from dataclasses import dataclass

from unweather.models.contract import Contract
from unweather.models.priornet.colour import ATTENTIONS
from unweather.models.priornet.survey import DETECTED

_HOG_REACH = {"learned": 4, "smooth": 8}


@dataclass(frozen=True)
class PriorNetConfig:
    """One entry for each level. The first is at half resolution, and each halves the last.

    Stored files leave out the fields that came after them, so the defaults must never change.

    Attributes:
        widths: Channels. Multiples of 16 run fastest.
        encoder_blocks: Residual blocks before the levels below and the level's attention.
        decoder_blocks: Residual blocks after them.
        windows: The side of the attention windows, or 0 for no attention.
        heads: Attention heads, at every level that has them.
        bins: Orientations in the histogram, or 0 for attention without the prior.
        clipped: It is trained on values from 0 to 1 alone, and not on unclipped noise.
        form: Of the `HogBias`: learned or smooth.
        global_width: The first channels of the global branch. With 0 there is none, and the
            network cannot be told what to fix.
        global_attention: What the colour network attends with, in turn.
        thresholds: The log-odds above which blur, rain, snow, haze and darkness are repaired.
        haze_judge: The global branch has a second opinion on haze, which `load_weights` adds
            or drops to fit a file.
    """

    widths: tuple[int, ...] = (48, 96, 128)
    encoder_blocks: tuple[int, ...] = (1, 1, 1)
    decoder_blocks: tuple[int, ...] = (1, 2, 1)
    windows: tuple[int, ...] = (0, 8, 4)
    heads: int = 2
    bins: int = 8
    clipped: bool = True
    form: str = "learned"
    global_width: int = 0
    global_attention: tuple[str, ...] = ("histogram", "condensed", "frequency")
    thresholds: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0, 0.0)
    haze_judge: bool = False

    def __post_init__(self) -> None:
        per_level = (self.widths, self.encoder_blocks, self.decoder_blocks, self.windows)
        if not self.widths or len({len(values) for values in per_level}) > 1:
            raise ValueError("widths, the blocks and windows need one entry for each level")
        counts = (*map(min, per_level), self.bins, self.global_width)
        if min(*self.widths, self.heads) < 1 or min(counts) < 0:
            raise ValueError("widths and heads must be positive, and nothing negative")
        if self.form not in _HOG_REACH:
            raise ValueError("form is learned or smooth: the fixed one would not tile")
        if not set(self.global_attention) <= ATTENTIONS.keys():
            raise ValueError(f"global_attention is made of {', '.join(ATTENTIONS)}")
        if len(self.thresholds) != len(DETECTED):
            raise ValueError(f"thresholds needs one entry for each of {', '.join(DETECTED)}")
        if self.haze_judge and not self.global_width:
            raise ValueError("haze_judge needs a global_width above 0")
        if any(window & (window - 1) for window in self.windows):
            raise ValueError("each window must be 0 or a power of two")

    @property
    def contract(self) -> Contract:
        levels = range(len(self.widths))
        multiple = max((2 << level) * max(1, self.windows[level]) for level in levels)
        # Walk back from the output, growing the margin that each step needs around a tile.
        margin, guide_scale, guide_margin = 2, 0, 0
        for level in levels:
            scale = 2 << level
            margin = _round_up(margin, scale) + 2 * scale * self.decoder_blocks[level]
            if self.windows[level]:
                margin = _round_up(margin, scale * self.windows[level])
                guide_scale, guide_margin = guide_scale or scale, margin
        margin += sum(2 * (2 << level) * self.encoder_blocks[level] for level in levels)
        reach = max(margin + 2, guide_margin + _HOG_REACH[self.form] * guide_scale)
        values = 12 + 3 * max(width // 4 ** (level + 1) for level, width in enumerate(self.widths))
        return Contract(
            multiple,
            _round_up(reach, multiple),
            values,
            clipped=self.clipped,
            exact=False,
            channels_last=True,
            float32_images=True,
            int16=True,
        )


def _round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


PRESETS = {
    "priornet": PriorNetConfig(
        widths=(48, 96, 160),
        encoder_blocks=(1, 2, 1),
        global_width=32,
        thresholds=(2.3, -0.5, -2.0, 6.0, -3.0),
    )
}
