from pathlib import Path

import numpy as np
import PIL.Image
import torch

from unweather import media

FILES = Path(__file__).parent / "files"


def unit(pixels):
    pixels = np.asarray(pixels)
    return pixels / (np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1.0)


def psnr(a, b):
    return -10 * np.log10(max(np.mean((unit(a) - unit(b)) ** 2), 1e-20))


def noisy(pixels, sigma=25):
    noise = np.random.default_rng(0).normal(0, sigma, pixels.shape)
    return (pixels + noise).round().clip(0, 255).astype(np.uint8)


def randomised(module, scale=0.05):
    """Parameters that start at zero would hide the paths behind them."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(scale * torch.randn_like(parameter))
    return module


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(np.asarray(pixels)).save(path)
    return path


def scene(seed, height=40, width=48):
    """A smooth picture that is like no other seed's."""
    coarse = np.random.default_rng(seed).integers(256, size=(5, 6, 3), dtype=np.uint8)
    return np.array(
        PIL.Image.fromarray(coarse).resize((width, height), PIL.Image.Resampling.BICUBIC)
    )


def save_pairs(folder, seeds, sigma=25):
    for seed in seeds:
        save(folder / "input" / f"{seed}.png", noisy(scene(seed), sigma))
        save(folder / "target" / f"{seed}.png", scene(seed))
    return folder


def copied(source):
    """The file after decoding and encoding, with its pixels left alone."""
    target = source.with_stem("copy")
    rewrite = media.Rewrite(source, target, lambda: lambda page, _: page.pixels)
    rewrite.apply()
    rewrite.finish()
    return target
