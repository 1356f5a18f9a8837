"""Showing a page to a network's global branch, without a float copy of all of it."""

import numpy as np
import torch
from torch import Tensor, nn

from unweather import media
from unweather.errors import UsageError
from unweather.fixes import COLOUR_FIXES, USUAL_FIXES
from unweather.inference import channels
from unweather.media import Pixels
from unweather.models import PriorNet
from unweather.models.priornet.survey import Survey, Surveyor


def surveyor_of(network: nn.Module) -> Surveyor | None:
    return network.surveyor if isinstance(network, PriorNet) else None


def survey_pixels(
    surveyor: Surveyor, pixels: Pixels, colours: int, fixes: tuple[str, ...] | None
) -> Survey:
    """Of (H, W, C), whose first channels are grey, RGB or CMYK and whose next may be alpha."""
    device = next(surveyor.parameters()).device
    if colours == 4 and set(fixes or ()) & {*COLOUR_FIXES}:
        raise UsageError("haze and darkness are fixed in grey and RGB; convert it from CMYK")
    usual = [name for name in USUAL_FIXES if colours < 4 or name not in COLOUR_FIXES]

    def pick(rows: Tensor, columns: Tensor) -> Tensor:
        picked = media.to_float(np.take(pixels[rows.numpy()], columns.numpy(), axis=1))
        stored = torch.from_numpy(picked).permute(2, 0, 1)[None].to(device)
        seen = stored[:, :colours]
        if pixels.shape[2] > colours:
            seen = channels.hide_invisible(seen, stored[:, colours : colours + 1] > 0)
        return (1 - seen[:, :3]) * (1 - seen[:, 3:]) if colours == 4 else seen.expand(-1, 3, -1, -1)

    survey: Survey = surveyor(pick, *pixels.shape[:2], fixes or usual)
    return survey.without_shut_gates()
