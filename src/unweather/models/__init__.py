"""The networks, and the tables that name them."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, NamedTuple

from torch import nn

from unweather.errors import UsageError, unknown_name
from unweather.models import code, fcanet, histoformer, hogformer, priornet, window_transformer
from unweather.models.code import Code, CodeConfig
from unweather.models.contract import Contract, contract_of
from unweather.models.copying import copy_network
from unweather.models.fcanet import FcaNet, FcaNetConfig
from unweather.models.histoformer import HistoformerConfig
from unweather.models.hogformer import HogformerConfig
from unweather.models.priornet import PriorNet, PriorNetConfig
from unweather.models.sorting_unet import SortingUNet
from unweather.models.upscaler import Upscaler
from unweather.models.window_transformer import WindowTransformer, WindowTransformerConfig

__all__ = [
    "ARCHITECTURES",
    "PRESETS",
    "Code",
    "CodeConfig",
    "Contract",
    "FcaNet",
    "FcaNetConfig",
    "HistoformerConfig",
    "HogformerConfig",
    "PriorNet",
    "PriorNetConfig",
    "SortingUNet",
    "Upscaler",
    "WindowTransformer",
    "WindowTransformerConfig",
    "architecture_of",
    "build",
    "contract_of",
    "copy_network",
    "create_model",
]


class Architecture(NamedTuple):
    network: Callable[[Any], nn.Module]
    config: type


ARCHITECTURES = {
    "priornet": Architecture(PriorNet, PriorNetConfig),
    "window-transformer": Architecture(WindowTransformer, WindowTransformerConfig),
    "hogformer": Architecture(SortingUNet, HogformerConfig),
    "histoformer": Architecture(SortingUNet, HistoformerConfig),
    "code": Architecture(Code, CodeConfig),
    "fcanet": Architecture(FcaNet, FcaNetConfig),
}
PRESETS: dict[str, Any] = {
    **priornet.PRESETS,
    **window_transformer.PRESETS,
    **hogformer.PRESETS,
    **histoformer.PRESETS,
    **code.PRESETS,
    **fcanet.PRESETS,
}


def create_model(name: str, /, **settings: Any) -> nn.Module:
    """An untrained network from a preset. Keywords override the fields of its config."""
    if name not in PRESETS:
        raise unknown_name("network", name, PRESETS)
    return build(PRESETS[name], **settings)


def build(config: Any, /, **settings: Any) -> nn.Module:
    """An untrained network from a config dataclass, with some of its fields replaced."""
    name, known = architecture_of(config), [field.name for field in fields(config)]
    for key in settings:
        if key not in known:
            raise unknown_name(f"{name} setting", key, known)
    try:
        config = replace(config, **{key: _frozen(value) for key, value in settings.items()})
        return ARCHITECTURES[name].network(config)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} cannot be built with {settings or config}: {error}") from error


def architecture_of(config: object) -> str:
    for name, architecture in ARCHITECTURES.items():
        if type(config) is architecture.config:
            return name
    raise UsageError(f"this needs one of our own networks: {', '.join(ARCHITECTURES)}")


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
