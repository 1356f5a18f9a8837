"""Choosing the pixel, the layers and what the network is shown."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unweather import media, ops
from unweather.checkpoints import inner_network, load_model
from unweather.data.pages import colours_of
from unweather.errors import UsageError, some_of
from unweather.layers import CondensedAttention, FrequencyAttention
from unweather.layers.ordered_attention import OrderedAttention
from unweather.models import FcaNet, contract_of, copy_network
from unweather.visualize import views
from unweather.visualize.drawing import Picture
from unweather.visualize.views import Scene

_LONGEST_MAP, _LONGEST_SCENE, _CROP = 2048, 384, 192
# For each view, the layers that it can show.
_VIEWS: dict[Callable[..., Picture], Callable[[nn.Module], bool]] = {
    views.attention: lambda layer: views.prior_of(layer) is not None,
    views.bins: lambda layer: isinstance(layer, OrderedAttention),
    views.superpixels: lambda layer: isinstance(layer, CondensedAttention),
    views.frequencies: lambda layer: isinstance(layer, FrequencyAttention),
}


@torch.no_grad()
def inspect(
    path: str | os.PathLike[str],
    model: str | os.PathLike[str] | nn.Module = "priornet",
    *,
    at: tuple[int, int] | None = None,
    layer: str | None = None,
) -> dict[str, Picture]:
    """PIL pictures by name: `orientations`, `magnitudes`, and one for each kind of attention.

    Args:
        model: Weights, or one of our networks.
        at: The x and y of the pixel whose attention is shown. By default one on a clear edge.
        layer: The one to show, by its name in the network. By default the first of each kind.
    """
    pixels = colours_of(media.read(Path(path)).pages[0])
    height, width = pixels.shape[:2]
    if at is not None and not (0 <= at[0] < width and 0 <= at[1] < height):
        raise UsageError(f"{path}: the pixel {at[0]},{at[1]} is outside its {width}x{height}")
    network = copy_network(model) if isinstance(model, nn.Module) else load_model(model)
    network = inner_network(network).cpu().float().eval().requires_grad_(False)
    chosen = _choose_layers(network, layer)

    image = torch.from_numpy(media.to_float(pixels)).permute(2, 0, 1)[None].clamp(0, 1)
    shown = _shrunk(image, _LONGEST_MAP, 1)
    pictures = {"orientations": views.orientations(shown), "magnitudes": views.magnitudes(shown)}
    x, y = at or _clearest_edge(shown, width, height)
    contract = contract_of(network)
    image = image.mean(1, keepdim=True) if contract.channels == 1 else image.expand(-1, 3, -1, -1)
    # Attention in windows goes last, because showing it spoils the prior.
    for view, module in reversed(chosen.items()):
        if view is views.attention:
            scene = _crop_around(image, x, y, contract.multiple)
        else:
            side = network.config.picture_size if isinstance(network, FcaNet) else _LONGEST_SCENE
            whole = _shrunk(image, side, contract.multiple)
            scene = Scene(whole, ((x + 0.5) / width, (y + 0.5) / height))
        pictures[view.__name__] = view(network, module, scene)
    return pictures


def _choose_layers(network: nn.Module, name: str | None) -> dict[Any, nn.Module]:
    known = {n: m for n, m in network.named_modules() if any(f(m) for f in _VIEWS.values())}
    if name is not None and name not in known:
        raise UsageError(f"no layer {name!r} can be shown; choose from {some_of(known, 16)}")
    # One bin, which is all that some first layers have, shows nothing.
    ranked = sorted(known.values(), key=lambda m: isinstance(m, OrderedAttention) and m.heads == 1)
    layers = ranked if name is None else [known[name]]
    found = {view: next(filter(fits, layers), None) for view, fits in _VIEWS.items()}
    return {view: layer for view, layer in found.items() if layer is not None}


def _shrunk(image: Tensor, longest: int, multiple: int) -> Tensor:
    share = min(1, longest / max(image.shape[2:]))
    size = [max(1, round(side * share / multiple)) * multiple for side in image.shape[2:]]
    resized: Tensor = F.interpolate(image, size, mode="bilinear", antialias=True)
    return resized


def _clearest_edge(image: Tensor, width: int, height: int) -> tuple[int, int]:
    """Toward the middle, of those that are about as clear."""
    down, across = (torch.linspace(-1, 1, side).square() for side in image.shape[2:])
    clarity = (ops.hog_features(image)[0, -2] + 1e-3) * (2.5 - down[:, None] - across)
    if image.shape[3] == width:  # these places lie near the middle of windows of 8 and of 32
        rows, columns = (
            torch.isin(torch.arange(n) % 32, torch.tensor([12, 19])) for n in clarity.shape
        )
        clarity *= 1 + 3 * (rows[:, None] & columns)
    row, column = divmod(int(clarity.argmax()), len(across))
    return column * width // len(across), row * height // len(down)


def _crop_around(image: Tensor, x: int, y: int, multiple: int) -> Scene:
    """On the network's grid, so that the windows are those of the whole picture."""
    top, left = (max(0, place - _CROP // 2) // multiple * multiple for place in (y, x))
    side = _CROP + -_CROP % multiple + multiple
    crop = ops.pad_to_multiple(image[..., top : top + side, left : left + side], multiple)
    return Scene(crop, ((x - left + 0.5) / crop.shape[3], (y - top + 0.5) / crop.shape[2]))
