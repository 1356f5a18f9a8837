"""Showing a page to a network's global branch, without a float copy of all of it."""

import numpy as np
import torch
from torch import Tensor, nn

from unweather import media, ops
from unweather.errors import UsageError
from unweather.fixes import COLOUR_FIXES, USUAL_FIXES, Fix, parse_fixes
from unweather.inference import channels
from unweather.media import Page
from unweather.models import PriorNet
from unweather.models.priornet.survey import Survey, Surveyor

_ICON = 48  # pixels along its longer side


def surveyor_of(network: nn.Module) -> Surveyor | None:
    return network.surveyor if isinstance(network, PriorNet) else None


def checked_fixes(network: nn.Module, fix: Fix) -> tuple[str, ...] | None:
    """None stands for the usual ones."""
    fixes = None if fix is None else parse_fixes(fix)
    if fixes and surveyor_of(network) is None:
        raise UsageError("these weights repair what they were trained for, so leave fix out")
    return fixes


@torch.inference_mode()
def survey_page(surveyor: Surveyor, page: Page, fixes: tuple[str, ...] | None) -> Survey:
    device, colours = next(surveyor.parameters()).device, page.colours
    pixels = channels.falling_down(page, page.pixels)[..., : colours + page.has_alpha]
    if page.cmyk and set(fixes or ()) & {*COLOUR_FIXES}:
        raise UsageError("haze and darkness are fixed in grey and RGB; convert it from CMYK")
    # Under an HDR curve every picture looks hazy, and an icon shows too little to tell.
    plain = not (page.cmyk or page.coded_colour) and max(pixels.shape[:2]) > _ICON
    usual = [name for name in USUAL_FIXES if plain or name not in COLOUR_FIXES]

    def pick(rows: Tensor, columns: Tensor) -> Tensor:
        picked = media.to_float(np.take(pixels[rows.numpy()], columns.numpy(), axis=1))
        stored = torch.from_numpy(picked).permute(2, 0, 1)[None].to(device)
        seen = stored[:, :colours]
        if pixels.shape[2] > colours:
            seen = channels.hide_invisible(seen, stored[:, colours : colours + 1] > 0)
        return (1 - seen[:, :3]) * (1 - seen[:, 3:]) if colours == 4 else seen.expand(-1, 3, -1, -1)

    with ops.fast_kernels(False):  # its small maps would not repay compiling theirs
        survey: Survey = surveyor(pick, *pixels.shape[:2], fixes or usual)
    return survey
