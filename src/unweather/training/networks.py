"""The network that a run starts from."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from unweather.checkpoints import (
    inner_network,
    load_checkpoint,
    load_model,
    load_weights,
    locate,
    stored_settings,
)
from unweather.checkpoints.models import Checkpoint
from unweather.errors import FileError, UsageError
from unweather.inject import hog_layers, inject_hog
from unweather.models import (
    PRESETS,
    FcaNet,
    PriorNet,
    Upscaler,
    contract_of,
    copy_network,
    create_model,
)
from unweather.models.factories import from_factory
from unweather.models.priornet import HazeJudge
from unweather.training.recipe import Recipe
from unweather.training.state import recipe_in


def starting_network(
    recipe: Recipe, given: nn.Module | None, saved: Checkpoint | None, **from_data: Any
) -> nn.Module:
    """A copy of the one given, or the recipe's `model`, or else the one in its `init`.

    `from_data` are settings that the data decides, for the presets that have them.
    """
    settings = dict(recipe.model)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        if given is not None:
            network = copy_network(given)
        elif "factory" in settings:
            network = from_factory(settings.pop("factory"), settings, "model.factory")
        elif recipe.init and not settings:
            network = load_model(recipe.init).float()
        else:
            name = str(settings.pop("name", "priornet"))
            known = {
                key: value for key, value in from_data.items() if hasattr(PRESETS.get(name), key)
            }
            network = create_model(name, **_stored_shape(name, recipe, saved) | known | settings)
    if recipe.init and (given is not None or recipe.model):
        load_weights(network, recipe.init)
    if saved and isinstance(network, PriorNet):  # named weights may have gained one since
        network.fit_judge(saved.weights)
    return network


def _stored_shape(name: str, recipe: Recipe, saved: Checkpoint | None) -> dict[str, Any]:
    """The preset `priornet` follows the shipped weights, so a run's own files say what it meant."""
    if name != "priornet":
        return {}
    if recipe.init:
        return stored_settings(load_checkpoint(locate(recipe.init)).metadata, name)
    unchanged = saved is not None and recipe_in(saved).model == recipe.model
    return stored_settings(saved.metadata, name) if saved and unchanged else {}


def as_restorer(network: nn.Module, recipe: Recipe) -> nn.Module:
    """Checked on each size of patch. For super-resolution, one that keeps the size is wrapped."""
    network = inner_network(network)
    if isinstance(network, FcaNet):
        raise UsageError("FcaNet classifies images, so its recipe needs a [classes] table")
    if isinstance(network, PriorNet) and recipe.branch is None:
        network.drop_global_branch()
    if isinstance(network, PriorNet) and recipe.backbone:
        network.set_judge(_judge_from(recipe.backbone))
    if recipe.inject_hog is not None:
        wanted, priors = recipe.inject_hog.model_dump(), hog_layers(network).values()
        if not priors or any(
            prior.settings[key] != wanted[key]
            for prior in priors
            for key in ("form", "bins", "radius", "guide")
        ):
            inject_hog(network, **wanted)  # which refuses a network that has another
    sizes = {stage.size for stage in recipe.stages}
    if min(sizes) * recipe.scale < 8 and any("hog" in name for name in recipe.losses):
        raise UsageError("the HOG loss needs patches of at least 8 pixels")
    if hasattr(network, "contract"):
        scales = {float(contract_of(network).scale)}
    else:
        scales = {_scale_on(network, size) for size in sizes}
    if scales not in ({1}, {recipe.scale}):
        raise UsageError(f"the network scales its input by {max(scales):g}, not {recipe.scale}")
    return network if scales == {recipe.scale} else Upscaler(network, recipe.scale)


def _judge_from(backbone: str | Path) -> HazeJudge:
    weights = load_checkpoint(locate(backbone)).weights
    with torch.random.fork_rng(devices=[]):
        judge = HazeJudge()
    try:
        judge.start_from(weights)
    except (KeyError, ValueError, RuntimeError) as error:
        raise FileError(f"{backbone}: not the weights of timm's mobilenetv3_small_100") from error
    return judge


def _scale_on(network: nn.Module, size: int) -> float:
    weight = next(network.parameters(), None)
    if weight is None:
        raise UsageError("the network has no parameters to train")
    try:
        with torch.no_grad():
            batch, channels, height, width = network.eval()(
                weight.new_zeros(1, 3, size, size)
            ).shape
    except (RuntimeError, ValueError, AssertionError, AttributeError) as error:
        raise UsageError(
            f"the network cannot take RGB patches of {size}x{size}: {error}"
        ) from error
    if (batch, channels, height) != (1, 3, width):
        raise UsageError("the network must turn an RGB image into an RGB image")
    return float(height / size)
