"""Super-resolution with a network that keeps the size of its input."""

from dataclasses import replace

from torch import Tensor, nn

from unweather import ops
from unweather.models.contract import contract_of


class Upscaler(nn.Module):
    """Enlarges (B, C, H, W) by a bicubic filter, and has `network` restore the result."""

    def __init__(self, network: nn.Module, scale: int) -> None:
        super().__init__()
        self.network, inner = network, contract_of(network)
        self.contract = replace(
            inner,
            scale=scale,
            reach=None if inner.reach is None else -(-inner.reach // scale) + 2,
            values_per_pixel=(inner.values_per_pixel + 6) * scale**2,
        )

    def forward(self, image: Tensor) -> Tensor:
        restored: Tensor = self.network(ops.enlarge(image, self.contract.scale))
        return restored
