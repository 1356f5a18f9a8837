"""Taking NumPy arrays, PIL images and tensors in, and giving the same kind back."""

from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor

from unweather.errors import FileError, UsageError
from unweather.media import Page, Pixels, metadata

Process = Callable[[Page], Pixels]

_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "CMYK", "F", "I;16", "I;16B", "I;16L")


def apply_to(image: Any, process: Process) -> Any:
    if isinstance(image, np.ndarray):
        return _apply_to_array(image, process)
    if isinstance(image, Tensor):
        return _apply_to_tensor(image, process)
    if isinstance(image, PIL.Image.Image):
        return _apply_to_pil(image, process)
    raise UsageError(
        f"expected a NumPy array, a PIL image or a tensor, not {type(image).__name__}; "
        "for a file, use Restorer.restore_file"
    )


def _apply_to_array(array: Pixels, process: Process, **properties: Any) -> Pixels:
    native = array.dtype.newbyteorder("=")
    if native not in (np.uint8, np.uint16, np.float16, np.float32, np.float64):
        raise UsageError(f"expected uint8, uint16 or float pixels, not {array.dtype}")
    if array.ndim not in (2, 3) or not array.size or np.atleast_3d(array).shape[2] > 4:
        raise UsageError(f"expected (H, W) or (H, W, C) with 1 to 4 channels, not {array.shape}")
    page = Page(np.atleast_3d(array).astype(native, copy=False), **properties)
    result = process(page)
    return (result if array.ndim == 3 else result[..., 0]).astype(array.dtype, copy=False)


def _apply_to_tensor(tensor: Tensor, process: Process) -> Tensor:
    shape = tuple(tensor.shape)
    if not 2 <= len(shape) <= 4 or 0 in shape or (len(shape) > 2 and shape[-3] > 4):
        raise UsageError(f"expected (C, H, W) or (B, C, H, W) with 1 to 4 channels, not {shape}")
    batch = tensor.reshape((1, 1, *shape)[-4:]).permute(0, 2, 3, 1)
    arrays = (batch.float() if batch.dtype == torch.bfloat16 else batch).numpy(force=True)
    results = np.stack([_apply_to_array(array, process) for array in arrays])
    planes = torch.from_numpy(results).permute(0, 3, 1, 2)
    return planes.reshape(planes.shape[-len(shape) :]).contiguous().to(tensor)


def _apply_to_pil(image: PIL.Image.Image, process: Process) -> PIL.Image.Image:
    try:
        image.load()
    except OSError as error:
        raise FileError(f"{getattr(image, 'filename', 'the image')}: {error}") from error
    if image.mode == "1":
        return image.copy()
    if image.mode in ("P", "PA") or ("transparency" in image.info and image.mode in ("L", "RGB")):
        colours = "L" if image.mode == "L" else "RGB"
        image = image.convert(colours + "A" * image.has_transparency_data)
    if image.mode not in _PLAIN_MODES:
        raise UsageError(f"PIL mode {image.mode} is not supported; convert it to RGB, L or I;16")
    array = np.asarray(image)
    exif = metadata.clean_exif(image.info.get("exif"))
    orientation = metadata.orientation_of(metadata.exif_tags(exif))
    pixels = _apply_to_array(array, process, cmyk=image.mode == "CMYK", orientation=orientation)
    result = PIL.Image.frombytes(image.mode, (pixels.shape[1], len(pixels)), pixels.tobytes())
    result.info = image.info | ({"exif": metadata.EXIF_PREFIX + exif} if exif else {})
    return result
