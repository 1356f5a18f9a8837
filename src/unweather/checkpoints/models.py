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
from unweather.checkpoints.catalogue import WEIGHTS, fetch_address
from unweather.checkpoints.reading import Tensors
from unweather.errors import FileError, UnweatherError
from unweather.inject.attaching import PRIOR, hog_layers, remove_hog
from unweather.inject.files import attach_described, describe_hog, unwrapped
from unweather.layers import FrequencyAttention
from unweather.models import ARCHITECTURES, PRESETS, Upscaler, architecture_of, build, contract_of
from unweather.models.priornet import PriorNet
from unweather.storage import write_atomically

Source = str | os.PathLike[str]

FORMAT_VERSION = 1
# Tensors under this prefix belong to a training run, and not to the network.
_EXTRA = "training/"
_FOREIGN = "other"


class Checkpoint(NamedTuple):
    """A file's weights, the tensors of the training run that wrote it, and its metadata."""

    weights: Tensors
    extras: Tensors
    metadata: dict[str, str]


def load_model(source: Source = "priornet") -> nn.Module:
    """Named weights, or a file of ours or the authors': on the CPU, in evaluation mode.

    The network is recognised from the file. Every tensor must fit, and none may be missing.
    """
    path = locate(source)
    weights, _, metadata = load_checkpoint(path)
    if "format_version" not in metadata:
        weights = author_keys.rename(weights)
    try:
        # Loading should not use up the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            network = _network_for(weights, metadata, path)
        scale = int(metadata.get("scale", 1))
    except KeyError as error:
        raise FileError(f"{path}: its weights do not fit any network: no {error}") from error
    except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
        raise FileError(f"{path}: its weights do not fit any network: {error}") from error
    if any(value.dtype == torch.float64 for value in weights.values()):
        network.double()
    _fill(network, weights, path)
    return (Upscaler(network, scale) if scale > contract_of(network).scale else network).eval()


def load_weights(module: nn.Module, source: Source) -> None:
    """Fill your own network, block or layer from such a file. On an error it is unchanged.

    A HOG prior that only the file has is injected, and one that only the module has is kept.
    """
    path, module = locate(source), inner_network(module)
    weights, _, metadata = load_checkpoint(path)
    had_prior = bool(hog_layers(module))
    had_judge = module.judge if isinstance(module, PriorNet) else None
    try:
        if isinstance(module, PriorNet):
            module.fit_judge(weights)
        if not had_prior:
            attach_described(module, metadata)
        names = module.state_dict().keys()
        bare = {key.removeprefix("module."): value for key, value in weights.items()}
        readings = (
            author_keys.rename(weights),
            author_keys.without_prefixes(weights),
            bare,
            weights,
        )
        weights = max(readings, key=lambda reading: len(reading.keys() & names))
        if not any(PRIOR in key for key in weights):
            weights |= {key: value for key, value in module.state_dict().items() if PRIOR in key}
        _fill(module, weights, path)
    except (UnweatherError, AttributeError) as error:
        if isinstance(module, PriorNet):
            module.set_judge(had_judge)
        if not had_prior:
            remove_hog(module)
        if isinstance(error, FileError):
            raise
        raise FileError(f"{path}: its HOG prior does not fit: {error}") from error


def save_model(network: nn.Module, path: Source) -> None:
    """Write safetensors. `load_model` reads our networks back, and `load_weights` any other."""
    save_checkpoint(network, Path(path), {}, {})


def inner_network(network: nn.Module) -> nn.Module:
    """The module whose tensors a file holds."""
    network = unwrapped(network)
    return network.network if isinstance(network, Upscaler) else network


def is_ours(network: nn.Module) -> bool:
    config = getattr(inner_network(network), "config", None)
    return any(type(config) is entry.config for entry in ARCHITECTURES.values())


def describe(network: nn.Module) -> dict[str, str]:
    """What a file says about its network."""
    inner, ours = inner_network(network), is_ours(network)
    config: Any = getattr(inner, "config", None)
    return {
        "architecture": architecture_of(config) if ours else _FOREIGN,
        "config": json.dumps(asdict(config) if ours else {"class": type(inner).__name__}),
        "scale": str(contract_of(unwrapped(network)).scale),
    } | describe_hog(inner)


def stored_settings(metadata: Mapping[str, str], architecture: str) -> dict[str, Any]:
    """Every field of the config in a file of that architecture. Those it lacks came after it."""
    if metadata.get("architecture") != architecture or "config" not in metadata:
        return {}
    known = ARCHITECTURES.get(architecture)
    defaults = json.loads(json.dumps(asdict(known.config()))) if known else {}
    return dict(defaults | json.loads(metadata["config"]))


def describes(metadata: Mapping[str, str], network: nn.Module) -> bool:
    own = describe(network)
    stored, wanted = (stored_settings(each, own["architecture"]) for each in (metadata, own))
    return stored == wanted and all(metadata.get(key) == own.get(key) for key in ("scale", "hog"))


def locate(source: Source) -> Path:
    if isinstance(source, str) and source in WEIGHTS:
        return WEIGHTS[source].fetch()
    if isinstance(source, str) and source.startswith("hf://"):
        return fetch_address(source)
    if not os.path.exists(source):
        cause = "this network comes without weights" if source in PRESETS else "no such file"
        raise FileError(f"{source}: {cause}; give a checkpoint, or one of {', '.join(WEIGHTS)}")
    return Path(source)


def save_checkpoint(
    network: nn.Module, path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]
) -> None:
    everything = inner_network(network).state_dict()
    everything |= {_EXTRA + key: value for key, value in tensors.items()}
    # Copied, because safetensors refuses weights that are tied.
    packed = {
        key: value.detach().to("cpu", copy=True).contiguous() for key, value in everything.items()
    }
    header = {**metadata, **describe(network), "format_version": str(FORMAT_VERSION)}
    write_atomically(path, safetensors.torch.save(packed, header))


def load_checkpoint(path: Path) -> Checkpoint:
    tensors, metadata = reading.read(path)
    if "architecture" in metadata and metadata.get("format_version", "1") != str(FORMAT_VERSION):
        raise FileError(f"{path}: saved in format {metadata['format_version']}; upgrade unweather")
    weights = {key: value for key, value in tensors.items() if not key.startswith(_EXTRA)}
    extras = {key.removeprefix(_EXTRA): tensors[key] for key in tensors if key not in weights}
    return Checkpoint(weights, extras, metadata)


def _network_for(weights: Tensors, metadata: dict[str, str], path: Path) -> nn.Module:
    if {"format_version", "architecture", "config"} <= metadata.keys():
        name = metadata["architecture"]
        if name == _FOREIGN:
            raise FileError(
                f"{path}: it holds a network of your own; build it and use load_weights"
            )
        if name not in ARCHITECTURES:
            raise FileError(f"{path}: it holds a {name}, which is unknown here; upgrade unweather")
        network = build(ARCHITECTURES[name].config(), **json.loads(metadata["config"]))
        attach_described(network, metadata)
        return network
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
