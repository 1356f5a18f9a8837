"""Muon for the matrices and AdamW for the rest, as one thing that can be stepped and stored."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from unweather.layers import HogBias
from unweather.training.recipe import OptimizerSettings


def orthogonalise(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Bring the singular values near 1 by five Newton-Schulz steps (Jordan et al., 2024).

    The steps work on the small Gram matrices, in float32, and on all of one size at once.
    `torch.optim.Muon` takes the whole matrix through each of them in bfloat16, which most laptops
    can only imitate.
    """
    wide = [matrix.T if matrix.shape[0] > matrix.shape[1] else matrix for matrix in matrices]
    results = list(matrices)
    for size in {len(matrix) for matrix in wide}:
        places = [place for place, matrix in enumerate(wide) if len(matrix) == size]
        roots = _inverse_roots(torch.stack([wide[place] @ wide[place].T for place in places]))
        for place, root in zip(places, roots, strict=True):
            result = root @ wide[place]
            results[place] = result if wide[place] is matrices[place] else result.T
    return results


def _inverse_roots(gram: Tensor) -> Tensor:
    squared_norm = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-24
    gram, product = gram / squared_norm, None
    for remaining in reversed(range(5)):
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal(dim1=1, dim2=2).add_(3.4445)
        product = factor if product is None else factor @ product
        if remaining:
            gram = factor @ gram @ factor
    assert product is not None
    return product * squared_norm.rsqrt()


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
        priors = (module for module in network.modules() if isinstance(module, HogBias))
        boosted = {parameter for prior in priors for parameter in prior.parameters()}
        # The boosted come last, so that this order is the order of AdamW's state.
        self._others = dict(sorted(self._others.items(), key=lambda item: item[1] in boosted))
        groups = [
            {"params": members, "boost": settings.hog_boost if wanted else 1}
            for wanted in (False, True)
            if (members := [p for p in self._others.values() if (p in boosted) == wanted])
            or not wanted
        ]
        on_cuda = any(value.is_cuda for value in self._others.values())
        self._adamw = torch.optim.AdamW(
            groups,
            betas=settings.betas,
            weight_decay=settings.weight_decay if settings.name == "adamw" else 0,
            fused=on_cuda,
            capturable=on_cuda,
        )

    @torch.no_grad()
    def step(self, share_of_rate: Tensor) -> None:
        """The share is a tensor, so that a recorded step can be replayed with another."""
        settings = self.settings
        for group in self._adamw.param_groups:
            rate = share_of_rate * (settings.adamw_rate * group["boost"])
            if group["params"]:
                group["lr"] = rate.to(group["params"][0].device) if group["fused"] else rate.item()
        self._adamw.step()
        moved = {name: value for name, value in self._matrices.items() if value.grad is not None}
        if not moved:
            return
        weights: list[Tensor] = list(moved.values())
        momenta = [self._momenta[name] for name in moved]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        torch._foreach_lerp_(momenta, gradients, 1 - settings.momentum)
        # The order of the columns does not matter, and this one copies nothing channels-last.
        ahead = [
            t.movedim(1, -1) for t in torch._foreach_lerp(gradients, momenta, settings.momentum)
        ]
        updates = orthogonalise([tensor.flatten(1) for tensor in ahead])
        rate = (share_of_rate * settings.muon_rate).to(weights[0])
        torch._foreach_mul_(weights, 1 - rate * settings.weight_decay)
        for weight, like, update in zip(weights, ahead, updates, strict=True):
            scale = max(1, update.shape[0] / update.shape[1]) ** 0.5
            weight.addcmul_(update.reshape(like.shape).movedim(-1, 1), rate, value=-scale)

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
        for index, (name, parameter) in enumerate(self._others.items()):
            prefix = f"adamw/{name}/"
            keys = (key for key in tensors if key.startswith(prefix))
            if state := {key.removeprefix(prefix): tensors[key] for key in keys}:
                # The fused step needs the moments in their parameter's layout.
                saved["state"][index] = {
                    key: value if key == "step" else torch.empty_like(parameter).copy_(value)
                    for key, value in state.items()
                }
        self._adamw.load_state_dict(saved)
