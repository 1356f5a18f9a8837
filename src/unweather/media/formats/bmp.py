"""BMP. Pillow neither reads its colour profile nor writes that or its alpha."""

import io
import struct

from PIL.BmpImagePlugin import BmpImageFile

from unweather.media.formats import _pillow
from unweather.media.picture import Page, Picture, check_size

_FILE_HEADER = struct.Struct("<2sI4xI")
_V5_HEADER = struct.Struct("<IiiHHIIii8x4I4s48xIII4x")
_EMBEDDED, _SRGB = b"DEBM", b"BGRs"
_INCH = 0.0254


def decode(data: bytes) -> Picture:
    image = BmpImageFile(io.BytesIO(data))
    check_size(image.width * image.height)
    icc, start = None, _FILE_HEADER.size
    if data[start] == _V5_HEADER.size:
        *_, space, _, offset, size = _V5_HEADER.unpack_from(data, start)
        icc = data[start + offset :][:size] if space == _EMBEDDED else None
    dpi = image.info.get("dpi", (0, 0))
    bits = 1 if image.mode == "1" else None
    page = Page(_pillow.pixels_of(image), bits=bits, icc=icc, dpi=dpi if all(dpi) else None)
    return Picture("BMP", [page])


def encode(picture: Picture) -> bytes:
    (page,) = picture.pages
    dpi = page.dpi or (0, 0)
    if not page.has_alpha and not page.icc:
        image, saved = _pillow.image_of(page), io.BytesIO()
        (image.convert("1") if page.bits == 1 else image).save(saved, "BMP", dpi=dpi)
        return saved.getvalue()
    image = _pillow.image_of(page).convert("RGBA")
    rows, icc = image.tobytes("raw", ("BGRA", 0, -1)), page.icc or b""
    masks = (0xFF0000, 0xFF00, 0xFF, 0xFF000000 * page.has_alpha)
    header = _V5_HEADER.pack(
        *(_V5_HEADER.size, *image.size, 1, 32, 3, len(rows)),
        *(round(value / _INCH) for value in dpi),
        *(*masks, _EMBEDDED if icc else _SRGB, 4),
        *((_V5_HEADER.size + len(rows)) * bool(icc), len(icc)),
    )
    start = _FILE_HEADER.size + len(header)
    return _FILE_HEADER.pack(b"BM", start + len(rows) + len(icc), start) + header + rows + icc
