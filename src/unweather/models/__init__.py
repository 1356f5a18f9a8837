"""The networks, and the one table that names them."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple

from torch import nn

from unweather.errors import UsageError, unknown_name
from unweather.models.contract import Contract, contract_of
from unweather.models.priornet import PriorNet, PriorNetConfig

__all__ = ["ARCHITECTURES", "Contract", "PriorNet", "PriorNetConfig", "contract_of", "create_model"]


class Architecture(NamedTuple):
    network: Callable[[Any], nn.Module]
    config: type


ARCHITECTURES = {"priornet": Architecture(PriorNet, PriorNetConfig)}


def create_model(name: str, /, **settings: Any) -> nn.Module:
    """An untrained network. Keywords override the fields of its config."""
    if name not in ARCHITECTURES:
        raise unknown_name("network", name, ARCHITECTURES)
    network, config = ARCHITECTURES[name]
    known = [field.name for field in fields(config)]
    for key, value in settings.items():
        if key not in known:
            raise unknown_name(f"{name} setting", key, known)
        if isinstance(value, list):
            settings[key] = tuple(value)
    try:
        return network(config(**settings))
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} cannot be built with {settings}: {error}") from error
