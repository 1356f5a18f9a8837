"""Telling a network and its configuration from the names and shapes of its tensors."""

import re
from dataclasses import replace
from typing import Any

import torch

from unweather.checkpoints.reading import Tensors
from unweather.layers import FrequencyAttention, GatedFeedForward
from unweather.layers.frequency_attention import SELECTIONS
from unweather.models import CodeConfig, FcaNetConfig, HistoformerConfig, HogformerConfig
from unweather.models.fcanet import STAGE_SIZES


def recognise(tensors: Tensors) -> Any:
    """The config for tensors under our names, or None. Loading them is what proves it right."""
    for telltale, infer in (
        (".attention.embed_histogram.weight", lambda: _sorting(tensors, HogformerConfig)),
        (".attention.qkv_depthwise.weight", lambda: _sorting(tensors, HistoformerConfig)),
        (".attention.squeeze_cells.weight", lambda: _code(tensors)),
        (".attention.reduce.weight", lambda: _fcanet(tensors)),
    ):
        if any(key.endswith(telltale) for key in tensors):
            return infer()
    return None


def has_own_filters(layer: FrequencyAttention, filters: torch.Tensor) -> bool:
    """The authors store their DCT filters in float32, and some files are halved after that."""
    own = layer.dct_filters().float()
    tolerance = max(1e-5, torch.finfo(filters.dtype).eps) * own.max().item()
    return own.shape == filters.shape and torch.allclose(own, filters.to(own), 0, tolerance)


def _count(tensors: Tensors, prefix: str) -> int:
    numbered = re.compile(rf"{re.escape(prefix)}\.(\d+)\.")
    return len({match[1] for key in tensors if (match := numbered.match(key))})


def _blocks(tensors: Tensors, stages: str, count: int) -> tuple[int, ...]:
    return tuple(_count(tensors, f"{stages}.{level}") for level in range(count))


def _sorting(tensors: Tensors, config: type) -> Any:
    blocks = _blocks(tensors, "encoders", _count(tensors, "downs") + 1)
    heads = [
        len(tensors[f"encoders.{level}.0.attention.temperature"]) for level in range(len(blocks))
    ]
    sizes = {
        (value.shape[0], value.shape[1])
        for key, value in tensors.items()
        if key.endswith("feed_forward.project.weight")
    }
    # Rounding hides the expansion: take the published one if it fits, or else the least that does.
    least = max((hidden - 3) / channels for channels, hidden in sizes) + 1e-9
    published = HistoformerConfig().expansion
    fits = all(GatedFeedForward.hidden_channels(size[0], published) == size[1] for size in sizes)
    return config(
        width=len(tensors["stem.weight"]),
        blocks=blocks,
        refinement=_count(tensors, "refinement"),
        heads=tuple(heads),
        expansion=published if fits else least,
    )


def _code(tensors: Tensors) -> CodeConfig:
    width, image_channels = tensors["stem.weight"].shape[:2]
    blocks = _blocks(tensors, "encoders", _count(tensors, "downs") + 1)
    cells, squeezes = [], []
    for level in range(len(blocks)):
        groups = len(tensors[f"encoders.{level}.0.attention.squeeze_channels.weight"])
        condensed, _, cell, _ = tensors[f"encoders.{level}.0.attention.squeeze_cells.weight"].shape
        cells.append(cell)
        squeezes.append(groups * cell**2 // condensed)
    return CodeConfig(
        image_channels=image_channels,
        width=width,
        blocks=blocks,
        refinement=_count(tensors, "refinement"),
        cells=tuple(cells),
        spatial_squeezes=tuple(squeezes),
        channel_squeeze=(width << len(blocks) - 1) // groups,
        slices=tensors["encoders.0.0.attention.over_channels.fuse.weight"].shape[1],
    )


def _fcanet(tensors: Tensors) -> FcaNetConfig:
    hidden, channels = tensors["stages.3.0.attention.reduce.weight"].shape
    config = FcaNetConfig(
        classes=len(tensors["classifier.weight"]),
        blocks=_blocks(tensors, "stages", len(STAGE_SIZES)),
        bottleneck="stages.0.0.branch.2.conv.weight" in tensors,
        width=len(tensors["stem.conv.weight"]),
        reduction=channels // hidden,
    )
    if (own := tensors.get("stages.3.0.attention.channel_frequencies")) is not None:
        pairs = tuple((u, v) for u, v in own.unique_consecutive(dim=0).tolist())
        learnable = "stages.3.0.attention.filters" in tensors
        return replace(config, frequencies=pairs, learnable=learnable)
    # The smallest filters first, which rules out a wrong selection soonest.
    stored = [value for key, value in tensors.items() if key.endswith("attention.filters")]
    stored.sort(key=torch.numel)
    for selection in (config.frequencies, *SELECTIONS):
        if all(
            has_own_filters(FrequencyAttention(len(filters), filters.shape[1], selection), filters)
            for filters in stored
        ):
            return replace(config, frequencies=selection)
    return replace(config, learnable=True)
