"""Running a network as far as one layer, and seeing what that layer does."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class Seen(NamedTuple):
    """A layer's first argument, and its attention weights (batch, heads, queries, keys)."""

    given: Tensor
    weights: list[Tensor]


class _Finished(Exception):
    pass


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[Tensor] = []
        self.weights: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.inputs and func is F.scaled_dot_product_attention:
            query, key, _, *mask = args
            scores = query @ key.mT * kwargs.get("scale", query.shape[-1] ** -0.5)
            self.weights.append((scores + mask[0] if mask else scores).softmax(-1))
        return func(*args, **kwargs)


def watch(network: nn.Module, layer: nn.Module, image: Tensor) -> Seen:
    def finish(*_: Any) -> None:
        raise _Finished

    recorder = _Recorder()
    with (
        layer.register_forward_pre_hook(lambda _, args: recorder.inputs.append(args[0])),
        layer.register_forward_hook(finish),
        torch.enable_grad(),  # or a layer may take the map in bands; the weights are frozen
        recorder,
    ):
        try:
            network(image)
        except _Finished:
            return Seen(recorder.inputs[0], recorder.weights)
    raise ValueError("the network does not run this layer")
