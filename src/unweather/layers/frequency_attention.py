"""FcaNet's attention."""

import operator
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn

from unweather import ops
from unweather.layers.parts import check_positive, is_hooked

Frequencies = str | Sequence[tuple[int, int]]

_GRID = 7
_MOST_KEPT = 128**2  # pixels in a filter
# Each pair is a vertical and a horizontal frequency: the best alone on ImageNet, the lowest, and
# the worst alone.
_RANKINGS = {
    "top": "00 01 60 05 02 10 12 40 50 16 30 04 06 03 35 22 "
    "46 63 33 53 55 21 61 52 54 32 31 41 23 20 65 13",
    "low": "00 01 10 11 02 20 21 12 22 03 30 40 04 13 31 05 "
    "14 23 32 41 50 06 15 24 33 42 51 60 16 25 34 43",
    "bot": "66 14 34 36 26 43 11 24 44 45 56 15 42 62 25 51 "
    "64 13 65 20 23 41 31 32 54 52 61 21 55 53 33 63",
}
SELECTIONS = {
    f"{name}{count}": tuple((int(pair[0]), int(pair[1])) for pair in ranking.split()[:count])
    for name, ranking in _RANKINGS.items()
    for count in (1, 2, 4, 8, 16, 32)
}


class FrequencyAttention(nn.Module):
    """Squeeze-and-excitation that sees more than each channel's mean (Qin et al., ICCV 2021).

    The map is pooled to `size`. The channels are split into runs, as evenly as they can be, and
    each run is projected on one DCT basis function, which gives a number z for each channel:

        y = x · sigmoid(W₂ relu(W₁ z)).

    Maps (B, C, H, W) of any size to the same shape, deterministically on any device.

    Args:
        size: The side, or the height and width, to pool to: at least 7.
        frequencies: `top`, `low` or `bot` with 1, 2, 4, 8, 16 or 32; or a list of vertical and
            horizontal frequencies from 0 to 6, which are scaled to `size`.
        reduction: The channels for each hidden unit.
        learnable: The filters start as those basis functions, and are trained.

    >>> FrequencyAttention(100, frequencies=[(0, 0), (0, 1)])(torch.rand(1, 100, 5, 30)).shape
    torch.Size([1, 100, 5, 30])
    """

    def __init__(
        self,
        channels: int,
        size: int | tuple[int, int] = _GRID,
        frequencies: Frequencies = "top16",
        reduction: int = 16,
        learnable: bool = False,
    ) -> None:
        super().__init__()
        check_positive(channels=channels, reduction=reduction)
        self.size = (size, size) if isinstance(size, int) else (size[0], size[1])
        if min(self.size) < _GRID:
            raise ValueError(f"size must be at least {_GRID}, not {size}; smaller maps still work")
        pairs = _pairs(frequencies)[:channels]
        runs = [pairs[channel * len(pairs) // channels] for channel in range(channels)]
        scaled = [[u * (self.size[0] // _GRID), v * (self.size[1] // _GRID)] for u, v in runs]
        self.channel_frequencies: Tensor
        self.register_buffer("channel_frequencies", torch.tensor(scaled))
        hidden = max(1, channels // reduction)
        self.reduce = nn.Linear(channels, hidden, bias=False)
        self.expand = nn.Linear(hidden, channels, bias=False)
        self.filters = nn.Parameter(self.dct_filters()) if learnable else None

    def dct_filters(self) -> Tensor:
        """Each channel's basis function: (C, h, w)."""
        return _folded_filters(self.channel_frequencies, self.size, self.size, self.reduce.weight)

    def forward(self, x: Tensor) -> Tensor:
        layers = reduce, expand = self.reduce, self.expand
        as_built = all(type(layer) is nn.Linear and layer.bias is None for layer in layers)
        if not as_built or is_hooked(*layers):
            return x * self.gates(x)[:, :, None, None]
        return ops.excite(x, self._filters_for(x), reduce.weight, expand.weight)

    def gates(self, x: Tensor) -> Tensor:
        """The weight of each channel: (B, C)."""
        spectrum = ops.squeeze(x, self._filters_for(x))
        gate: Tensor = self.expand(self.reduce(spectrum).relu()).sigmoid()
        return gate

    def _filters_for(self, x: Tensor) -> ops.Filters:
        """With the pooling folded in. Half precision would lose so small a weight."""
        frequencies, learned = self.channel_frequencies, self.filters
        if learned is None and ops.is_eager(x):
            build = _kept_filters if x.shape[2] * x.shape[3] <= _MOST_KEPT else _shared_filters
            return build(frequencies.numpy().tobytes(), self.size, x.shape[2:], x.dtype)
        with ops.without_autocast(x):
            if learned is None:
                table = _folded_filters(frequencies, self.size, x.shape[2:], x)
            else:
                down, across = (_pooling(self.size[axis], x.shape[2 + axis], x) for axis in (0, 1))
                table = down.T @ learned.to(down.dtype) @ across
        return ops.Filters(table, torch.arange(len(frequencies), device=x.device))


def _pooling(side: int, length: int, like: Tensor) -> Tensor:
    """Adaptive average pooling as a matrix, whose gradient is deterministic on a GPU too."""
    cells, places = (torch.arange(count, device=like.device) for count in (side, length))
    cells = cells[:, None] * length
    inside = ((places + 1) * side > cells) & (places * side < cells + length)
    weights = inside.to(ops.precise_type(like))
    return weights / weights.sum(1, keepdim=True)


def _folded_filters(
    frequencies: Tensor, size: tuple[int, int], lengths: Sequence[int], like: Tensor
) -> Tensor:
    down, across = (
        (ops.dct_basis(side, like) @ _pooling(side, length, like))[frequencies[:, axis]]
        for axis, (side, length) in enumerate(zip(size, lengths, strict=True))
    )
    return down[:, :, None] * across[:, None]


def _shared_filters(
    frequencies: bytes, size: tuple[int, int], lengths: Sequence[int], dtype: torch.dtype
) -> ops.Filters:
    """One for each run of channels."""
    pairs = torch.frombuffer(bytearray(frequencies), dtype=torch.int64).view(-1, 2)
    runs, choice = pairs.unique_consecutive(return_inverse=True, dim=0)
    return ops.Filters(_folded_filters(runs, size, lengths, pairs.to(dtype)), choice)


# Outside inference mode, or training could not use what inference had left here.
_kept_filters = lru_cache(maxsize=32)(torch.inference_mode(False)(_shared_filters))


def _pairs(frequencies: Frequencies) -> Sequence[tuple[int, int]]:
    if isinstance(frequencies, str):
        if frequencies not in SELECTIONS:
            raise ValueError(f"unknown frequencies {frequencies!r}; use {', '.join(SELECTIONS)}")
        return SELECTIONS[frequencies]
    pairs = [(operator.index(u), operator.index(v)) for u, v in frequencies]
    if not pairs or not all(0 <= number < _GRID for pair in pairs for number in pair):
        raise ValueError(f"frequencies must be one or more pairs from 0 to {_GRID - 1}")
    return pairs
