"""Files as people save them go through the command, and other readers check what comes out."""

import hashlib
import json
import shutil

import numpy as np
import PIL.Image
import PIL.ImageOps
import pillow_heif
import pytest
import pyvips
import tifffile
from helpers import FILES, noisy, psnr, unit
from PIL.ExifTags import IFD

EXPECTED = json.loads((FILES / "expected.json").read_text())
pillow_heif.register_heif_opener()


def frames_of(path, case):
    """Upright (H, W, C) from 0 to 1."""
    if case["format"] == "TIFF" and case["bit_depth"] > 8:
        with tifffile.TiffFile(path) as file:
            assert file.pages[0].bitspersample == case["bit_depth"]
            return [unit(page.asarray()) for page in file.pages]
    if case["format"] == "PNG":
        assert path.read_bytes()[24] == case["bit_depth"]
        return [np.atleast_3d(unit(pyvips.Image.pngload_buffer(path.read_bytes()).numpy()))]
    frames = []
    with PIL.Image.open(path) as image:
        for index in range(getattr(image, "n_frames", 1)):
            image.seek(index)
            frame = PIL.ImageOps.exif_transpose(image)
            frames.append(np.atleast_3d(unit(frame.convert("RGB") if frame.mode == "P" else frame)))
    return frames


def reference(name):
    return np.atleast_3d(unit(pyvips.Image.new_from_file(FILES / name).numpy()))


def patches(*colours):
    """A row of squares of 32 pixels."""
    return np.uint8([colours]).repeat(32, 0).repeat(32, 1)


def middles(image):
    return np.asarray(image, int)[16, 16::32]


def metadata_of(path):
    with PIL.Image.open(path) as image:
        exif = image.getexif()
        coding = (259, 273, 278, 279, 284, 317, 339) if image.format == "TIFF" else ()
        return {
            "format": image.format,
            "exif": {tag: value for tag, value in exif.items() if tag not in coding},
            "camera": exif.get_ifd(IFD.Exif),
            "gps": exif.get_ifd(IFD.GPSInfo),
            **{key: image.info.get(key) for key in ("icc_profile", "xmp", "dpi", "loop")},
        }


@pytest.mark.parametrize("strength", [0, 1])
@pytest.mark.parametrize("name", EXPECTED["good"])
def test_good_file_survives(name, strength, tmp_path, command):
    case, source = EXPECTED["good"][name], tmp_path / name.removeprefix("good/")
    shutil.copy(FILES / name, source)
    target = source.with_stem(source.stem + ".restored")

    options = ("--strength", 0) if strength == 0 else ()
    assert command("restore", source, *options) == (0, f"{target}\n", [])
    assert source.read_bytes() == (FILES / name).read_bytes()
    assert set(tmp_path.iterdir()) == {source, target}

    frames = frames_of(target, case)
    assert len(frames) == case["frames"]
    for index, frame in enumerate(frames):
        assert frame.shape == (case["height"], case["width"], case["channels"])
        visible = np.ones(frame.shape[:2], bool)
        if case["has_alpha"]:
            frame, alpha = frame[..., :-1], frame[..., -1:]
            np.testing.assert_array_equal(alpha, reference(case["alpha_equals"]))
            visible = alpha[..., 0] > 0
        if case.get("colour") == "cmyk":
            frame = (1 - frame[..., :3]) * (1 - frame[..., 3:])
        wanted = np.roll(reference(case["equals"]), index * case.get("frame_shift", 0), axis=1)
        least = min(case["min_psnr"], 28) if strength else case["min_psnr"]
        assert psnr(frame[visible], wanted[visible]) >= least

    if not case.get("float"):  # Pillow cannot open it
        assert metadata_of(target) == metadata_of(source)
    with PIL.Image.open(FILES / "source.png" if case.get("float") else target) as image:
        assert image.format == "TIFF" or not image.getexif().get_ifd(IFD.IFD1)
        assert b"\xff\xd8" not in image.info.get("exif", b"")
        if "icc_sha256" in case:
            assert hashlib.sha256(image.info["icc_profile"]).hexdigest() == case["icc_sha256"]
        for index, duration in enumerate(case.get("durations_ms", ())):
            image.seek(index)
            assert image.info["duration"] == duration


@pytest.mark.parametrize("name", EXPECTED["broken"])
def test_broken_file_is_refused_in_one_line(name, tmp_path, command):
    status, out, (line,) = command("restore", FILES / name, "-o", tmp_path)
    assert (status, out, list(tmp_path.iterdir())) == (1, "", [])
    cause = EXPECTED["broken"][name]["cause"].replace("_", " ")
    assert cause in line.removeprefix(f"unweather: {FILES / name}: ").lower()


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("name", [name for name in EXPECTED["good"] if "size_" not in name])
def test_every_format_is_refused_when_cut_short(name, share, tmp_path, command):
    data, cut = (FILES / name).read_bytes(), tmp_path / name.removeprefix("good/")
    cut.write_bytes(data[: int(share * len(data))])
    status, _, (line,) = command("degrade", cut, "--with", "none")
    assert (status, list(tmp_path.iterdir())) == (1, [cut])
    assert line.startswith(f"unweather: {cut}: truncated")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_restored_photo_is_shown_the_same_way_up_and_keeps_its_date(
    orientation, photo, tmp_path, command
):
    clean, exif = photo[:40, :60].copy(), PIL.Image.Exif()
    clean[:10, :10] = (255, 0, 0)
    exif[274], exif.get_ifd(IFD.Exif)[36867] = orientation, "2009:06:14 10:32:05"
    for name, pixels in (("clean.png", clean), ("a.jpg", noisy(clean))):
        PIL.Image.fromarray(pixels).save(tmp_path / name, exif=exif, quality=98, subsampling=0)
    assert command("restore", tmp_path / "a.jpg")[0] == 0
    wanted, before, after = (
        PIL.ImageOps.exif_transpose(PIL.Image.open(tmp_path / name))
        for name in ("clean.png", "a.jpg", "a.restored.jpg")
    )
    assert psnr(after, wanted) > psnr(before, wanted) + 3
    assert after.getexif().get_ifd(IFD.Exif)[36867] == "2009:06:14 10:32:05"


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_saturated_display_p3_keeps_its_profile_and_its_numbers(suffix, tmp_path, command):
    profile = PIL.Image.open(FILES / "good/jpeg_icc_p3.jpg").info["icc_profile"]
    image = PIL.Image.fromarray(patches((255, 0, 0), (0, 255, 0), (0, 0, 255)))
    image.save(tmp_path / f"a.{suffix}", icc_profile=profile, quality=95, subsampling=0)
    assert command("restore", tmp_path / f"a.{suffix}")[0] == 0
    with PIL.Image.open(tmp_path / f"a.restored.{suffix}") as got:
        assert got.info["icc_profile"] == profile
        np.testing.assert_allclose(middles(got), middles(image), atol=3)


def test_cmyk_keeps_its_polarity_and_its_black_ink(tmp_path, command):
    inks = patches((0, 0, 0, 0), (0, 255, 255, 0), (0, 0, 0, 255))
    PIL.Image.frombytes("CMYK", (96, 32), inks.tobytes()).save(tmp_path / "a.jpg", quality=95)
    assert command("restore", tmp_path / "a.jpg")[0] == 0
    with PIL.Image.open(tmp_path / "a.restored.jpg") as got:
        assert got.mode == "CMYK"
        np.testing.assert_allclose(middles(got), middles(inks), atol=3)


def test_a_half_clear_palette_entry_stays_half_clear(photo, tmp_path, command):
    image = PIL.Image.fromarray(noisy(photo[:32, :32])).quantize(16)
    image.save(tmp_path / "a.png", transparency=bytes([0, 128]))
    assert command("restore", tmp_path / "a.png")[0] == 0
    before, after = (
        np.array(PIL.Image.open(tmp_path / name).convert("RGBA"))
        for name in ("a.png", "a.restored.png")
    )
    assert set(before[..., 3].flat) == {0, 128, 255}
    np.testing.assert_array_equal(after[..., 3], before[..., 3])


@pytest.mark.parametrize("brightest", [200, 65535])
def test_a_16_bit_ramp_keeps_its_levels_however_dark(brightest, tmp_path, command):
    ramp = np.tile(np.linspace(0, brightest, 1024).astype(np.uint16)[:, None], (4, 1, 3))
    tifffile.imwrite(tmp_path / "a.tif", ramp)
    for strength in (0, 1):
        command(
            "restore",
            tmp_path / "a.tif",
            "--strength",
            strength,
            "-o",
            tmp_path / f"{strength}.tif",
        )
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "0.tif"), ramp, strict=True)
    restored = tifffile.imread(tmp_path / "1.tif")
    assert restored.dtype == np.uint16
    assert psnr(restored, ramp) > 40
    assert len(np.unique(restored)) > 0.9 * len(np.unique(ramp))


def test_a_float_tiff_beyond_black_and_white_is_kept_or_refused(photo, tmp_path, command):
    values = np.float32(noisy(photo[:48, :48]) / 255)
    values[:16, :16], values[-16:, -16:] = 4, -0.5
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb")
    assert command("restore", tmp_path / "a.tif")[0] == 0
    restored = tifffile.imread(tmp_path / "a.restored.tif")
    assert (restored[8, 8], restored[-8, -8]) == (
        pytest.approx(4, abs=0.1),
        pytest.approx(-0.5, abs=0.1),
    )
    status, _, (line,) = command("restore", tmp_path / "a.tif", "-o", tmp_path / "a.png")
    assert (status, "cannot hold" in line, (tmp_path / "a.png").exists()) == (1, True, False)
