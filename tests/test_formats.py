"""What the sample files do not cover: the rarer features and faults of each format."""

import io
import struct
import zlib

import numpy as np
import PIL.Image
import PIL.ImageOps
import PIL.PngImagePlugin
import pillow_heif
import pytest
import pyvips
import tifffile
from helpers import FILES, copied, noisy, psnr
from hypothesis import given
from hypothesis import strategies as st

from unweather import FileError, media
from unweather.media import Page, Picture, directories
from unweather.media.formats import tiff

pillow_heif.register_heif_opener()
GOOD = FILES / "good"


def frames(photo, count=3):
    return [PIL.Image.fromarray(np.roll(photo[:40, :56], 9 * i, axis=1)) for i in range(count)]


@given(
    st.sampled_from([("png", "u1"), ("png", "u2"), ("tif", "u1"), ("tif", "u2"), ("tif", "f4")]),
    st.tuples(st.integers(1, 20), st.integers(1, 20), st.integers(1, 4)),
)
def test_lossless_round_trip(tmp_path_factory, kind, shape):
    path = tmp_path_factory.mktemp("trip") / f"a.{kind[0]}"
    pixels = media.from_float(np.random.default_rng(0).random(shape, np.float32), np.dtype(kind[1]))
    media.write(Picture("", [Page(pixels)]), path)
    np.testing.assert_array_equal(media.read(path).pages[0].pixels, pixels, strict=True)


@given(st.sampled_from(sorted(GOOD.iterdir())), st.integers(0, 2**32))
def test_corrupt_bytes_are_read_or_refused(tmp_path_factory, source, seed):
    random, data = np.random.default_rng(seed), bytearray(source.read_bytes())
    for at in random.integers(min(len(data), 400), size=4):
        data[at] = random.integers(256)
    path = tmp_path_factory.mktemp("corrupt") / source.name
    path.write_bytes(data)
    try:
        outcome = str(copied(path))
    except FileError as error:
        outcome = str(error)
    assert outcome.startswith(str(path.parent))
    assert "\n" not in outcome


@pytest.mark.parametrize("suffix", ["jpg", "webp", "avif", "heic"])
def test_lossy_formats_keep_the_work(suffix, photo, tmp_path):
    media.write(Picture("", [Page(photo)]), tmp_path / f"a.{suffix}")
    assert psnr(PIL.Image.open(tmp_path / f"a.{suffix}"), photo) > (38 if suffix == "webp" else 43)


@pytest.mark.parametrize("suffix", ["png", "webp", "gif", "avif"])
def test_animations_keep_frames_and_timing(suffix, photo, tmp_path):
    first, *rest = frames(photo)
    source = tmp_path / f"a.{suffix}"
    first.save(source, save_all=True, append_images=rest, duration=[50, 120, 300], loop=3)
    with PIL.Image.open(source) as wanted, PIL.Image.open(copied(source)) as got:
        assert (got.n_frames, got.info.get("loop")) == (3, wanted.info.get("loop"))
        for index, duration in enumerate([50, 120, 300]):
            wanted.seek(index), got.seek(index)
            assert psnr(got.convert("RGB"), wanted.convert("RGB")) > 38
            assert got.info["duration"] == duration


def test_png_keeps_text_and_colour_chunks(photo, tmp_path):
    info = PIL.PngImagePlugin.PngInfo()
    info.add_text("Author", "Zoë 雨", zip=True)
    info.add(b"gAMA", struct.pack(">I", 100000))
    info.add(b"cICP", bytes([9, 16, 0, 1]))
    PIL.Image.fromarray(photo).save(tmp_path / "a.png", pnginfo=info, dpi=(144, 72))
    copy = copied(tmp_path / "a.png")
    assert PIL.Image.open(copy).info == PIL.Image.open(tmp_path / "a.png").info
    assert b"cICP\x09\x10" in copy.read_bytes()
    np.testing.assert_array_equal(PIL.Image.open(copy), photo)


@pytest.mark.parametrize("big", [False, True])
def test_tiff_pages_keep_their_own_size_depth_and_tags(big, photo, tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "_CLASSIC_LIMIT", 0 if big else 2**31)
    pages = [photo[:30, :50], photo[:20, :10, 0] * np.uint16(3), np.float32(photo[:9, :9] / 50 - 1)]
    with tifffile.TiffWriter(tmp_path / "a.tif", byteorder=">", bigtiff=big) as file:
        for index, pixels in enumerate(pages):
            scale = [(33550, "d", 2, (0.5, index))]
            file.write(
                pixels,
                description=f"page {index}",
                extratags=scale,
                metadata=None,
                photometric="rgb" if pixels.ndim == 3 else "minisblack",
            )
        file.write(photo[:8, :8], subfiletype=1)
    with tifffile.TiffFile(copied(tmp_path / "a.tif")) as file:
        assert (len(file.pages), file.is_bigtiff) == (3, big)
        for index, page in enumerate(file.pages):
            np.testing.assert_array_equal(page.asarray(), pages[index], strict=True)
            assert (page.description, page.tags[33550].value) == (f"page {index}", (0.5, index))


def test_bilevel_scan_stays_bilevel(photo, tmp_path):
    scan = PIL.Image.fromarray(photo).convert("1")
    for name, options in (("a.tif", {"compression": "group4"}), ("a.bmp", {})):
        scan.save(tmp_path / name, **options)
        np.testing.assert_array_equal(PIL.Image.open(copied(tmp_path / name)), scan, strict=True)


def test_signed_tiff_and_raw_files_are_refused(photo, tmp_path):
    tifffile.imwrite(tmp_path / "signed.tif", photo.astype(np.int16), photometric="rgb")
    tifffile.imwrite(tmp_path / "a.dng", photo, extratags=[(50706, "B", 4, (1, 4, 0, 0))])
    for name, cause in (("signed.tif", "unsigned"), ("a.dng", "raw file")):
        with pytest.raises(FileError, match=cause):
            media.read(tmp_path / name)


@pytest.mark.parametrize("white", [15, 1023, 65535])
def test_pnm_keeps_its_depth(white, tmp_path):
    values = np.linspace(0, white, 4 * 5 * 3).astype(">u2" if white > 255 else "u1")
    (tmp_path / "a.ppm").write_bytes(b"P6\n# scanner\n5 4\n%d\n" % white + values.tobytes())
    assert copied(tmp_path / "a.ppm").read_bytes() == (tmp_path / "a.ppm").read_bytes()
    assert media.to_float(media.read(tmp_path / "a.ppm").pages[0].pixels).max() == 1


def test_bmp_keeps_alpha_and_profile(tmp_path):
    icc = media.read(GOOD / "jpeg_icc_p3.jpg").pages[0].icc
    pixels = np.array(PIL.Image.open(GOOD / "png_rgba8.png"))
    media.write(Picture("", [Page(pixels, icc=icc)]), tmp_path / "a.bmp")
    copy = copied(tmp_path / "a.bmp")
    np.testing.assert_array_equal(PIL.Image.open(copy), pixels)
    assert media.read(copy).pages[0].icc == icc


@pytest.mark.parametrize("suffix", ["avif", "heic"])
def test_ten_bit_files_stay_ten_bit(suffix, photo, tmp_path):
    deep, source = photo[:64, :96] * np.uint16(257), tmp_path / f"a.{suffix}"
    if suffix == "avif":
        image = pyvips.Image.new_from_array(deep, interpretation="rgb16")
        image.heifsave(source, bitdepth=10, compression="av1", Q=90)
    else:
        pillow_heif.from_bytes("RGB;16", (96, 64), deep.tobytes()).save(source, quality=90)
    before, after = (media.read(path).pages[0] for path in (source, copied(source)))
    assert after.bits == 10
    assert psnr(before.pixels, deep) > 35
    assert psnr(after.pixels, before.pixels) > 45


def test_avif_keeps_its_primaries_and_transfer_curve(tmp_path):
    data = (GOOD / "avif_rgb8.avif").read_bytes()
    at = data.index(b"colrnclx") + 8
    (tmp_path / "a.avif").write_bytes(data[:at] + b"\0\x09\0\x10" + data[at + 4 :])
    assert b"colrnclx\0\x09\0\x10" in copied(tmp_path / "a.avif").read_bytes()


@pytest.mark.parametrize("preview", [False, True])
def test_jpeg_keeps_attached_pictures_and_video_but_no_preview(preview, photo, tmp_path):
    first, *rest = frames(photo)
    saved = io.BytesIO()
    first.save(saved, "MPO", save_all=True, append_images=rest, comment=b"at the beach")
    data = bytearray(saved.getvalue())
    if preview:
        second = PIL.Image.open(saved).mpinfo[0xB002][1]
        at = data.index(struct.pack("<II", second["Size"], second["DataOffset"])) - 4
        struct.pack_into("<I", data, at, 0x010001)
    (tmp_path / "a.jpg").write_bytes(data + b"ftyp-motion")
    copy = copied(tmp_path / "a.jpg")
    assert copy.read_bytes().endswith(b"\xff\xd9ftyp-motion")
    with PIL.Image.open(saved) as wanted, PIL.Image.open(copy) as got:
        assert got.info["comment"] == b"at the beach"
        assert got.n_frames == copy.read_bytes().count(b"\xff\xd8\xff") == 3 - preview
        wanted.seek(2), got.seek(got.n_frames - 1)
        np.testing.assert_array_equal(got, wanted)


def test_jpeg_keeps_iptc_but_not_photoshop_or_xmp_thumbnails(photo, tmp_path):
    def resource(code, data):
        return b"8BIM" + struct.pack(">HHI", code, 0, len(data)) + data

    block = b"Photoshop 3.0\0" + resource(0x40C, b"OLDTHUMB") + resource(0x404, b"\x1c\2x\0\3Fog")
    xmp = b"<x><xmp:Thumbnails>\nOLDTHUMB</xmp:Thumbnails><dc:title/></x>"
    extra = b"\xff\xed" + struct.pack(">H", len(block) + 2) + block
    PIL.Image.fromarray(photo).save(tmp_path / "a.jpg", extra=extra, xmp=xmp)
    copy = copied(tmp_path / "a.jpg")
    assert b"OLDTHUMB" not in copy.read_bytes()
    assert PIL.Image.open(copy).info["photoshop"] == {0x404: b"\x1c\2x\0\3Fog"}
    assert PIL.Image.open(copy).info["xmp"] == b"<x><dc:title/></x>"


def test_jpeg_with_stray_bytes_opens_but_one_with_a_lost_part_does_not(tmp_path):
    data = (GOOD / "jpeg_baseline.jpg").read_bytes()
    (tmp_path / "stray.jpg").write_bytes(data.replace(b"\xff\xda", b"\0\1\2\xff\xda"))
    (tmp_path / "lost.jpg").write_bytes(data[: len(data) // 2] + b"\xff\xd9")
    wanted = media.read(GOOD / "jpeg_baseline.jpg").pages[0].pixels
    np.testing.assert_array_equal(media.read(tmp_path / "stray.jpg").pages[0].pixels, wanted)
    with pytest.raises(FileError, match="truncated"):
        media.read(tmp_path / "lost.jpg")


def test_the_pixel_limit_is_judged_from_the_header_in_every_format(tmp_path):
    jpeg, bmp = (bytearray((GOOD / n).read_bytes()) for n in ("jpeg_444.jpg", "bmp_24bit.bmp"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 30000, 30000)
    struct.pack_into("<ii", bmp, 18, 30000, 30000)
    pages = directories.Writer()
    for _ in range(2):
        pages.add_page(dict.fromkeys((256, 257), directories.Tag.of(directories.LONG, 20000)))
    for data in (jpeg, bmp, pages.data, b"P6 30000 30000 255\n"):
        (tmp_path / "huge").write_bytes(data)
        with pytest.raises(FileError, match="too large"):
            media.read(tmp_path / "huge")


def test_a_scan_past_pillows_own_limit_opens(tmp_path):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + zlib.crc32(name + data).to_bytes(4)

    header = chunk(b"IHDR", struct.pack(">IIB4x", 16000, 12000, 1))
    rows = chunk(b"IDAT", zlib.compress(bytes(2001 * 12000), 1))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND", b""))
    assert media.read(tmp_path / "a.png").pages[0].pixels.shape == (12000, 16000, 1)


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_transparent_and_repeated_frames_survive(suffix, tmp_path):
    pixels = np.array(PIL.Image.open(GOOD / "png_palette_trns.png").convert("RGBA"))
    moved = np.roll(pixels, 30, axis=1)
    pages = [Page(frame, duration=40) for frame in (pixels, pixels, moved)]
    media.write(Picture("", pages, plays=1), tmp_path / f"a.{suffix}")
    with PIL.Image.open(copied(tmp_path / f"a.{suffix}")) as got:
        assert got.n_frames == 3
        for index, page in enumerate(pages):
            got.seek(index)
            frame, visible = np.array(got.convert("RGBA")), page.pixels[..., 3] > 0
            np.testing.assert_array_equal(frame[..., 3], page.pixels[..., 3])
            np.testing.assert_array_equal(frame[visible], page.pixels[visible])


def test_an_imagej_stack_stays_readable_as_one(photo, tmp_path):
    stack = np.stack([photo[:15, :17, 0], photo[15:30, :17, 0]])
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True)
    np.testing.assert_array_equal(tifffile.memmap(copied(tmp_path / "a.tif"), mode="r"), stack)


def test_gif_keeps_its_comments_and_heic_its_colour_resolution(photo, tmp_path):
    image = PIL.Image.fromarray(photo[:32, :32])
    image.save(tmp_path / "a.gif", comment="Zoë".encode("latin-1") * 100)
    assert PIL.Image.open(copied(tmp_path / "a.gif")).info["comment"] == b"Zo\xeb" * 100
    image.save(tmp_path / "a.heic", chroma=420)
    assert PIL.Image.open(copied(tmp_path / "a.heic")).info["chroma"] == 420


def test_unusual_tiffs_keep_their_meaning_or_are_refused(photo, tmp_path):
    PIL.Image.fromarray(photo).convert("YCbCr").save(tmp_path / "y.tif")
    tifffile.imwrite(tmp_path / "double.tif", photo[..., 0] / 255)
    for name, cause in (("y.tif", "YCbCr"), ("double.tif", "64-bit")):
        with pytest.raises(FileError, match=cause):
            media.read(tmp_path / name)
    tifffile.imwrite(tmp_path / "a.tif", np.float32(photo[..., 0] / 255), photometric="miniswhite")
    with tifffile.TiffFile(copied(tmp_path / "a.tif")) as file:
        assert file.pages[0].photometric == tifffile.PHOTOMETRIC.MINISWHITE


def test_a_scanners_infrared_channel_is_not_alpha(photo, tmp_path, restorer):
    scan = np.dstack([noisy(photo[:32, :32]), np.zeros((32, 32), np.uint8)])
    tifffile.imwrite(tmp_path / "a.tif", scan, photometric="rgb", extrasamples=[0])
    restorer.restore_file(tmp_path / "a.tif", tmp_path / "b.tif")
    wanted = np.dstack([restorer(scan[..., :3]), scan[..., 3]])
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "b.tif"), wanted)
    with pytest.raises(FileError, match="extra channels"):
        restorer.restore_file(tmp_path / "a.tif", tmp_path / "b.png")


def test_neither_zeros_nor_a_quirk_hide_that_a_jpeg_is_cut_short(tmp_path):
    data, path = (GOOD / "jpeg_baseline.jpg").read_bytes(), tmp_path / "a.jpg"
    half = data[: len(data) // 2]
    for lost in (
        half.ljust(len(data), b"\0"),
        half.replace(b"\xff\xdb", b"123\xff\xdb") + b"\xff\xd9",
    ):
        path.write_bytes(lost)
        with pytest.raises(FileError, match="truncated"):
            media.read(path)


def test_a_broken_gps_directory_costs_no_other_tag(photo, tmp_path):
    exif = directories.Writer()
    short, long = directories.SHORT, directories.LONG
    exif.add_page({274: directories.Tag.of(short, 6), 34853: directories.Tag.of(long, 35)})
    PIL.Image.fromarray(photo).save(tmp_path / "a.jpg", exif=b"Exif\0\0" + bytes(exif.data))
    assert media.read(tmp_path / "a.jpg").pages[0].orientation == 6


def test_a_gif_clears_an_opaque_frame_and_keeps_the_length(tmp_path):
    red, clear = np.full((4, 4, 4), (255, 0, 0, 255), np.uint8), np.zeros((4, 4, 4), np.uint8)
    pages = [Page(pixels, duration=17) for pixels in (red, clear, red)]
    media.write(Picture("", pages), tmp_path / "a.gif")
    got = media.read(tmp_path / "a.gif").pages
    assert not got[1].pixels[..., 3].any()
    assert sum(page.duration for page in got) == 50


def test_an_error_does_not_quote_another_files_warning(tmp_path):
    data = (GOOD / "jpeg_baseline.jpg").read_bytes()
    (tmp_path / "a.jpg").write_bytes(data[:-2] + b"junk" * 9 + data[-2:])
    media.read(tmp_path / "a.jpg")
    with pytest.raises(FileError) as caught:
        media.read(FILES / "broken" / "truncated.png")
    assert "jpeg" not in str(caught.value).lower()
