"""Putting the prior into a model, and taking it out."""

import fnmatch
import inspect
import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from torch import Tensor, nn

from unweather.errors import UsageError, some_of
from unweather.inject.guide import by_token, call_guided, current
from unweather.inject.hosts import Host, Layout, Size, find_layers
from unweather.inject.interception import Interception
from unweather.layers import HogBias
from unweather.layers.hog_bias import guide_from_features
from unweather.layers.swin import SwinBlock

log = logging.getLogger(__name__)

PRIOR = "hog_prior"
"""The name of the child that each changed layer gains."""
_REPLICATE = "_replicate_for_data_parallel"
_WAS_NESTED = "_nested_without_hog"


class InjectedBias(HogBias):
    """`settings` are arguments of `inject_hog`, and `path` leads from its model to the layer."""

    def __init__(self, name: str, layout: Layout, settings: dict[str, Any]) -> None:
        form, bins, radius = (settings[key] for key in ("form", "bins", "radius"))
        super().__init__(layout.heads, layout.window, bins, form=form, radius=radius)
        self.path, self.name = name, name or "the model"
        self.layout, self.settings = layout, settings


def inject_hog(
    model: nn.Module,
    layers: float | str | Sequence[str] = 2 / 3,
    *,
    form: str = "smooth",
    bins: int = 8,
    radius: int | None = None,
    guide: str = "auto",
    grid: Size | None = None,
    patch: int | Size | None = None,
    hosts: Sequence[Host] = (),
    quiet: bool = False,
) -> list[str]:
    """Add a `HogBias` to a model's attention, in place, and return the names of those layers.

    Its outputs, its weights and their names stay as they were until it is trained again.

    Args:
        layers: The share of the attention layers to guide, from the first; or their names, in
            which * matches anything.
        form, bins, radius: As for `HogBias`.
        guide: `image` is the model's first argument with four axes, or the one in `guided_by`.
            `features` are each layer's own input. `auto` is the image, except for
            `nn.MultiheadAttention` on a given grid, which does without if there is none.
        grid, patch: For layers that cannot tell how their tokens lie: see `Layout`.
        hosts: Functions that give the `Layout` of your own attention layers, and None otherwise.
        quiet: Do not log the names.
    """
    if hog_layers(model):
        raise UsageError("this model has the prior already; remove_hog takes it out")
    if guide not in ("auto", "image", "features"):
        raise UsageError(f"guide is auto, image or features, not {guide!r}")
    found = find_layers(model, hosts)
    if not found:
        raise UsageError(
            f"{type(model).__name__} has no attention layer that is known; describe yours in hosts"
        )
    settings: dict[str, Any] = {"form": form, "bins": bins, "radius": radius}
    settings |= {"guide": guide, "grid": grid, "patch": patch}
    try:
        priors = {
            name: InjectedBias(name, _placed(name, found[name], grid, patch), settings)
            for name in _choose(list(found), layers)
        }
        watched = {
            model.get_submodule(name).get_submodule(prior.layout.within)
            for name, prior in priors.items()
            if prior.layout.within
        }
    except (ValueError, AttributeError) as error:
        raise UsageError(str(error)) from error

    for child in watched:
        _wrap(child, _intercept)
    for name, prior in priors.items():
        layer = model.get_submodule(name)
        like = next(layer.parameters(), None)
        layer.add_module(PRIOR, (prior if like is None else prior.to(like)).train(layer.training))
        _wrap(layer, _attend)
        if isinstance(layer, nn.MultiheadAttention):
            layer.register_forward_pre_hook(_keep_from_fusing)
    for module in model.modules():
        # It would pack the tokens, and lose their grid.
        if isinstance(module, nn.TransformerEncoder) and module.use_nested_tensor:
            vars(module).update({"use_nested_tensor": False, _WAS_NESTED: True})
    _wrap(model, _guide)
    vars(model)[_REPLICATE] = _refuse_replicas
    if not quiet:
        log.info(
            "the HOG prior guides %d of %d layers: %s", len(priors), len(found), some_of(priors)
        )
    return list(priors)


def hog_layers(model: nn.Module) -> dict[str, InjectedBias]:
    """Each injected prior, by the name of its layer."""
    children = ((name, module._modules.get(PRIOR)) for name, module in model.named_modules())
    return {name: child for name, child in children if isinstance(child, InjectedBias)}


def remove_hog(model: nn.Module) -> list[str]:
    """Take the prior out again, and return the names of the layers that had it."""
    names = list(hog_layers(model))
    for name in names:
        delattr(model.get_submodule(name), PRIOR)
    for module in model.modules():
        while getattr(vars(module).get("forward"), "func", None) in (_attend, _intercept, _guide):
            if (earlier := vars(module).pop("forward").args[1]) is not None:
                module.forward = earlier
        vars(module).pop(_REPLICATE, None)
        if vars(module).pop(_WAS_NESTED, False):
            vars(module)["use_nested_tensor"] = True
        for key, hook in list(module._forward_pre_hooks.items()):
            if hook is _keep_from_fusing:
                del module._forward_pre_hooks[key]
    return names


def _choose(names: list[str], layers: float | str | Sequence[str]) -> list[str]:
    if isinstance(layers, int | float):
        if not 0 < layers <= 1:
            raise UsageError(f"layers is a share above 0 and at most 1, or names, not {layers}")
        return names[: max(1, round(layers * len(names)))]
    patterns = [layers] if isinstance(layers, str) else layers
    for pattern in patterns or ["nothing"]:
        if not fnmatch.filter(names, pattern):
            raise UsageError(f"no attention layer is called {pattern}; there are {some_of(names)}")
    return [name for name in names if any(fnmatch.fnmatch(name, each) for each in patterns)]


def _placed(name: str, layout: Layout, grid: Size | None, patch: int | Size | None) -> Layout:
    """What a layer finds in its arguments comes first, then what the caller says."""
    if callable(layout.grid):
        return layout._replace(patch=patch or layout.patch)
    if grid or patch:
        return layout._replace(grid=grid, patch=patch)
    if layout.grid is None and layout.patch is None:
        raise UsageError(
            f"{name or 'the model'} does not tell how its tokens lie; "
            "give grid=(rows, columns) or patch=pixels"
        )
    return layout


def _wrap(module: nn.Module, wrapper: Callable[..., Any]) -> None:
    """A `partial` is copied and pickled with its module, where a closure would stay behind."""
    wrapped = partial(wrapper, module, vars(module).get("forward"))
    # Hugging Face's trainer reads the names of the arguments.
    wrapped.__signature__ = inspect.signature(module.forward).replace(  # type: ignore[attr-defined]
        parameters=[
            parameter.replace(annotation=parameter.empty)
            for parameter in inspect.signature(module.forward).parameters.values()
        ],
        return_annotation=inspect.Signature.empty,
    )
    module.forward = wrapped


def _inner(module: nn.Module, earlier: Callable[..., Any] | None) -> Callable[..., Any]:
    return earlier or partial(type(module).forward, module)


def _guide(model: nn.Module, earlier: Any, /, *args: Any, **kwargs: Any) -> Any:
    return call_guided(_inner(model, earlier), *args, **kwargs)


def _attend(layer: nn.Module, earlier: Any, /, *args: Any, **kwargs: Any) -> Any:
    prior: InjectedBias = getattr(layer, PRIOR)
    interception = Interception(prior.name, prior, *_codes(layer, prior, args, kwargs))
    if isinstance(layer, SwinBlock):  # our own block takes it directly, which is faster
        return _inner(layer, earlier)(*args, **kwargs, attend=interception.attend)
    if prior.layout.within:
        before, current.waiting = current.waiting, interception
        try:
            result = _inner(layer, earlier)(*args, **kwargs)
        finally:
            current.waiting = before
    else:
        with interception:
            result = _inner(layer, earlier)(*args, **kwargs)
    interception.check_done()
    return result


def _intercept(child: nn.Module, earlier: Any, /, *args: Any, **kwargs: Any) -> Any:
    with current.waiting or nullcontext():
        return _inner(child, earlier)(*args, **kwargs)


def _codes(layer: nn.Module, prior: InjectedBias, args: Any, kwargs: Any) -> tuple[Tensor, Size]:
    guide, wanted, layout = (
        current.guide or current.in_backward,
        prior.settings["guide"],
        prior.layout,
    )
    tokens_alone = isinstance(layer, nn.MultiheadAttention) and wanted == "auto"
    if guide is None and (layout.grid is None or not (wanted == "features" or tokens_alone)):
        raise UsageError(
            f"{prior.name} has no image to guide it; call the whole model with one, "
            "or this part within unweather.inject.guided_by(image)"
        )
    patch = (layout.patch, layout.patch) if isinstance(layout.patch, int) else layout.patch
    if layout.grid is not None:
        rows, columns = layout.grid(*args, **kwargs) if callable(layout.grid) else layout.grid
    else:
        assert guide is not None
        assert patch is not None
        rows, columns = guide.image.shape[2] // patch[0], guide.image.shape[3] // patch[1]
    if guide is not None and wanted != "features":
        codes = guide.codes(prior, (rows, columns), patch and (patch[0], patch[1]), layout.shift)
    else:
        features = _as_map(layer, prior.name, (*args, *kwargs.values())[0], rows, columns)
        codes = by_token(prior.describe(guide_from_features(features)), prior.window, layout.shift)
    return codes, (rows, columns)


def _as_map(layer: nn.Module, name: str, tokens: Tensor, rows: int, columns: int) -> Tensor:
    """A layer's input as (B, C, rows, columns)."""
    if tokens.dim() == 2:
        tokens = tokens[None]
    elif isinstance(layer, nn.MultiheadAttention) and not layer.batch_first:
        tokens = tokens.transpose(0, 1)
    if tokens.dim() == 4 and tokens.shape[1:3] != (rows, columns):
        tokens = tokens.permute(0, 2, 3, 1)
    tokens = tokens.flatten(1, -2)
    if tokens.shape[1] < rows * columns:
        raise UsageError(f"{name} does not fit a grid of {rows}x{columns} tokens: it has too few")
    features: Tensor = tokens[:, -rows * columns :].mT.unflatten(2, (rows, columns))
    return features


def _refuse_replicas() -> None:
    raise UsageError("nn.DataParallel cannot carry the prior; use DistributedDataParallel")


def _keep_from_fusing(module: nn.Module, args: Any) -> None:
    """`nn.TransformerEncoderLayer` skips its attention's `forward` unless that has a hook."""
