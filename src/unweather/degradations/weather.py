"""Rain and snow."""

import numpy as np

from unweather.degradations._filters import (
    Image,
    convolve,
    fast_length,
    filter_plane,
    gaussian_response,
    splat,
)
from unweather.degradations.optics import gaussian_blur, motion_kernel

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
    splat(lines, y, x, ink)


def snow(
    image: Image,
    amount: float,
    size: float = 2.0,
    angle: float = 0.0,
    streak: float = 1.0,
    opacity: float = 0.9,
    seed: int = 0,
) -> Image:
    """Flakes at three distances: many small and sharp, and a few large and faint.

    Args:
        amount: Roughly the share of the picture that flakes cover.
        size: The radius of a middling flake, in pixels.
        angle: Of their fall, in degrees clockwise from the vertical.
        streak: How far they fall during the exposure, in flake widths.
    """
    random, (height, width, _) = np.random.default_rng(seed), image.shape
    clear = np.ones((height, width, 1), np.float32)
    for radius, strength in ((size / 2, 0.9), (size, 1.0), (size * 2.2, 0.6)):
        count = random.poisson(amount / 3 * height * width / (np.pi * radius**2 * (1 + streak)))
        centres = np.zeros((height + 1, width + 1), np.float32)
        y, x = random.uniform(0, height, count), random.uniform(0, width, count)
        splat(centres, y, x, random.uniform(0.4, 1, count))
        path = motion_kernel(2 * radius * streak, 90 - angle, 0.1, random)
        padded = np.pad(path / path.sum(), int(2 * radius) + 1)
        flake = filter_plane(padded, gaussian_response(padded.shape, 0.6 * radius))
        # Scaled so that a lone flake saturates in its middle.
        cover = convolve(centres[:height, :width, None], flake) * (1.5 / flake.max())
        clear *= 1 - cover.clip(0, 1) * (strength * opacity)
    snowy: Image = image + (1 - clear) * (1 - image).clip(0)
    return snowy


def raindrops(
    image: Image, amount: float, size: float = 14.0, blur: float = 2.0, seed: int = 0
) -> Image:
    """Drops on the glass. Each is a lens that shows its surroundings small, blurred and inverted.

    Args:
        amount: Roughly the share of the picture that drops cover.
        size: The radius of a typical drop, in pixels.
        blur: How far out of focus they are, in pixels.
    """
    random, (height, width, _) = np.random.default_rng(seed), image.shape
    scene, result = gaussian_blur(image, 1 + 2 * blur), image.copy()
    for _ in range(random.poisson(amount * height * width / (np.pi * size**2))):
        y, x, across = (
            random.uniform(0, height),
            random.uniform(0, width),
            size * random.uniform(0.5, 1.3),
        )
        down, edge = across * random.uniform(1, 1.4), 1 + 2 * blur
        rows = np.arange(max(0, int(y - down - edge)), min(height, int(y + down + edge) + 1))[
            :, None
        ]
        columns = np.arange(max(0, int(x - across - edge)), min(width, int(x + across + edge) + 1))
        distance = np.hypot((rows - y) / down, (columns - x) / across)[..., None]
        cover = ((1 - distance) * across / edge + 0.5).clip(0, 1)
        seen = scene[
            (y - 2.5 * (rows - y)).clip(0, height - 1).astype(np.intp),
            (x - 2.5 * (columns - x)).clip(0, width - 1).astype(np.intp),
        ]
        # Brighter in the middle, and darker at the rim, where light is reflected away.
        drop = (seen + 0.12 * (1 - seen)) * (1 - 0.25 * distance.clip(0, 1) ** 4)
        result[rows, columns] += cover * (drop - result[rows, columns])
    return result
