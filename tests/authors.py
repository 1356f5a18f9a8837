"""Checkpoints as the authors save them, with seeded weights."""

import json
import zlib
from pathlib import Path

import numpy as np
import scipy.fft
import torch

from unweather.layers.frequency_attention import SELECTIONS

GOLDEN = Path(__file__).parent / "golden"
CASES = json.loads((GOLDEN / "cases.json").read_text())
SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]], np.float32)


def learned(key, shape):
    z = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
    leaf = key.rsplit(".", 1)[-1]
    if leaf == "weight" and len(shape) > 1:
        return np.float32(0.5 * z / np.sqrt(np.prod(shape[1:])))
    return np.float32(
        1 + 0.1 * z if leaf in ("weight", "temperature", "t", "running_var") else 0.1 * z
    )


def fixed(key, shape, frequencies):
    if key.endswith("num_batches_tracked"):
        return np.array(0)
    if "sobel" in key:
        return np.tile(SOBEL if key.endswith("x") else SOBEL.T, (*shape[:2], 1, 1))
    down, across = (scipy.fft.dct(np.eye(side), axis=0, norm="ortho") for side in shape[1:])
    pairs = SELECTIONS[frequencies]
    filters = [np.outer(down[u * (shape[1] // 7)], across[v * (shape[2] // 7)]) for u, v in pairs]
    return np.float32(filters).repeat(shape[0] // len(pairs), axis=0)


def state_dict(name, frequencies=None, keep=lambda key: True):
    case = CASES[name]
    frequencies = frequencies or case["config"].get("frequencies", "top16")
    arrays = {key: learned(key, shape) for key, shape in case["learned"].items() if keep(key)}
    arrays |= {k: fixed(k, shape, frequencies) for k, shape in case["fixed"].items() if keep(k)}
    return {key: torch.from_numpy(value) for key, value in arrays.items()}
