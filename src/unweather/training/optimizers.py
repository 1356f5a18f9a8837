"""Muon for the matrices and AdamW for the rest, as one thing that can be stepped and stored."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from unweather.training.recipe import OptimizerSettings


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring the singular values near 1 by five Newton-Schulz steps (Jordan et al., 2024).

    The steps work on the small Gram matrix, in float32. `torch.optim.Muon` takes the whole matrix
    through each of them in bfloat16, which most laptops can only imitate.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    gram, product = matrix @ matrix.T, None
    for remaining in reversed(range(5)):
        factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal().add_(3.4445)
        product = factor if product is None else factor @ product
        if remaining:
            gram = factor @ gram @ factor
    assert product is not None
    return product @ matrix


class Optimizer:
    """With the name `adamw`, there is nothing for Muon, and AdamW takes the weight decay."""

    def __init__(self, network: nn.Module, settings: OptimizerSettings) -> None:
        self.settings = settings
        layers = (
            module for module in network.modules() if isinstance(module, nn.Linear | nn.Conv2d)
        )
        # The filters of a grouped convolution do not form one matrix.
        matrices = {layer.weight for layer in layers if getattr(layer, "groups", 1) == 1}
        if settings.name == "adamw":
            matrices.clear()
        named = {name: value for name, value in network.named_parameters() if value.requires_grad}
        self._matrices = {name: value for name, value in named.items() if value in matrices}
        self._others = {name: value for name, value in named.items() if value not in matrices}
        self._momenta = {name: torch.zeros_like(value) for name, value in self._matrices.items()}
        self._adamw = torch.optim.AdamW(
            [{"params": list(self._others.values())}],
            betas=settings.betas,
            weight_decay=settings.weight_decay if settings.name == "adamw" else 0,
        )

    @torch.no_grad()
    def step(self, share_of_rate: float) -> None:
        settings = self.settings
        self._adamw.param_groups[0]["lr"] = share_of_rate * settings.adamw_rate
        self._adamw.step()
        rate = share_of_rate * settings.muon_rate
        for name, weight in self._matrices.items():
            if weight.grad is None:
                continue
            momentum = self._momenta[name].lerp_(weight.grad, 1 - settings.momentum)
            # The order of the columns does not matter, and this one copies nothing channels-last.
            ahead = weight.grad.lerp(momentum, settings.momentum).movedim(1, -1)
            update = orthogonalise(ahead.flatten(1))
            scale = max(1, update.shape[0] / update.shape[1]) ** 0.5
            weight.mul_(1 - rate * settings.weight_decay)
            weight.sub_(update.reshape(ahead.shape).movedim(-1, 1), alpha=rate * scale)

    def state(self) -> dict[str, Tensor]:
        tensors = {f"muon/{name}": value for name, value in self._momenta.items()}
        for name, parameter in self._others.items():
            for key, value in self._adamw.state[parameter].items():
                tensors[f"adamw/{name}/{key}"] = value
        return tensors

    def load_state(self, tensors: Mapping[str, Tensor]) -> None:
        if any(key.startswith("muon/") for key in tensors) != bool(self._momenta):
            raise KeyError("muon")
        for name, momentum in self._momenta.items():
            momentum.copy_(tensors[f"muon/{name}"])
        saved = self._adamw.state_dict()
        for index, name in enumerate(self._others):
            prefix = f"adamw/{name}/"
            keys = (key for key in tensors if key.startswith(prefix))
            if state := {key.removeprefix(prefix): tensors[key] for key in keys}:
                saved["state"][index] = state
        self._adamw.load_state_dict(saved)
