"""Weights in and out: ours, the authors', and those that have a name."""

from unweather.checkpoints.catalogue import WEIGHTS
from unweather.checkpoints.models import (
    describes,
    inner_network,
    is_ours,
    load_checkpoint,
    load_model,
    load_weights,
    locate,
    save_checkpoint,
    save_model,
    stored_settings,
)

__all__ = [
    "WEIGHTS",
    "describes",
    "inner_network",
    "is_ours",
    "load_checkpoint",
    "load_model",
    "load_weights",
    "locate",
    "save_checkpoint",
    "save_model",
    "stored_settings",
]
