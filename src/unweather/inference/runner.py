"""Taking one page through a network, tile by tile."""

import logging
import weakref
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from unweather import hardware, ops
from unweather.errors import UnweatherError, UsageError
from unweather.inference import channels, tiling
from unweather.inference.channels import Levels
from unweather.inference.tiling import Span
from unweather.media import Page, Pixels, Progress, from_float, to_float
from unweather.models import Contract, PriorNet
from unweather.models.priornet import Survey
from unweather.ops.memory import lasting, trim

log = logging.getLogger(__name__)

# Loading the fast kernels pays from this many values in the maps: a megapixel, for priornet.
FAST_KERNELS_FROM = 48_000_000
_FRAMES = 5  # that a clip counts for
_TILE_BYTES = 64  # for each pixel of a tile, in float32 copies outside the network


@dataclass
class Runner:
    """`network` is already on the device, in the precision."""

    network: nn.Module
    contract: Contract
    device: torch.device
    precision: torch.dtype

    def __post_init__(self) -> None:
        weakref.finalize(self, trim)

    def restore(
        self,
        page: Page,
        survey: Survey | None,
        strength: float,
        memory: int,
        progress: Progress | None,
    ) -> Pixels:
        # The change is added to this, so what the network does not touch stays as it was.
        result = _enlarged(page.pixels, self.contract.scale)
        # A few levels of grey cannot hold a finer picture, and their dither is not noise.
        if strength == 0 or (page.bits or 8) < 8:
            return result
        survey = survey and survey.without_shut_gates()
        if survey and not survey.found:
            return result
        source = channels.falling_down(page, page.pixels)
        target = channels.falling_down(page, result)[..., : page.colours]
        source = source[..., : page.colours + page.has_alpha]
        height, width = source.shape[:2]
        per_pixel = (
            self.contract.values_per_pixel * hardware.type_of_values(self.precision).itemsize
        )
        per_pixel += _TILE_BYTES * self.contract.scale**2
        limit, least = memory // per_pixel, tiling.smallest_tile(height, width, self.contract)
        if limit < least:
            raise UsageError(f"this needs a memory budget of {least * per_pixel // 10**6 + 1}MB")

        pixels = height * width * (1 if page.duration is None else _FRAMES)
        with (
            torch.inference_mode(),
            ops.kernels_if(pixels * self.contract.values_per_pixel >= FAST_KERNELS_FROM),
            ops.int16_products(self.precision == torch.int16),
            ops.reused_memory(lasting) as pool,
        ):
            while True:
                try:
                    self._fill(target, source, survey, limit, strength, progress)
                    return result
                except (RuntimeError, MemoryError) as error:
                    if not _is_out_of_memory(error):
                        raise
                    if limit == least:
                        raise UnweatherError("out of memory, even in the smallest tiles") from error
                    pool.release()
                    result[...] = _enlarged(page.pixels, self.contract.scale)
                    limit = max(least, min(limit, height * width) // 2)

    def _fill(
        self,
        target: Pixels,
        source: Pixels,
        survey: Survey | None,
        limit: int,
        strength: float,
        progress: Progress | None,
    ) -> None:
        (height, width, _), colours, scale = source.shape, target.shape[2], self.contract.scale
        levels = channels.levels_of(source[..., :colours], self.contract.clipped)
        rows, columns = tiling.plan_tiles(height, width, limit, self.contract)
        tiles = list(product(rows, columns))
        rows, columns = ([span.scaled(scale) for span in spans] for spans in (rows, columns))
        blended = None
        if self.contract.reach is None and len(tiles) > 1:
            log.info("too large for one piece in this memory: blending %d tiles", len(tiles))
            blended = torch.zeros(target.shape)

        def write(row: Span, column: Span, change: Tensor) -> None:
            kept = np.s_[row.kept, column.kept]
            target[kept] = _add(target[kept], change.mul_(strength * levels.span))

        for done, (row, column) in enumerate(tiles, 1):
            tile = source[row.given, column.given]
            row, column = row.scaled(scale), column.scaled(scale)
            base = target[row.given, column.given] if scale > 1 else None
            change = self._change(
                tile,
                base,
                colours,
                levels,
                survey and survey.at(row.given.start, column.given.start),
            )
            if blended is None:
                write(row, column, change[row.within, column.within])
            else:
                shares = np.outer(
                    tiling.blend_shares(row, rows), tiling.blend_shares(column, columns)
                )
                blended[row.given, column.given] += change * torch.from_numpy(shares)[..., None]
            if progress:
                progress(done / len(tiles))
        if blended is not None:
            for row, column in product(rows, columns):
                write(row, column, blended[row.kept, column.kept])

    def _change(
        self, tile: Pixels, base: Pixels | None, colours: int, levels: Levels, survey: Survey | None
    ) -> Tensor:
        """What the network adds to the colours of (H, W, C), or to their enlargement, `base`."""
        stored = self._on_device(tile)
        seen = levels.show(stored[:, :colours])
        visible = stored[:, colours : colours + 1] > 0 if tile.shape[2] > colours else None
        if visible is not None:
            seen = channels.hide_invisible(seen, visible)
        run = partial(self._run_network, survey=survey, levels=levels)
        restored = channels.adapt(run, self.contract.channels, seen)
        if not restored.sum().isfinite():
            raise UnweatherError(
                "the network's result is not finite; check the weights, or use precision float32"
            )
        change = restored.clamp(levels.lowest, levels.highest)
        change -= seen if base is None else levels.show(self._on_device(base))
        if self.contract.reach is not None and base is None:
            channels.spare_flat_corners(change, seen)
        if visible is not None and base is None:
            change *= visible
        return change[0].permute(1, 2, 0).cpu()

    def _on_device(self, pixels: Pixels) -> Tensor:
        return _to_tensor(pixels).permute(2, 0, 1)[None].to(self.device, torch.float32)

    def _run_network(self, x: Tensor, survey: Survey | None, levels: Levels) -> Tensor:
        if survey is not None:
            assert isinstance(self.network, PriorNet)
            if survey.recolours:  # the survey saw the picture before any squeezing
                x = levels.fit(survey.recolour(levels.unfit(x)))
            return self.network.repair(x, survey.gates) if survey.repairs else x
        padded = ops.pad_to_multiple(x, self.contract.multiple)
        given = (
            padded
            if self.contract.float32_images
            else padded.to(hardware.type_of_values(self.precision))
        )
        # A copy, because a network may write to its input.
        layout = torch.channels_last if self.contract.channels_last else torch.contiguous_format
        output = self.network(given.clone(memory_format=layout))
        scale = self.contract.scale
        shape = (*padded.shape[:2], scale * padded.shape[2], scale * padded.shape[3])
        if not isinstance(output, Tensor) or output.shape != shape:
            raise UsageError(
                f"the network must turn an image of {tuple(padded.shape)} into {shape}"
            )
        if given.dtype != padded.dtype and scale == 1:  # give back what rounding the input took
            output = (output.float() - given).add_(padded)
        return output[..., : scale * x.shape[2], : scale * x.shape[3]].float()


def _enlarged(pixels: Pixels, scale: int) -> Pixels:
    """Always a new array."""
    if scale == 1:
        return np.array(pixels, order="C")
    result = np.empty((scale * len(pixels), scale * pixels.shape[1], pixels.shape[2]), pixels.dtype)
    for channel in range(pixels.shape[2]):
        plane = ops.enlarge(torch.from_numpy(to_float(pixels[None, None, ..., channel])), scale)
        result[..., channel] = from_float(plane[0, 0].numpy(), pixels.dtype)
    return result


def _to_tensor(pixels: Pixels) -> Tensor:
    return torch.from_numpy(np.array(pixels, order="C"))


def _add(pixels: Pixels, change: Tensor) -> Pixels:
    """Only the change is in float32, so finer values and highlights keep their bits."""
    original = _to_tensor(pixels)
    if original.is_floating_point():
        return (original + change).to(original.dtype).numpy()
    return original.float().add_(change).round_().to(original.dtype).numpy()


def _is_out_of_memory(error: Exception) -> bool:
    # Only CUDA has an error of its own for this.
    said = any(words in str(error) for words in ("out of memory", "DefaultCPUAllocator"))
    return said or isinstance(error, MemoryError | torch.OutOfMemoryError)
