from pathlib import Path

import numpy as np
import torch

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
