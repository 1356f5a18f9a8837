"""Text, shapes and fences: clean things that look like damage, or that photos lack."""

import string
from functools import cache

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from unweather import media
from unweather.media import Pixels

_LETTERS = list(string.ascii_letters + string.digits + " " * 12 + ".,:-/")


def draw_on(patch: Pixels, random: np.random.Generator) -> Pixels:
    """RGB of the same size: a drawing over the patch, or over a flat colour in its place."""
    side, fine = len(patch), int(random.choice([1, 2, 2]))
    layer = PIL.Image.new("RGBA", (fine * side, fine * side))
    pen, flat = PIL.ImageDraw.Draw(layer), random.random() < 0.5
    for _ in range(random.integers(1, 4)):
        draw = (_shapes, _text, _text, _fence)[random.integers(4)]
        draw(pen, fine * side, fine, random)
    if flat:
        picture = PIL.Image.new("RGB", (side, side), _colour(random))
    else:
        pixels = media.from_float(media.to_float(patch), np.dtype(np.uint8))
        picture = PIL.Image.fromarray(np.broadcast_to(pixels, (side, side, 3)))
    layer = layer.reduce(fine)
    picture.paste(layer, mask=layer)
    return np.asarray(picture)


def _colour(random: np.random.Generator) -> tuple[int, ...]:
    """Often black or white, as ink and paper are."""
    values = random.uniform(-60, 340, 3 if random.random() < 0.5 else 1).clip(0, 255)
    return tuple(np.broadcast_to(values, 3).astype(int).tolist())


def _shapes(
    pen: PIL.ImageDraw.ImageDraw, side: int, fine: int, random: np.random.Generator
) -> None:
    for _ in range(random.integers(1, 12)):
        corners = random.uniform(-0.2 * side, 1.2 * side, (3, 2))
        box, width = np.sort(corners[:2], 0).ravel().tolist(), int(random.integers(1, 3 * fine + 1))
        fill = _colour(random) if random.random() < 0.5 else None
        if (shape := random.integers(4)) < 2:
            (pen.rectangle, pen.ellipse)[shape](box, fill, _colour(random), width)
        elif shape == 2:
            pen.polygon(corners.ravel().tolist(), _colour(random))
        else:
            pen.line(corners.ravel().tolist(), _colour(random), width)


def _text(pen: PIL.ImageDraw.ImageDraw, side: int, fine: int, random: np.random.Generator) -> None:
    size, colour = fine * int(np.exp(random.uniform(2.1, 3.6))), _colour(random)
    left, top = random.uniform(-0.2 * side, 0.5 * side, 2)
    for line in range(random.integers(1, 6)):
        words = "".join(random.choice(_LETTERS, min(24, 2 * side // size + 1)))
        pen.text((left, top + 1.3 * size * line), words, colour, _font(size))


def _fence(pen: PIL.ImageDraw.ImageDraw, side: int, fine: int, random: np.random.Generator) -> None:
    gap, colour = fine * np.exp(random.uniform(1.2, 3.2)), _colour(random)
    width, angle = max(1, round(gap * random.uniform(0.05, 0.3))), random.normal(0, 0.5)
    for turn in (0, random.uniform(0.6, 1.6))[: random.integers(1, 3)]:
        along = np.exp(1j * (np.pi / 2 + angle + turn))
        for offset in np.arange(-0.7 * side, 0.7 * side, gap):
            ends = side * (0.5 + 0.5j) + along * (1j * offset + np.array([-side, side]))
            pen.line([(end.real, end.imag) for end in ends], colour, width)


@cache
def _font(size: int) -> PIL.ImageFont.FreeTypeFont | PIL.ImageFont.ImageFont:
    return PIL.ImageFont.load_default(size)
