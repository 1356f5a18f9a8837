"""Training the prior beside its host."""

from itertools import count
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from unweather.errors import UsageError
from unweather.layers import HogBias

_BIN_WEIGHT_DECAY = 1e-4


def hog_groups(model: nn.Module, lr: float, boost: float = 10.0) -> list[dict[str, Any]]:
    """Parameter groups for any optimizer: the host's at `lr`, and the prior's `boost` times faster.

    The prior takes no weight decay, but for a little on the fixed form's bin weights.
    """
    priors = [module for module in model.modules() if isinstance(module, HogBias)]
    if not priors:
        raise UsageError("this model has no prior; inject_hog adds one")
    decays = {
        parameter: _BIN_WEIGHT_DECAY if name == "bin_weights" else 0.0
        for prior in priors
        for name, parameter in prior.named_parameters()
    }
    host = [value for value in model.parameters() if value.requires_grad and value not in decays]
    groups: list[dict[str, Any]] = [{"params": host, "lr": lr}] if host else []
    for decay in sorted(set(decays.values())):
        members = [parameter for parameter, its in decays.items() if its == decay]
        groups.append({"params": members, "lr": boost * lr, "weight_decay": decay, "hog": True})
    return groups


def hog_warmup(optimizer: Optimizer, steps: int) -> RemovableHandle:
    """Hold the prior of `hog_groups` still for the optimizer's next steps. No rate is touched."""
    if not any(group.get("hog") for group in optimizer.param_groups):
        raise UsageError("make the optimizer from hog_groups(model, lr)")
    taken = count()

    def hold(*_: object) -> None:
        for group in optimizer.param_groups if next(taken) < steps else ():
            for parameter in group["params"] if group.get("hog") else ():
                parameter.grad = None

    return optimizer.register_step_pre_hook(hold)
