"""Between Pillow's images and pages."""

import io
from typing import Any

import numpy as np
import PIL.Image

from unweather.media import metadata
from unweather.media.picture import Page, Picture, Pixels, check_size


def pixels_of(image: PIL.Image.Image) -> Pixels:
    grey = image.mode in ("1", "L", "LA")
    mode = ("L" if grey else "RGB") + ("A" if image.has_transparency_data else "")
    return np.atleast_3d(np.asarray(image.convert(mode)))


def image_of(page: Page) -> PIL.Image.Image:
    return PIL.Image.fromarray(page.pixels[..., 0] if page.pixels.shape[2] == 1 else page.pixels)


def decode_frames(image: PIL.Image.Image, **native: Any) -> list[Page]:
    count = getattr(image, "n_frames", 1)
    check_size(image.width * image.height * count)
    exif = metadata.clean_exif(image.info.get("exif"))
    tags = metadata.exif_tags(exif)
    shared: dict[str, Any] = {
        "orientation": metadata.orientation_of(tags),
        "exif": exif,
        "icc": image.info.get("icc_profile"),
        "xmp": metadata.clean_xmp(image.info.get("xmp")),
        "dpi": metadata.dpi_of(tags),
    }
    pages = []
    for index in range(count):
        image.seek(index)
        pixels = pixels_of(image)
        duration = image.info.get("duration") if count > 1 else None
        pages.append(Page(pixels, duration=duration, native=native, **shared))
    return pages


def encode_frames(picture: Picture, **options: Any) -> bytes:
    page, saved = picture.pages[0], io.BytesIO()
    first, *rest = map(image_of, picture.pages)
    if rest:
        durations = [round(frame.duration or 0) for frame in picture.pages]
        options |= {"save_all": True, "append_images": rest, "duration": durations}
    tags = {"exif": page.exif, "icc_profile": page.icc, "xmp": page.xmp}
    present = {name: value for name, value in tags.items() if value}
    first.save(saved, picture.format, loop=picture.plays, **present, **options)
    return saved.getvalue()
