"""From tensors to labelled panels."""

from collections.abc import Sequence

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import torch
from torch import Tensor

from unweather import media

Picture = PIL.Image.Image
Panel = tuple[str, Picture]

_GAP, _LABEL = 8, 22
_HEAT = np.array([(0, 0, 4), (87, 16, 110), (188, 55, 84), (249, 142, 9), (252, 255, 164)])


def as_picture(image: Tensor) -> Picture:
    """From (1 or 3, H, W) in [0, 1]."""
    values = image.expand(3, -1, -1).permute(1, 2, 0).float().numpy(force=True)
    return PIL.Image.fromarray(media.from_float(values, np.dtype(np.uint8)))


def heat(shares: Tensor) -> Picture:
    """(H, W) from 0, which is black, to 1, which is pale yellow."""
    stops, values = np.linspace(0, 1, len(_HEAT)), shares.float().numpy(force=True)
    planes = [np.interp(values, stops, channel) for channel in _HEAT.T]
    return PIL.Image.fromarray(np.dstack(planes).round().astype(np.uint8))


def by_hue(turns: Tensor, brightness: Tensor) -> Picture:
    """Both are (H, W) from 0 to 1."""
    return PIL.Image.frombytes(
        "HSV",
        (turns.shape[1], turns.shape[0]),
        as_picture(torch.stack([turns, torch.ones_like(turns), brightness])).tobytes(),
    ).convert("RGB")


def enlarged(picture: Picture, width: int, mark: tuple[float, float] | None = None) -> Picture:
    """With square pixels, and a ring at `mark`, which is x and y as shares of the sides."""
    size = (width, max(1, round(width * picture.height / picture.width)))
    larger = width >= picture.width
    result = picture.resize(size, PIL.Image.Resampling["NEAREST" if larger else "BOX"])
    if mark:
        centre = (mark[0] * size[0], mark[1] * size[1])
        PIL.ImageDraw.Draw(result).circle(centre, 6, outline=(0, 255, 255), width=2)
    return result


def bars(heights: Tensor, turns: Tensor, width: int) -> Picture:
    """A bar for each height from 0 to 1, in a hue."""
    filled = torch.linspace(1, 0, 128)[:, None] <= heights
    chart = by_hue(turns.expand_as(filled), 0.9 * filled)
    return chart.resize((width, chart.height), PIL.Image.Resampling.NEAREST)


def sheet(rows: Sequence[Sequence[Panel]]) -> Picture:
    heights = [_LABEL + _GAP + max(picture.height for _, picture in row) for row in rows]
    width = _GAP + max(sum(picture.width + _GAP for _, picture in row) for row in rows)
    page = PIL.Image.new("RGB", (width, sum(heights)), "white")
    pen, font, top = PIL.ImageDraw.Draw(page), PIL.ImageFont.load_default(13), 0
    for row, height in zip(rows, heights, strict=True):
        left = _GAP
        for label, picture in row:
            pen.text((left, top + 4), label, "black", font)
            page.paste(picture, (left, top + _LABEL))
            left += picture.width + _GAP
        top += height
    return page
