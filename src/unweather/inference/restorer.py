"""The one inference path, behind the command, the library and validation."""

import copy
import os
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import PIL.Image
import torch
from torch import Tensor, nn

from unweather import hardware, media, ops
from unweather.checkpoints import SHIPPED, load_model
from unweather.errors import UnweatherError, UsageError
from unweather.inference import channels, images
from unweather.inference.tiling import Span, plan_tiles, smallest_tile
from unweather.media import Page, Pixels, Progress
from unweather.models import contract_of

Image = TypeVar("Image", Pixels, PIL.Image.Image, Tensor)
Model = str | os.PathLike[str] | nn.Module

DEFAULT_MEMORY = "700MB"
# Below this many pixels, loading the fast kernels costs more than they save.
FAST_KERNELS_FROM = 1_000_000


class Restorer:
    """A network made ready to restore any number of images.

    Args:
        model: The name of shipped weights, a file, or a module that maps (B, 3, H, W) in [0, 1]
            to the same. A module is copied, and never changed.
        strength: From 0, which changes nothing, to 1.
        memory: What the network may use at once, in bytes or as text. Larger pictures are tiled.
        device: CUDA or MPS when present, else the CPU.
        precision: bfloat16 where the hardware has it, else float32.
    """

    def __init__(
        self,
        model: Model = "priornet",
        *,
        strength: float = 1.0,
        memory: str | int | None = None,
        device: str | torch.device | None = None,
        precision: str | torch.dtype | None = None,
    ) -> None:
        if not 0 <= strength <= 1:
            raise UsageError(f"strength must be from 0 to 1, not {strength}")
        self.strength = strength
        self.memory = hardware.parse_memory(DEFAULT_MEMORY if memory is None else memory)
        self.device = hardware.choose_device(device)
        self.precision = hardware.choose_precision(self.device, precision)
        network = copy.deepcopy(model) if isinstance(model, nn.Module) else load_model(model)
        self.contract = contract_of(network)
        self.network = network.eval().requires_grad_(False).to(self.device, self.precision)
        for parameter in self.network.parameters():
            if parameter.dim() == 4:
                parameter.data = parameter.contiguous(memory_format=torch.channels_last)

    def __call__(self, image: Image, progress: Progress | None = None) -> Image:
        """Restore NumPy (H, W[, C]), a PIL image or a tensor ([B,] C, H, W), to the same kind.

        Values are uint8, uint16, or float from 0 to 1. Two channels or four end in alpha.
        `progress` is called with the share of each image that is done.
        """
        result: Image = images.apply_to(image, lambda page: self._restore_page(page, progress))
        return result

    def restore_file(
        self,
        source: str | os.PathLike[str],
        target: str | os.PathLike[str],
        progress: Progress | None = None,
    ) -> None:
        """Write a restored copy with the same format and metadata, unless the suffix differs."""
        media.rewrite(Path(source), Path(target), self._restore_page, progress)

    def _restore_page(self, page: Page, progress: Progress | None) -> Pixels:
        result = np.array(page.pixels, order="C")
        # A few levels of grey cannot hold a finer picture, and their dither is not noise.
        if self.strength == 0 or (page.bits or 8) < 8:
            return result
        # Rain falls down the displayed picture. Mirroring as well would move JPEG's block grid.
        axes = (1, 0, 2) if page.orientation > 4 else (0, 1, 2)
        source, target = page.pixels.transpose(axes), result.transpose(axes)
        height, width = source.shape[:2]
        black_and_white = channels.working_range(source[..., : page.colours])
        per_pixel = self.contract.values_per_pixel * self.precision.itemsize + _TILE_BYTES
        limit, least = self.memory // per_pixel, smallest_tile(height, width, self.contract)
        if limit < least:
            raise UsageError(f"this needs a memory budget of {least * per_pixel // 10**6 + 1}MB")

        with torch.inference_mode(), ops.fast_kernels(height * width >= FAST_KERNELS_FROM):
            while True:
                tiles = plan_tiles(height, width, limit, self.contract)
                try:
                    for done, (rows, columns) in enumerate(tiles, 1):
                        target[rows.kept, columns.kept, : page.colours] = self._restore_tile(
                            source, rows, columns, page.colours, *black_and_white
                        )
                        if progress:
                            progress(done / len(tiles))
                    return result
                except (RuntimeError, MemoryError) as error:
                    if not _is_out_of_memory(error):
                        raise
                    if limit == least:
                        raise UnweatherError(
                            "out of memory, even with the smallest tiles"
                        ) from error
                    limit = max(least, min(limit, height * width) // 2)

    def _restore_tile(
        self, source: Pixels, rows: Span, columns: Span, colours: int, black: float, white: float
    ) -> Pixels:
        stored = torch.from_numpy(np.array(source[rows.given, columns.given], order="C"))
        stored = stored.permute(2, 0, 1).unsqueeze(0)
        values = stored[:, :colours].to(self.device, torch.float32, copy=True)
        seen = values.sub_(black).div_(white - black).clamp_(0, 1)
        visible = None
        if stored.shape[1] > colours:
            visible = stored[:, colours : colours + 1].to(self.device, torch.float32) > 0
            seen = channels.hide_invisible(seen, visible)

        kept = (..., rows.within, columns.within)
        restored = channels.through_rgb(self._run_network, seen)[kept]
        if not restored.sum().isfinite():
            raise UnweatherError(
                "the network's result is not finite; check the weights, or use precision float32"
            )
        # Only the change is computed in float32, so finer values and highlights keep their bits.
        change = restored.clamp(0, 1).sub_(seen[kept]).mul_(self.strength * (white - black))
        if visible is not None:
            change *= visible[kept]
        change, original = change.cpu(), stored[:, :colours][kept]
        if original.is_floating_point():
            result = original + change
        else:
            result = change.add_(original.float()).round_()
        return result[0].permute(1, 2, 0).to(stored.dtype).numpy()

    def _run_network(self, x: Tensor) -> Tensor:
        padded = ops.pad_to_multiple(x, self.contract.multiple)
        given = padded if self.contract.float32_images else padded.to(self.precision)
        given = given.clone(memory_format=torch.channels_last)  # a network may write to its input
        output: Tensor = self.network(given)
        if output.shape != padded.shape:
            shapes = f"{tuple(padded.shape)} into {tuple(output.shape)}"
            raise UsageError(f"the network must keep the image's shape, but it turns {shapes}")
        return output[..., : x.shape[2], : x.shape[3]].float()


_TILE_BYTES = 64  # for each pixel of a tile, in float32 copies outside the network


def _is_out_of_memory(error: Exception) -> bool:
    # Only CUDA has an error of its own for this.
    said = any(words in str(error) for words in ("out of memory", "can't allocate memory"))
    return said or isinstance(error, MemoryError | torch.OutOfMemoryError)


def restore(image: Image, model: Model = "priornet", **options: Any) -> Image:
    """Restore one image. See `Restorer` for the options and the kinds of image."""
    if isinstance(model, str) and model in SHIPPED:
        return _shipped_restorer(model, **options)(image)
    return Restorer(model, **options)(image)


_shipped_restorer = lru_cache(maxsize=1)(Restorer)
