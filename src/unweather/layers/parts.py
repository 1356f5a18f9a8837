"""Small parts that several layers share."""

from torch import Tensor, nn

from unweather.ops import precise


class ChannelNorm(nn.LayerNorm):
    """A layer norm over the channels of each pixel of (B, C, H, W)."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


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
    padding = dilation * (size // 2)
    return nn.Conv2d(inputs, outputs, size, 1, padding, dilation, groups, bias)


def unit_length(x: Tensor, axis: int) -> Tensor:
    """The lengths are taken in at least float32, where neither they nor their floor overflow."""
    return nn.functional.normalize(precise(x), dim=axis, eps=1e-12).to(x.dtype)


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
