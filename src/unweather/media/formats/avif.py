"""AVIF: Pillow for 8 bits and animation, libvips for 10 and 12 bits."""

import io
import struct
from dataclasses import replace

from PIL.AvifImagePlugin import AvifImageFile

from unweather.media import metadata
from unweather.media.formats import _pillow, _vips
from unweather.media.picture import Page, Picture, Refused, rescale

QUALITY = 98
_COLOUR_BOX, _CODEC_BOX = b"colrnclx", b"av1C"


def decode(data: bytes) -> Picture:
    colour = _colour_codes_at(data)
    native = {"colour": data[colour] if colour else None}
    far = colour is not None and metadata.far_from_srgb(*struct.unpack(">HH", data[colour]))
    deep = data[data.index(_CODEC_BOX) + 6] & 0x40
    if not deep:
        frames = _pillow.decode_frames(AvifImageFile(io.BytesIO(data)), **native)
        return Picture("AVIF", [replace(frame, coded_colour=far) for frame in frames])
    image = _vips.load("heif", data)
    if data[8:12] == b"avis" or image.get("n-pages") > 1:
        raise Refused("AVIF sequences of more than 8 bits are not supported")
    bits = image.get("bits-per-sample")
    page = Page(
        rescale(_vips.pixels_of(image) >> (16 - bits), 2**bits - 1, 65535),
        bits=bits,
        exif=metadata.marked_upright(metadata.clean_exif(_vips.field(image, "exif-data"))),
        icc=_vips.field(image, "icc-profile-data"),
        xmp=metadata.marked_upright(metadata.clean_xmp(_vips.field(image, "xmp-data"))),
        coded_colour=far,
        native=native,
    )
    return Picture("AVIF", [page])


def encode(picture: Picture) -> bytes:
    page = picture.pages[0]
    if page.pixels.itemsize == 1:
        subsampling = "4:0:0" if page.colours == 1 else "4:4:4"
        coded = _pillow.encode_frames(picture, quality=QUALITY, subsampling=subsampling, speed=8)
    else:
        bits = 10 if page.bits == 10 else 12
        pixels = rescale(page.upright(), 65535, 2**bits - 1) << (16 - bits)
        exif = page.exif and metadata.EXIF_PREFIX + page.exif
        fields = {"exif-data": exif, "icc-profile-data": page.icc, "xmp-data": page.xmp}
        image = _vips.with_fields(_vips.image_of(replace(page, pixels=pixels)), fields)
        coded = _vips.with_fields(image, {"orientation": 1}).heifsave_buffer(
            Q=QUALITY, compression="av1", bitdepth=bits, subsample_mode="off", effort=1
        )
    # Neither library passes on the primaries and transfer curve, which mark wide gamut and HDR.
    if (codes := page.native.get("colour")) and (colour := _colour_codes_at(coded)):
        coded = coded[: colour.start] + codes + coded[colour.stop :]
    return coded


def _colour_codes_at(data: bytes) -> slice | None:
    start = data.find(_COLOUR_BOX) + len(_COLOUR_BOX)
    return slice(start, start + 4) if start >= len(_COLOUR_BOX) else None
