"""Scoring a classifier."""

import hashlib
from collections.abc import Sequence

import torch
from torch import nn

from unweather import media
from unweather.data.classes import Example, view
from unweather.data.pages import colours_of
from unweather.evaluation.scores import Scores

_BATCH = 32


def score_examples(
    examples: Sequence[Example],
    network: nn.Module,
    size: int,
    crop: float,
    progress: media.Progress | None = None,
) -> Scores:
    """`network` is in evaluation mode. It sees the middle `crop` of each picture, at `size`."""
    weight, images, fingerprint = next(network.parameters()), {}, hashlib.sha256()
    for start in range(0, len(examples), _BATCH):
        batch, views = examples[start : start + _BATCH], []
        for example in batch:
            pixels = colours_of(media.read(example.path).pages[0])
            fingerprint.update(f"{example.label} {pixels.shape}".encode() + pixels.tobytes())
            views.append(view(pixels, size, crop))
        with torch.inference_mode():
            logits = network(torch.stack(views).to(weight))
        for example, row in zip(batch, logits, strict=True):
            # Ties, and scores that are not numbers, count against the network.
            rank = len(row) - int((row < row[example.label]).sum())
            images[example.name] = {"top1": 100.0 * (rank <= 1), "top5": 100.0 * (rank <= 5)}
        if progress:
            progress(len(images) / len(examples))
    method = f"The middle {crop:.1%} of the shorter side, at {size}x{size}"
    return Scores(images, method, fingerprint.hexdigest()[:12])
