"""Cutting a map into the square windows that attention works in."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Windows(NamedTuple):
    """As in Swin: the map is padded below and to the right, rolled up and left by `shift`, and cut.

    Windows run along the rows of each picture in turn, and so do the pixels in a window.
    """

    height: int
    width: int
    side: int
    shift: int = 0

    def cut(self, x: Tensor) -> Tensor:
        """(B, H, W, C) to (windows, side², C)."""
        side = self.side
        if self.padded:
            x = F.pad(x, (0, 0, 0, -self.width % side, 0, -self.height % side))
        if self.shift:
            x = x.roll((-self.shift, -self.shift), (1, 2))
        grid: Tensor = x.unflatten(2, (-1, side)).unflatten(1, (-1, side))
        return grid.transpose(2, 3).reshape(-1, side * side, x.shape[3])

    def merge(self, windows: Tensor) -> Tensor:
        """The inverse of `cut`."""
        down, across, side = -(-self.height // self.side), -(-self.width // self.side), self.side
        grid = windows.reshape(-1, down, across, side, side, windows.shape[2]).transpose(2, 3)
        x = grid.flatten(3, 4).flatten(1, 2)
        if self.shift:
            x = x.roll((self.shift, self.shift), (1, 2))
        return x[:, : self.height, : self.width]

    @property
    def padded(self) -> bool:
        return bool(self.height % self.side or self.width % self.side)

    def regions(self, batch: int, device: torch.device) -> Tensor | None:
        """(windows, side²), equal for pixels that may attend to each other. None if all may.

        The padding is a region, and so is each strip that the roll brought from the far side.
        """
        if not self.shift and not self.padded:
            return None
        rows, columns = (torch.arange(n, device=device) < self.shift for n in self[:2])
        labels = (1 + rows[:, None] + 2 * columns).to(torch.int8)
        return self.cut(labels[None, ..., None])[..., 0].repeat(batch, 1)


def offset_index(side: int, device: torch.device) -> Tensor:
    """For each pair (i, j) in a window, where j - i lies in a flat table of all offsets."""
    steps = torch.arange(side, device=device)
    place = (steps[:, None] * (2 * side - 1) + steps).flatten()
    return place - place[:, None] + place[-1]


def by_pair(table: Tensor, side: int) -> Tensor:
    """From (..., (2 side - 1)²), by offset, to (..., side², side²), by query and key."""
    index = offset_index(side, table.device)
    pairs: Tensor = table.index_select(-1, index.flatten()).unflatten(-1, index.shape)
    return pairs
