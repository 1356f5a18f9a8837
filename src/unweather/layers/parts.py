"""Small parts that several layers share."""

from torch import Tensor, nn

from unweather import ops


class ChannelNorm(nn.LayerNorm):
    """A layer norm over the channels of each pixel of (B, C, H, W)."""

    def forward(self, input: Tensor) -> Tensor:
        return ops.channel_norm(input, self.weight, self.bias, self.eps)


class _Dense(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if not input.is_contiguous():  # PyTorch is at its best channels-last
            return super().forward(input)
        return ops.convolve(input, self.weight, self.bias)


def convolution(
    inputs: int,
    outputs: int,
    size: int = 1,
    *,
    groups: int = 1,
    dilation: int = 1,
    bias: bool = False,
) -> nn.Conv2d:
    """Padded with zeros to keep the map's size."""
    kind = _Dense if size in (1, 3) and groups == dilation == 1 else nn.Conv2d
    return kind(inputs, outputs, size, 1, dilation * (size // 2), dilation, groups, bias)


def weight_of(layer: nn.Conv2d) -> Tensor:
    """For an op that takes the layer's place. Pruning and weight norm set it only in a call."""
    if layer._forward_pre_hooks and vars(layer).keys() & {"weight", "bias"}:
        layer(next(layer.parameters()).new_zeros(1, layer.in_channels, *layer.kernel_size))
    return layer.weight


def divisors(number: int) -> list[int]:
    return [count for count in range(1, number + 1) if number % count == 0]


def check_heads(channels: int, heads: int) -> None:
    if heads < 1 or channels % heads:
        raise ValueError(
            f"{heads} heads do not divide {channels} channels; "
            f"use a multiple of {heads} channels, or heads from {divisors(channels)}"
        )


def check_positive(**numbers: float | None) -> None:
    for name, number in numbers.items():
        if number is not None and number <= 0:
            raise ValueError(f"{name} must be positive, not {number}")
