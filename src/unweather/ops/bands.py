"""Taking a large (B, C, H, W) in bands of rows, whose intermediate maps stay in the cache."""

from collections.abc import Callable

import torch
from torch import Tensor

from unweather.ops.kernels import is_captured

_BAND_PIXELS = 2**16


def _band_rows(x: Tensor) -> int | None:
    """None where it is better taken whole."""
    if is_captured() or not x.is_cpu or x.dim() != 4:
        return None
    line = x.shape[0] * x.shape[3]
    return max(1, _BAND_PIXELS // line) if line * x.shape[2] >= 4 * _BAND_PIXELS else None


def in_bands(work: Callable[[Tensor], Tensor], x: Tensor, reach: int = 0, cell: int = 1) -> Tensor:
    """`work(x)`, which looks `reach` rows up and down, and shrinks the map by `cell`."""
    if (rows := _band_rows(x)) is None:
        return work(x)
    rows = cell * (max(8 * reach, rows) // cell + 1)

    def band(top: int) -> Tensor:
        above = min(top, reach)
        result = work(x[:, :, top - above : top + rows + reach])
        return result[:, :, above // cell : (above + rows) // cell]

    first, others = band(0), range(rows, x.shape[2] - cell + 1, rows)
    if first.requires_grad:
        return torch.cat([first, *map(band, others)], 2)
    out = first.new_empty(*first.shape[:2], x.shape[2] // cell, first.shape[3])
    out[:, :, : rows // cell] = first
    for top in others:
        out[:, :, top // cell : (top + rows) // cell] = band(top)
    return out


def mean_of(term: Callable[..., Tensor], *images: Tensor) -> Tensor:
    """For each image, the mean of a term that is taken value by value: (B,)."""
    if (rows := _band_rows(images[0])) is None:
        return term(*images).flatten(1).mean(1)
    bands = zip(*(image.split(rows, 2) for image in images), strict=True)
    sums = torch.stack([term(*band).sum((1, 2, 3)) for band in bands])
    return sums.sum(0) / images[0][0].numel()
