"""The conventions that change a score by more than most methods do."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from unweather import metrics
from unweather.errors import UsageError, unknown_name

HIGHEST_PSNR = 100.0  # for a picture that comes back exactly, so that means stay finite


@dataclass(frozen=True)
class Protocol:
    """
    Attributes:
        luma: Score BT.601 Y, and not RGB.
        border: Pixels left out on each side.
        window: SSIM's: gaussian, uniform7 or uniform11.
        clip: Noise that is added on the fly is clipped and rounded, as a file would hold it.
    """

    luma: bool = False
    border: int = 0
    window: str = "gaussian"
    clip: bool = True

    def __post_init__(self) -> None:
        if self.border < 0:
            raise UsageError(f"the border must be 0 or more, not {self.border}")
        if self.window not in metrics.WINDOWS:
            raise unknown_name("SSIM window", self.window, metrics.WINDOWS)

    def __str__(self) -> str:
        side, sigma = metrics.WINDOWS[self.window]
        window = (
            f"Gaussian {side}x{side} window, sigma {sigma}"
            if sigma
            else f"uniform {side}x{side} window"
        )
        colour = "Y (BT.601)" if self.luma else "RGB"
        return f"{colour}, border {self.border}, SSIM with a {window}, data range 1"

    def score(self, restored: Tensor, clean: Tensor) -> tuple[float, float]:
        """The mean PSNR and SSIM of (B, C, H, W). Grey beside RGB is repeated."""
        if restored.shape[1] != clean.shape[1]:
            restored, clean = torch.broadcast_tensors(restored, clean)
        inside = slice(self.border, -self.border or None)
        a, b = restored[..., inside, inside], clean[..., inside, inside]
        if self.luma:
            a, b = metrics.luma(a), metrics.luma(b)
        ssim = metrics.ssim(a, b, self.window).mean().item()
        return metrics.psnr(a, b).clamp(max=HIGHEST_PSNR).mean().item(), ssim


PROTOCOLS = {
    "rgb": Protocol(),
    "y": Protocol(luma=True),
    "unclipped": Protocol(clip=False),
    "all-in-one": Protocol(window="uniform7"),
    "code": Protocol(window="uniform7", clip=False),
    "weather": Protocol(luma=True, window="uniform11"),
}


def choose_protocol(name: str | Protocol, **changes: Any) -> Protocol:
    if isinstance(name, str) and name.lower() not in PROTOCOLS:
        raise unknown_name("protocol", name, PROTOCOLS)
    protocol = PROTOCOLS[name.lower()] if isinstance(name, str) else name
    return replace(protocol, **{key: value for key, value in changes.items() if value is not None})
