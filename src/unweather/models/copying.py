"""Copying a network, so that the caller's is never changed."""

import copy

from torch import Tensor, nn


def copy_network(network: nn.Module) -> nn.Module:
    # `weight_norm` and the like keep computed tensors, which refuse a deep copy.
    computed = {
        id(value): value.detach().clone()
        for module in network.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(network, computed)
