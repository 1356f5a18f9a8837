"""Changing format: what goes along, what is converted, and what is refused."""

from dataclasses import replace

import numpy as np
import PIL.Image
import PIL.ImageOps
import PIL.PngImagePlugin
import pillow_heif
import pytest
import pyvips
from helpers import FILES, psnr
from PIL.ExifTags import IFD

from unweather import FileError, media

pillow_heif.register_heif_opener()
GOOD = FILES / "good"


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "avif", "heic"])
def test_metadata_crosses_formats_and_comes_back(suffix, tmp_path):
    source = GOOD / "jpeg_all_metadata.jpg"
    steps = [source, tmp_path / f"a.{suffix}", tmp_path / f"copy.{suffix}", tmp_path / "b.jpg"]
    for before, after in zip(steps, steps[1:], strict=False):  # noqa: RUF007
        media.write(media.read(before), after)
        with PIL.Image.open(source) as wanted, PIL.Image.open(after) as got:
            assert got.getexif()[271] == "ExampleCam"
            assert got.getexif().get_ifd(IFD.Exif)[36867] == "2009:06:14 10:32:05"
            assert got.getexif().get_ifd(IFD.GPSInfo) == wanted.getexif().get_ifd(IFD.GPSInfo)
            assert got.info["icc_profile"] == wanted.info["icc_profile"]
            assert b"Family album" in got.info["xmp"]
            assert psnr(PIL.ImageOps.exif_transpose(got), PIL.ImageOps.exif_transpose(wanted)) > 33
        assert media.read(after).pages[0].dpi == pytest.approx((300, 300), abs=0.01)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_formats_without_exif_are_turned_upright(orientation, tmp_path):
    media.write(media.read(GOOD / f"jpeg_orientation_{orientation}.jpg"), tmp_path / "a.bmp")
    assert psnr(PIL.Image.open(tmp_path / "a.bmp"), PIL.Image.open(FILES / "source.png")) > 29


def test_formats_without_profiles_get_srgb(tmp_path):
    picture = media.read(GOOD / "jpeg_icc_p3.jpg")
    picture.pages[0] = replace(
        picture.pages[0], pixels=np.array(PIL.Image.open(FILES / "ref/p3.png"))
    )
    media.write(picture, tmp_path / "a.ppm")
    assert psnr(PIL.Image.open(tmp_path / "a.ppm"), PIL.Image.open(FILES / "source.png")) > 40


@pytest.mark.parametrize(
    ("name", "target", "loss"),
    [
        ("png_rgba8.png", "a.jpg", "transparency"),
        ("png_rgba8.png", "a.gif", "transparency"),
        ("gif_animated.gif", "a.jpg", "animation"),
        ("tiff_multipage.tif", "a.png", "pages"),
        ("jpeg_cmyk.jpg", "a.png", "CMYK"),
    ],
)
def test_a_format_that_would_lose_something_is_refused(name, target, loss, tmp_path):
    with pytest.raises(FileError, match=f"cannot hold .*{loss}"):
        media.write(media.read(GOOD / name), tmp_path / target)
    assert not list(tmp_path.iterdir())


def test_a_turned_ten_bit_avif_is_not_turned_twice(photo, tmp_path):
    image = pyvips.Image.new_from_array(
        photo[:32, :64] * np.uint16(257), interpretation="rgb16"
    ).copy()
    image.set_type(pyvips.GValue.gint_type, "orientation", 6)
    image.heifsave(tmp_path / "a.avif", bitdepth=10, compression="av1", Q=90)
    media.write(media.read(tmp_path / "a.avif"), tmp_path / "a.jpg")
    shown = PIL.ImageOps.exif_transpose(PIL.Image.open(tmp_path / "a.jpg"))
    assert psnr(shown, np.rot90(photo[:32, :64], -1)) > 33


def test_conversion_keeps_resolution_and_refuses_to_drop_an_hdr_curve(tmp_path):
    media.write(media.read(GOOD / "jpeg_300dpi.jpg"), tmp_path / "a.webp")
    assert PIL.Image.open(tmp_path / "a.webp").getexif()[282] == 300
    data = (GOOD / "avif_rgb8.avif").read_bytes()
    at = data.index(b"colrnclx") + 8
    (tmp_path / "a.avif").write_bytes(data[:at] + b"\0\x09\0\x10" + data[at + 4 :])
    with pytest.raises(FileError, match="HDR"):
        media.write(media.read(tmp_path / "a.avif"), tmp_path / "a.jpg")
