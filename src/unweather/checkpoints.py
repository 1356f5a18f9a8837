"""Weights in and out, as safetensors with the network's configuration in the metadata."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from unweather.errors import FileError, UsageError
from unweather.models import ARCHITECTURES, create_model
from unweather.storage import write_atomically

FORMAT_VERSION = 1
SHIPPED = {"priornet": Path(__file__).parent / "weights" / "priornet.safetensors"}
# Tensors under this prefix belong to a training run, and not to the network.
_EXTRA = "training/"


class Checkpoint(NamedTuple):
    network: nn.Module
    tensors: dict[str, Tensor]
    metadata: dict[str, str]


def save_model(network: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write one of our networks, so that `load_model` needs nothing but the file."""
    save_checkpoint(network, Path(path), {}, {})


def load_model(source: str | os.PathLike[str] = "priornet") -> nn.Module:
    """Shipped weights by name, or a file: on the CPU, in evaluation mode."""
    return load_checkpoint(SHIPPED.get(str(source), Path(source))).network.eval()


def save_checkpoint(
    network: nn.Module, path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]
) -> None:
    config = getattr(network, "config", None)
    names = [name for name, entry in ARCHITECTURES.items() if type(config) is entry.config]
    if config is None or not names:
        raise UsageError(f"only our own networks can be saved, not {type(network).__name__}")
    header = {
        "format_version": str(FORMAT_VERSION),
        "architecture": names[0],
        "config": json.dumps(asdict(config)),
    }
    everything = network.state_dict() | {_EXTRA + key: value for key, value in tensors.items()}
    packed = {key: value.detach().cpu().contiguous() for key, value in everything.items()}
    write_atomically(path, safetensors.torch.save(packed, {**metadata, **header}))


def load_checkpoint(path: Path) -> Checkpoint:
    if not path.is_file():
        raise FileError(f"{path}: no such file; the shipped weights are {', '.join(SHIPPED)}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            # Copied, so that the file is free to be replaced.
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise FileError(f"{path}: not a whole safetensors file ({error})") from error
    if not {"format_version", "architecture", "config"} <= metadata.keys():
        raise FileError(f"{path}: not saved by unweather, so its network is unknown")
    if metadata["format_version"] != str(FORMAT_VERSION):
        raise FileError(f"{path}: saved in format {metadata['format_version']}; upgrade unweather")
    weights = {key: value for key, value in tensors.items() if not key.startswith(_EXTRA)}
    try:
        # Loading should not use up the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            network = create_model(metadata["architecture"], **json.loads(metadata["config"]))
        if any(value.dtype == torch.float64 for value in weights.values()):
            network.double()
        network.load_state_dict(weights)
    except (ValueError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:160]
        raise FileError(f"{path}: its weights and configuration do not fit: {cause}") from error
    extras = {key.removeprefix(_EXTRA): tensors[key] for key in tensors.keys() - weights.keys()}
    return Checkpoint(network, extras, metadata)
