"""Weights in and out: ours, the authors', and those that have a name."""

from unweather.checkpoints.catalogue import WEIGHTS
from unweather.checkpoints.models import (
    describe,
    inner_network,
    load_checkpoint,
    load_model,
    load_weights,
    locate,
    save_checkpoint,
    save_model,
)

__all__ = [
    "WEIGHTS",
    "describe",
    "inner_network",
    "load_checkpoint",
    "load_model",
    "load_weights",
    "locate",
    "save_checkpoint",
    "save_model",
]
