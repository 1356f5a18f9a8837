"""Damage that falls from the sky."""

import numpy as np

from unweather.degradations._filters import Image, fast_length, filter_plane, gaussian_response

_STREAKS_AT_ONCE = 4096


def rain(
    image: Image,
    amount: float,
    angle: float = 0.0,
    length: float = 25.0,
    width: float = 1.5,
    opacity: float = 0.5,
    seed: int = 0,
) -> Image:
    """Bright streaks in front of the scene.

    Args:
        amount: Roughly the share of the picture that streaks cover.
        angle: Degrees clockwise from the vertical.
        length: Of a typical streak, in pixels.
        width: Of a typical streak, in pixels.
        opacity: Of the strongest streaks.
    """
    random = np.random.default_rng(seed)
    margin = int(3 * width) + 2  # keeps the blur from wrapping around
    shape = (fast_length(image.shape[0] + 2 * margin), fast_length(image.shape[1] + 2 * margin))
    # Streaks may start outside the picture, so that its edges get as many as its middle.
    area = (shape[0] + 2 * length) * (shape[1] + 2 * length)
    count = random.poisson(amount * area / (length * width))

    lines = np.zeros(shape, np.float32)
    for start in range(0, count, _STREAKS_AT_ONCE):
        _draw_streaks(lines, random, min(_STREAKS_AT_ONCE, count - start), angle, length)
    radius = width / 3
    cover = filter_plane(lines, gaussian_response(shape, radius))
    cover *= opacity * max(1, radius * np.sqrt(2 * np.pi))
    cover = cover[margin:, margin:, None][: image.shape[0], : image.shape[1]].clip(0, 0.95)
    rainy: Image = image + cover * (1 - image).clip(0)
    return rainy


def _draw_streaks(
    lines: Image, random: np.random.Generator, count: int, angle: float, length: float
) -> None:
    """Add lines one pixel wide, which fade toward their ends."""
    height, width = lines.shape
    along = np.linspace(-0.5, 0.5, int(2.5 * length) + 3)
    lengths = length * random.uniform(0.5, 1.6, (count, 1))
    angles = np.radians(angle + random.normal(0, 2, (count, 1)))
    y = random.uniform(-length, height + length, (count, 1)) + along * lengths * np.cos(angles)
    x = random.uniform(-length, width + length, (count, 1)) - along * lengths * np.sin(angles)
    ink = random.uniform(0.4, 1, (count, 1)) ** 2 * (1 - 4 * along**2) * lengths / len(along)

    inside = (y >= 0) & (y < height - 1) & (x >= 0) & (x < width - 1)
    (down, row), (across, column), ink = np.modf(y[inside]), np.modf(x[inside]), ink[inside]
    place = (row * width + column).astype(np.intp)
    for row_step, row_share in ((0, 1 - down), (width, down)):
        for column_step, share in ((0, 1 - across), (1, across)):
            amounts = (ink * row_share * share).astype(np.float32)
            np.add.at(lines.reshape(-1), place + row_step + column_step, amounts)
