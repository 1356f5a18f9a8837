"""HEIC, through the `heic` extra."""

import io
from typing import Any

import numpy as np

from unweather.media import metadata
from unweather.media.picture import Page, Picture, Refused, check_size, rescale

QUALITY = 90
_CARRIED = ("primary", "metadata", "nclx_profile", "chroma")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def _library() -> Any:
    try:
        import pillow_heif
    except ImportError:
        raise Refused("HEIC needs another package: pip install pillow-heif") from None
    return pillow_heif


def decode(data: bytes) -> Picture:
    file = _library().open_heif(io.BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    check_size(sum(image.size[0] * image.size[1] for image in file))
    return Picture("HEIC", [_decode_page(image) for image in file])


def _decode_page(image: Any) -> Page:
    pixels, info = np.atleast_3d(np.array(image)), image.info
    bits = info["bit_depth"] if pixels.itemsize > 1 else None
    exif = metadata.marked_upright(metadata.clean_exif(info.get("exif")))
    codes = info.get("nclx_profile", {})
    return Page(
        rescale(pixels, 2**bits - 1, 65535) if bits else pixels,
        bits=bits,
        exif=exif,
        dpi=metadata.dpi_of(metadata.exif_tags(exif)),
        icc=info.get("icc_profile"),
        xmp=metadata.marked_upright(metadata.clean_xmp(info.get("xmp"))),
        coded_colour=metadata.far_from_srgb(
            codes.get("color_primaries", 1), codes.get("transfer_characteristics", 1)
        ),
        native={key: info[key] for key in _CARRIED if key in info},
    )


def encode(picture: Picture) -> bytes:
    file, saved = _library().HeifFile(), io.BytesIO()
    for page in picture.pages:
        pixels, mode = page.pixels, _MODES[page.pixels.shape[2]]
        if pixels.itemsize > 1:
            bits = 12 if page.bits == 12 else 10
            pixels, mode = rescale(pixels, 65535, 2**bits - 1), f"{mode};{bits}"
        image = file.add_frombytes(mode, pixels.shape[1::-1], pixels.tobytes())
        exif = page.exif and metadata.EXIF_PREFIX + page.exif
        tags = {"exif": exif, "icc_profile": page.icc, "xmp": page.xmp} | page.native
        image.info.update({name: value for name, value in tags.items() if value})
    # Not every viewer decodes full-resolution colour, so a file that lacked it does not get it.
    chroma = picture.pages[0].native.get("chroma", 444)
    # The default preset takes over twice as long, for the same size and error.
    file.save(saved, quality=QUALITY, chroma=chroma, enc_params={"preset": "veryfast"})
    return saved.getvalue()
