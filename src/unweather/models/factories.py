"""Networks that users name as `module:callable`, which imports and runs their code."""

import pkgutil
import sys
from typing import Any

from torch import nn

from unweather.errors import UsageError


def from_factory(name: str, settings: dict[str, Any], option: str) -> nn.Module:
    sys.path.append("")  # as `python -m` would find it, but never in place of an installed module
    try:
        network = pkgutil.resolve_name(name)(**settings)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UsageError(f"{option} {name!r} cannot be called: {error}") from error
    finally:
        sys.path.pop()
    if not isinstance(network, nn.Module):
        raise UsageError(f"{option} {name!r} gave a {type(network).__name__}, not a module")
    return network
