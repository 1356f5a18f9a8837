"""Haze and fog."""

import numpy as np
import PIL.Image

from unweather.degradations._filters import Image
from unweather.degradations.optics import resize

_SCENE_SIDE = 480
_DEPTH_SIDE = 24


def haze(
    image: Image, density: float, airlight: float = 0.85, tint: float = 0.0, seed: int = 0
) -> Image:
    """The scattering model: I = J t + A (1 - t), with t = exp(-density · depth).

    The depth is made up. It runs from 0.25 to 1, smoothly, and tends to grow toward the top.

    Args:
        airlight: The brightness of A.
        tint: Its colour, from warm (negative) to blue (positive).
    """
    random, (height, width, _) = np.random.default_rng(seed), image.shape
    coarse = 0.6 * random.random((4, 4, 1)) + np.linspace(0.4, 0, 4)[:, None, None]
    coarse = (coarse - coarse.min()) / np.ptp(coarse)
    # A training patch gets a piece of a whole scene's depth, and not all of it squeezed in.
    share = min(1, max(height, width) / _SCENE_SIDE)
    left, top = random.uniform(0, 4 * (1 - share), 2)
    window = (left, top, min(4, left + 4 * share), min(4, top + 4 * share))
    field = PIL.Image.fromarray(coarse[..., 0].astype(np.float32))
    field = field.resize((width, height), PIL.Image.Resampling.BICUBIC, window)
    depth = 0.25 + 0.75 * np.asarray(field)[..., None].clip(0, 1)
    return _scatter(image, density * depth, airlight, tint)


def fog(
    image: Image,
    density: float,
    nearest: float = 0.3,
    airlight: float = 0.85,
    tint: float = 0.0,
    seed: int = 0,
) -> Image:
    """As `haze`, over a depth from `nearest` to 1 that is guessed from the picture.

    What is high up, bright, pale and smooth tends to be far away (Zhu et al., TIP 2015).
    """
    random, (height, width, _) = np.random.default_rng(seed), image.shape
    side = int(random.integers(_DEPTH_SIDE // 4, _DEPTH_SIDE + 1))

    def shrunk(plane: Image) -> Image:
        return resize(plane, side, side, PIL.Image.Resampling.BILINEAR)

    green = image[..., image.shape[2] // 2, None]
    roughness = np.abs(np.diff(green, axis=0, append=green[-1:]))
    cues = (
        np.linspace(1, 0, side)[:, None, None] + np.zeros((side, side, 1)),
        shrunk(image).min(2, keepdims=True),
        -np.log(shrunk(roughness) + 0.005),
        resize(random.random((4, 4, 1)), side, side, PIL.Image.Resampling.BICUBIC),
    )
    shares = random.dirichlet([3, 2, 1, 2])
    depth = np.sum([w * cue / (cue.std() + 0.02) for w, cue in zip(shares, cues, strict=True)], 0)
    depth = ((depth - depth.min()) / (np.ptp(depth) + 1e-6)) ** random.uniform(0.8, 2)
    depth = resize(depth, height, width, PIL.Image.Resampling.BICUBIC)
    return _scatter(image, density * (nearest + (1 - nearest) * depth), airlight, tint)


def _scatter(image: Image, thickness: Image, airlight: float, tint: float) -> Image:
    channels = image.shape[2]
    light = (airlight + tint * (np.arange(channels, dtype=np.float32) - channels // 2)).clip(0, 1)
    hazy: Image = light + (image - light) * np.exp(-thickness)
    return hazy.clip(0, 1)
