"""Networks to and from files. Ours are safetensors with the configuration in the metadata."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from unweather.checkpoints import author_keys, reading, recognition
from unweather.checkpoints.catalogue import WEIGHTS
from unweather.checkpoints.reading import Tensors
from unweather.errors import FileError
from unweather.layers import FrequencyAttention
from unweather.models import ARCHITECTURES, PRESETS, architecture_of, build
from unweather.storage import write_atomically

Source = str | os.PathLike[str]

FORMAT_VERSION = 1
# Tensors under this prefix belong to a training run, and not to the network.
_EXTRA = "training/"


class Checkpoint(NamedTuple):
    network: nn.Module
    tensors: Tensors
    metadata: dict[str, str]


def load_model(source: Source = "priornet") -> nn.Module:
    """Named weights, or a file of ours or the authors': on the CPU, in evaluation mode.

    The network is recognised from the file. Every tensor must fit, and none may be missing.
    """
    return load_checkpoint(locate(source)).network.eval()


def load_weights(module: nn.Module, source: Source) -> None:
    """Fill your own network, block or layer from such a file. On an error it is unchanged."""
    path = locate(source)
    _fill(module, _weights_in(reading.read(path).tensors), path)


def save_model(network: nn.Module, path: Source) -> None:
    """Write one of our networks, so that `load_model` needs nothing but the file."""
    save_checkpoint(network, Path(path), {}, {})


def locate(source: Source) -> Path:
    if isinstance(source, str) and source in WEIGHTS:
        return WEIGHTS[source].fetch()
    if not os.path.exists(source):
        cause = "this network comes without weights" if source in PRESETS else "no such file"
        raise FileError(f"{source}: {cause}; give a checkpoint, or one of {', '.join(WEIGHTS)}")
    return Path(source)


def save_checkpoint(
    network: nn.Module, path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]
) -> None:
    network = getattr(network, "_orig_mod", network)  # from torch.compile
    config: Any = getattr(network, "config", None)
    header = {
        "format_version": str(FORMAT_VERSION),
        "architecture": architecture_of(config),
        "config": json.dumps(asdict(config)),
    }
    everything = network.state_dict() | {_EXTRA + key: value for key, value in tensors.items()}
    packed = {key: value.detach().cpu().contiguous() for key, value in everything.items()}
    write_atomically(path, safetensors.torch.save(packed, {**metadata, **header}))


def load_checkpoint(path: Path) -> Checkpoint:
    tensors, metadata = reading.read(path)
    weights = _weights_in(tensors)
    try:
        # Loading should not use up the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            network = _network_for(weights, metadata, path)
    except KeyError as error:
        raise FileError(f"{path}: its weights do not fit any network: no {error}") from error
    except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
        raise FileError(f"{path}: its weights do not fit any network: {error}") from error
    if any(value.dtype == torch.float64 for value in weights.values()):
        network.double()
    _fill(network, weights, path)
    extras = {key.removeprefix(_EXTRA): tensors[key] for key in tensors if key.startswith(_EXTRA)}
    return Checkpoint(network, extras, metadata)


def _weights_in(tensors: Tensors) -> Tensors:
    return author_keys.rename({k: v for k, v in tensors.items() if not k.startswith(_EXTRA)})


def _network_for(weights: Tensors, metadata: dict[str, str], path: Path) -> nn.Module:
    if {"format_version", "architecture", "config"} <= metadata.keys():
        name, version = metadata["architecture"], metadata["format_version"]
        if version != str(FORMAT_VERSION) or name not in ARCHITECTURES:
            raise FileError(f"{path}: it holds {name} in format {version}; upgrade unweather")
        return build(ARCHITECTURES[name].config(), **json.loads(metadata["config"]))
    config = recognition.recognise(weights)
    if config is None:
        raise FileError(
            f"{path}: not weights of Histoformer, HOGformer, CODE or FcaNet, "
            "nor a file from unweather.save_model"
        )
    return build(config)


def _fill(module: nn.Module, weights: Tensors, path: Path) -> None:
    wanted = module.state_dict()
    # Old files lack the counters, which change no result. The authors' hold filters in place of
    # frequencies, and those are checked below.
    optional = ("num_batches_tracked", "channel_frequencies")
    weights = {key: value for key, value in wanted.items() if key.endswith(optional)} | weights
    for name, layer in module.named_modules():
        key = f"{name}.filters".lstrip(".")
        fixed = isinstance(layer, FrequencyAttention) and key in weights and key not in wanted
        if fixed and not recognition.has_own_filters(layer, weights.pop(key)):
            raise FileError(f"{path}: its weights do not fit: {key} are other frequencies")
    problems = [f"{key} is missing" for key in wanted if key not in weights]
    for key, value in weights.items():
        if key not in wanted:
            problems.append(f"{key} is unknown")
        elif value.shape != wanted[key].shape:
            problems.append(f"{key} is {tuple(value.shape)}, not {tuple(wanted[key].shape)}")
        elif value.is_floating_point() != wanted[key].is_floating_point():
            problems.append(f"{key} is {value.dtype}")
    if problems:
        more = f", and {len(problems) - 1} more" if problems[1:] else ""
        raise FileError(f"{path}: its weights do not fit: {problems[0]}{more}")
    module.load_state_dict(weights)
