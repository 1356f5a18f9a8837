"""Timing a model beside the classic fast denoiser."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from unweather import hardware, media, ops
from unweather.errors import UsageError
from unweather.inference import Restorer
from unweather.models import contract_of
from unweather.models.cost import multiply_adds, parameter_count

_COUNTED_SIDE = 256


@dataclass(frozen=True)
class Timing:
    seconds: float
    megapixels_per_second: float
    kmac_per_pixel: float
    parameters: int


@dataclass(frozen=True)
class Report:
    width: int
    height: int
    precision: str
    hardware: str
    model: Timing
    baseline: Timing
    speedup: float


def ffdnet_shaped() -> nn.Module:
    """12 convolutions, 96 wide, at half resolution (Zhang et al., TIP 2018). Untrained."""
    layers: list[nn.Module] = [nn.PixelUnshuffle(2)]
    for inputs in (12, *[96] * 10):
        layers += [nn.Conv2d(inputs, 96, 3, padding=1), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Conv2d(96, 12, 3, padding=1), nn.PixelShuffle(2))


def compare(restorer: Restorer, width: int, height: int, repeats: int = 5) -> Report:
    """The model is timed from 8-bit array to 8-bit array, tiles and all.

    The baseline is timed as one bare channels-last pass. They take turns, after a warm-up.
    """
    if width * height > media.MAX_PIXELS:
        raise UsageError(f"{width}x{height} is over {media.MAX_PIXELS // 10**6} megapixels")
    device, precision = restorer.device, restorer.precision
    photo = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    batch = ops.pad_to_multiple(torch.from_numpy(photo)[None].permute(0, 3, 1, 2) / 255, 2)
    batch = batch.to(device, precision, memory_format=torch.channels_last)
    baseline = hardware.place(ffdnet_shaped(), device, precision, channels_last=True)

    @torch.inference_mode()
    def run_baseline() -> None:
        baseline(batch)[0, 0, 0, 0].item()  # waits for the device

    turns = [(_time(lambda: restorer(photo)), _time(run_baseline)) for _ in range(repeats + 1)]
    ours, theirs = (
        Timing(
            seconds := statistics.median(times),
            width * height / 1e6 / seconds,
            _kmac_per_pixel(network, batch),
            parameter_count(network),
        )
        for network, times in zip(
            (restorer.network, baseline), zip(*turns[1:], strict=True), strict=True
        )
    )
    name = str(precision).removeprefix("torch.")
    return Report(
        width, height, name, _describe(device), ours, theirs, theirs.seconds / ours.seconds
    )


def _time(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _kmac_per_pixel(network: nn.Module, like: torch.Tensor) -> float:
    channels = contract_of(network).channels
    count = multiply_adds(network, like.new_zeros(1, channels, _COUNTED_SIDE, _COUNTED_SIDE))
    return count / 1000 / _COUNTED_SIDE**2


def _describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return device.type
    name = torch.cpu.get_capabilities().get("cpu_name", "CPU")
    return f"{name} ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"
