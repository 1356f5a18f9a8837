"""The prior alone as a small file, and its description in the file of a whole network."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import nn

from unweather.errors import FileError, UsageError
from unweather.inject.attaching import PRIOR, hog_layers, inject_hog, remove_hog
from unweather.inject.hosts import Host
from unweather.storage import write_atomically

_KEY = "hog"


def describe_hog(model: nn.Module) -> dict[str, str]:
    """Metadata from which `attach_described` puts the same prior into the same layers."""
    calls: dict[str, dict[str, Any]] = {}
    for name, prior in hog_layers(model).items():
        part = name.removesuffix(prior.path).rstrip(".")  # the module that it was injected into
        calls.setdefault(part, prior.settings | {"layers": []})["layers"].append(prior.path)
    return {_KEY: json.dumps(calls)} if calls else {}


def attach_described(
    model: nn.Module, metadata: Mapping[str, str], hosts: Sequence[Host] = ()
) -> list[str]:
    """Untrained, and in place of any that the model has."""
    remove_hog(model)
    for part, settings in json.loads(metadata.get(_KEY, "{}")).items():
        inject_hog(model.get_submodule(part), **settings, hosts=hosts, quiet=True)
    return list(hog_layers(model))


def unwrapped(model: nn.Module) -> nn.Module:
    """Without what DataParallel, DistributedDataParallel and `torch.compile` put around it."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    compiled = getattr(model, "_orig_mod", None)
    return model if compiled is None else unwrapped(compiled)


def save_hog(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write the prior's weights and settings as safetensors, without the host's."""
    model = unwrapped(model)
    if not (metadata := describe_hog(model)):
        raise UsageError("this model has no prior to save; inject_hog adds one")
    tensors = {
        key: value.detach().cpu().contiguous()
        for key, value in model.state_dict().items()
        if PRIOR in key.split(".")
    }
    write_atomically(Path(path), safetensors.torch.save(tensors, metadata))


def load_hog(
    model: nn.Module, path: str | os.PathLike[str], hosts: Sequence[Host] = ()
) -> list[str]:
    """Attach a saved prior to a model that has none. On an error the model is unchanged."""
    model = unwrapped(model)
    if hog_layers(model):
        raise UsageError("this model has the prior already; remove_hog takes it out")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            keys = [key for key in file.keys() if PRIOR in key.split(".")]  # noqa: SIM118
            tensors = {key: file.get_tensor(key) for key in keys}
    except (OSError, safetensors.SafetensorError) as error:
        raise FileError(f"{path}: cannot be read: {error}") from error
    if _KEY not in metadata:
        raise FileError(f"{path}: it holds no HOG prior")
    try:
        names = attach_described(model, metadata, hosts)
        for name, prior in hog_layers(model).items():
            prefix = f"{name}.{PRIOR}.".lstrip(".")
            prior.load_state_dict({key: tensors[prefix + key] for key in prior.state_dict()})
    except (UsageError, RuntimeError, KeyError, AttributeError) as error:
        remove_hog(model)
        raise FileError(f"{path}: it does not fit this model: {error}") from error
    return names
