"""Counting a network's arithmetic."""

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


def multiply_adds(network: nn.Module, image: torch.Tensor) -> int:
    """In the convolutions and matrix products of one pass. On the meta device, nothing is run."""
    # The counter sees attention's products only when they are not fused.
    plain_attention = nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH)
    with torch.no_grad(), plain_attention, FlopCounterMode(display=False) as counter:
        network(image)
    return int(counter.get_total_flops()) // 2


def parameter_count(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())
