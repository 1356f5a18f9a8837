"""Every sample file goes through the command, and other readers than ours check what comes out."""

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
from helpers import FILES, psnr, unit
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
