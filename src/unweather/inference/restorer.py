"""The one inference path, behind the command, the library and validation."""

import logging
import os
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import PIL.Image
import torch
from torch import Tensor, nn

from unweather import hardware, media
from unweather.checkpoints import WEIGHTS, load_model
from unweather.errors import UsageError
from unweather.fixes import Fix, parse_fixes
from unweather.inference import comparing, images
from unweather.inference.clips import Follower
from unweather.inference.runner import Runner
from unweather.inference.surveying import checked_fixes, survey_page, surveyor_of
from unweather.media import Page, Pixels, Progress
from unweather.models import Contract, FcaNet, contract_of, copy_network
from unweather.models.priornet import Survey

log = logging.getLogger(__name__)

Model = str | os.PathLike[str] | nn.Module

# Enough for tiles whose overlap costs little.
_TILED_MEMORY = 600_000_000


class Restorer:
    """A network made ready to restore any number of images.

    Args:
        model: The name of weights, a checkpoint, or a module that maps (B, 3, H, W) in [0, 1]
            to the same. A module is copied, and never changed.
        fix: What may be repaired, of noise, jpeg, blur, rain, snow, haze and dark. By default all
            but dark. Only a `priornet` with a global branch can be told.
        strength: From 0, which changes nothing, to 1.
        memory: What the network may use at once, in bytes or as text. Larger pictures are tiled.
            By default 600MB where tiles change nothing, and otherwise half of the machine's.
        device: CUDA or MPS when present, else the CPU.
        precision: int16, which only the matrix products are in, for our networks on an x86-64
            Linux CPU. Otherwise bfloat16 for `priornet` where the hardware has it, or else float32.
        scale: How many times larger the output is, for a module of yours that has no contract.
    """

    def __init__(
        self,
        model: Model = "priornet",
        *,
        fix: Fix = None,
        strength: float = 1.0,
        memory: str | int | None = None,
        device: str | torch.device | None = None,
        precision: str | torch.dtype | None = None,
        scale: int | None = None,
    ) -> None:
        if not 0 <= strength <= 1:
            raise UsageError(f"strength must be from 0 to 1, not {strength}")
        self.strength, self.fixes = strength, parse_fixes(fix)  # which may use up an iterator
        self.device = hardware.choose_device(device)
        network = copy_network(model) if isinstance(model, nn.Module) else load_model(model)
        if isinstance(network, FcaNet):
            raise UsageError("FcaNet classifies images and cannot restore them; use another model")
        self._told = checked_fixes(network, None if fix is None else self.fixes)
        contract = contract_of(network)
        if scale is not None and scale != contract.scale:
            if hasattr(network, "contract") or scale < 1:
                raise UsageError(f"this model has a scale of {contract.scale}, not {scale}")
            contract = replace(contract, scale=scale)
        wanted = usual_precision(contract, self.device) if precision is None else precision
        self.precision = hardware.choose_precision(self.device, wanted)
        if memory is None:
            whole = contract.reach is None
            memory = hardware.spare_memory(self.device) if whole else _TILED_MEMORY
        self.memory = hardware.parse_memory(memory)
        self.network = hardware.place(
            network.eval(),
            self.device,
            hardware.type_of_values(self.precision),
            contract.channels_last,
        )
        self.network.requires_grad_(False)
        self._new_runner = partial(Runner, self.network, contract, self.device, self.precision)

    def __call__[Image: (Pixels, PIL.Image.Image, Tensor)](
        self, image: Image, progress: Progress | None = None
    ) -> Image:
        """Restore NumPy (H, W[, C]), a PIL image or a tensor ([B,] C, H, W), to the same kind.

        Values are uint8, uint16, or float from 0 to 1. Two channels or four end in alpha.
        `progress` is called with the share of each image that is done.
        """
        result: Image = images.apply_to(image, lambda page: self.restore_page(page, progress))
        return result

    def restore_file(
        self,
        source: str | os.PathLike[str],
        target: str | os.PathLike[str],
        progress: Progress | None = None,
    ) -> None:
        """Write a restored copy of a photo or a video, with the same metadata.

        The format is the same too, unless the suffix differs.
        """
        rewrite = media.Rewrite(Path(source), Path(target), partial(self.for_sequence, source))
        rewrite.apply(progress)
        rewrite.finish()

    def restore_page(self, page: Page, progress: Progress | None = None) -> Pixels:
        return self.for_sequence()(page, progress)

    def for_sequence(self, name: object = None) -> media.Change:
        """As `restore_page`, for the pages of one file in turn. Frames share a smoothed survey.

        Warnings give the `name`.
        """
        follow, runner = Follower(self._survey), self._new_runner()

        def restore_next(page: Page, progress: Progress | None) -> Pixels:
            result = runner.restore(page, follow(page), self.strength, self.memory, progress)
            if page.duration is None and comparing.has_pattern_from_nothing(page, result):
                whose = "the result" if name is None else f"{name}: its result"
                log.warning("%s is suspect: the model drew a pattern on a flat picture", whose)
            return result

        return restore_next

    def _survey(self, page: Page) -> Survey | None:
        surveyor = surveyor_of(self.network) if self.strength else None
        return None if surveyor is None else survey_page(surveyor, page, self._told)


def usual_precision(contract: Contract, device: torch.device) -> torch.dtype:
    if contract.int16 and hardware.has_int16(device):
        return torch.int16
    return torch.float32 if contract.exact else hardware.choose_precision(device)


def restore[Image: (Pixels, PIL.Image.Image, Tensor)](
    image: Image, model: Model = "priornet", **options: Any
) -> Image:
    """Restore one image. See `Restorer` for the options and the kinds of image."""
    if isinstance(model, str) and model in WEIGHTS:
        if options.get("fix") is not None:
            options["fix"] = parse_fixes(options["fix"])
        return _named_restorer(model, **options)(image)
    return Restorer(model, **options)(image)


_named_restorer = lru_cache(maxsize=1)(Restorer)
