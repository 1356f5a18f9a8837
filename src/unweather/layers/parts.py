"""Small parts that several layers share."""

import torch
from torch import Tensor, nn

from unweather import ops


class ChannelNorm(nn.LayerNorm):
    """A layer norm over the channels of each pixel of (B, C, H, W)."""

    def forward(self, input: Tensor) -> Tensor:
        return self.as_op()(input)

    def as_op(self) -> ops.Norm:
        return ops.Norm(self.normalized_shape[0], self.weight, self.bias, self.eps)


class _Dense(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if not input.is_contiguous():  # PyTorch is at its best channels-last
            return super().forward(input)
        return ops.convolve(input, self.weight, self.bias)


class Conv3x3(nn.Conv2d):
    """For channels-last maps."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)

    def forward(self, input: Tensor) -> Tensor:
        assert self.bias is not None
        return ops.convolve_3x3(input, self.weight, self.bias)


class Halving(nn.Conv2d):
    """A 2x2 convolution with a stride of 2, for channels-last maps."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 2, stride=2)

    def forward(self, input: Tensor) -> Tensor:
        return ops.convolve_squares(input, self.weight, self.bias)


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


def linear(layer: nn.Module, x: Tensor) -> Tensor:
    """`layer(x)`, by the op if it is a bare `nn.Linear`."""
    if type(layer) is nn.Linear and not is_hooked(layer):
        return ops.linear(x, layer.weight, layer.bias)
    out: Tensor = layer(x)
    return out


def add_to(change: Tensor, x: Tensor) -> Tensor:
    """In inference, over a `change` that nobody else holds."""
    return change.add_(x) if ops.may_overwrite() and change.dtype == x.dtype else x + change


def is_hooked(*modules: nn.Module) -> bool:
    """Whether somebody expects to see these, or their parts, called in the usual way."""
    if torch.compiler.is_compiling():  # which gains nothing from our shortcuts
        return True
    hooks = nn.modules.module
    return bool(hooks._has_any_global_hook()) or any(
        part._forward_hooks
        or part._forward_pre_hooks
        or part._backward_hooks
        or part._backward_pre_hooks
        or "forward" in vars(part)
        for module in modules
        for part in module.modules()
    )


def is_dense(layer: nn.Module) -> bool:
    """As `convolution` made it, and not wrapped or replaced."""
    return type(layer) is _Dense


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
