"""Damage from lossy coding."""

import io

import numpy as np
import PIL.Image
import PIL.JpegImagePlugin

from unweather.degradations._filters import Image, to_bytes
from unweather.errors import UsageError

_LONGEST_SIDE = 65500


def jpeg(image: Image, quality: int, subsample: int = 1) -> Image:
    """Save as a baseline JPEG and read back, with colour at half resolution if `subsample`."""
    if max(image.shape) > _LONGEST_SIDE:
        raise UsageError(f"JPEG damage needs sides of at most {_LONGEST_SIDE} pixels")
    pixels, saved = to_bytes(image), io.BytesIO()
    picture = PIL.Image.fromarray(pixels[..., 0] if image.shape[2] == 1 else pixels)
    picture.save(saved, "JPEG", quality=quality, subsampling="4:2:0" if subsample else "4:4:4")
    # Not `open`, whose guard against huge files would refuse a picture that we already hold.
    decoded = np.asarray(PIL.JpegImagePlugin.JpegImageFile(io.BytesIO(saved.getvalue())))
    return np.asarray(decoded.reshape(image.shape) / np.float32(255))
