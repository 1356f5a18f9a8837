"""Restore damaged images with attention guided by classic priors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unweather.errors import FileError, UnweatherError, UsageError

if TYPE_CHECKING:
    from unweather.checkpoints import load_model, load_weights, save_model
    from unweather.evaluation import evaluate
    from unweather.inference import Restorer, restore
    from unweather.inject import inject_hog
    from unweather.models import create_model

__all__ = [
    "FileError",
    "Restorer",
    "UnweatherError",
    "UsageError",
    "create_model",
    "evaluate",
    "inject_hog",
    "load_model",
    "load_weights",
    "restore",
    "save_model",
]

# Imported on first use, so that the command starts without PyTorch.
_HOMES = {
    "Restorer": "inference",
    "restore": "inference",
    "evaluate": "evaluation",
    "create_model": "models",
    "inject_hog": "inject",
    "load_model": "checkpoints",
    "load_weights": "checkpoints",
    "save_model": "checkpoints",
}
_MODULES = (
    "comparison",
    "degradations",
    "evaluation",
    "exporting",
    "inject",
    "layers",
    "losses",
    "media",
    "metrics",
    "models",
    "ops",
    "training",
    "visualize",
)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"unweather.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"unweather.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("unweather")
    raise AttributeError(f"module 'unweather' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
