"""Taking one page through a network, tile by tile."""

import logging

import numpy as np
import torch
from torch import Tensor, nn

from unweather import ops
from unweather.errors import UnweatherError, UsageError
from unweather.inference import channels, tiling
from unweather.inference.tiling import Span
from unweather.media import Page, Pixels, Progress
from unweather.models import contract_of

log = logging.getLogger(__name__)

# Below this many pixels, loading the fast kernels costs more than they save.
FAST_KERNELS_FROM = 1_000_000
_TILE_BYTES = 64  # for each pixel of a tile, in float32 copies outside the network


class Runner:
    """`network` is already on the device, in the precision."""

    def __init__(self, network: nn.Module, device: torch.device, precision: torch.dtype) -> None:
        self.network, self.device, self.precision = network, device, precision
        self.contract = contract_of(network)

    def restore(
        self, page: Page, strength: float, memory: int, progress: Progress | None
    ) -> Pixels:
        result = np.array(page.pixels, order="C")
        # A few levels of grey cannot hold a finer picture, and their dither is not noise.
        if strength == 0 or (page.bits or 8) < 8:
            return result
        # Rain falls down the displayed picture. Mirroring as well would move JPEG's block grid.
        axes = (1, 0, 2) if page.orientation > 4 else (0, 1, 2)
        source, target = page.pixels.transpose(axes), result.transpose(axes)[..., : page.colours]
        height, width = source.shape[:2]
        per_pixel = self.contract.values_per_pixel * self.precision.itemsize + _TILE_BYTES
        limit, least = memory // per_pixel, tiling.smallest_tile(height, width, self.contract)
        if limit < least:
            raise UsageError(f"this needs a memory budget of {least * per_pixel // 10**6 + 1}MB")

        with torch.inference_mode(), ops.fast_kernels(height * width >= FAST_KERNELS_FROM):
            while True:
                try:
                    self._fill(target, source, limit, strength, progress)
                    return result
                except (RuntimeError, MemoryError) as error:
                    if not _is_out_of_memory(error):
                        raise
                    if limit == least:
                        raise UnweatherError("out of memory, even in the smallest tiles") from error
                    limit = max(least, min(limit, height * width) // 2)

    def _fill(
        self, target: Pixels, source: Pixels, limit: int, strength: float, progress: Progress | None
    ) -> None:
        height, width, colours = target.shape
        black, white = channels.working_range(source[..., :colours])
        rows, columns = tiling.plan_tiles(height, width, limit, self.contract)
        tiles = [(row, column) for row in rows for column in columns]
        blended = None
        if self.contract.reach is None and len(tiles) > 1:
            log.info("too large for one piece in this memory: blending %d tiles", len(tiles))
            blended = torch.zeros(height, width, colours)

        def write(row: Span, column: Span, change: Tensor) -> None:
            kept = np.s_[row.kept, column.kept, :colours]
            target[kept] = _add(source[kept], change.mul_(strength * (white - black)))

        for done, (row, column) in enumerate(tiles, 1):
            change = self._change(source[row.given, column.given], colours, black, white)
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
            for row, column in tiles:
                write(row, column, blended[row.kept, column.kept])

    def _change(self, tile: Pixels, colours: int, black: float, white: float) -> Tensor:
        """What the network adds to the colours of (H, W, C), as a share of the working range."""
        stored = _to_tensor(tile).permute(2, 0, 1)[None].to(self.device, torch.float32)
        seen = stored[:, :colours].sub_(black).div_(white - black).clamp_(0, 1)
        visible = stored[:, colours : colours + 1] > 0 if tile.shape[2] > colours else None
        if visible is not None:
            seen = channels.hide_invisible(seen, visible)
        restored = channels.adapt(self._run_network, self.contract.channels, seen)
        if not restored.sum().isfinite():
            raise UnweatherError(
                "the network's result is not finite; check the weights, or use precision float32"
            )
        change = restored.clamp(0, 1).sub_(seen)
        if visible is not None:
            change *= visible
        return change[0].permute(1, 2, 0).cpu()

    def _run_network(self, x: Tensor) -> Tensor:
        padded = ops.pad_to_multiple(x, self.contract.multiple)
        given = padded if self.contract.float32_images else padded.to(self.precision)
        # A copy, because a network may write to its input.
        output = self.network(given.clone(memory_format=torch.channels_last))
        if not isinstance(output, Tensor) or output.shape != padded.shape:
            raise UsageError("the network must return one image of the shape that it is given")
        if given.dtype != padded.dtype:  # give back what rounding the input took
            output = (output.float() - given).add_(padded)
        return output[..., : x.shape[2], : x.shape[3]].float()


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
    said = any(words in str(error) for words in ("out of memory", "can't allocate memory"))
    return said or isinstance(error, MemoryError | torch.OutOfMemoryError)
