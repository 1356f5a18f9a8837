import json
import os
import shutil
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
from helpers import FILES, psnr

import unweather

JPEG, PNG = FILES / "good" / "jpeg_baseline.jpg", FILES / "source.png"


@pytest.fixture(autouse=True)
def _in_a_folder_with_photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(JPEG, "a.jpg")
    shutil.copy(PNG, "a.png")


def files_under(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("arguments", [["--help"], ["restore", "--help"], ["--version"]])
def test_help_answers_without_torch(arguments):
    call = [sys.executable, "-X", "importtime", "-m", "unweather", *arguments]
    done = subprocess.run(call, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "unweather.cli" in imported
    assert not {"torch", "numpy"} & imported
    assert "restore" in done.stdout or done.stdout.strip() == unweather.__version__


def test_the_command_equals_the_library(command):
    assert command("restore", "a.png", "--strength", 0.7)[0] == 0
    wanted = unweather.restore(PIL.Image.open("a.png"), strength=0.7)
    np.testing.assert_array_equal(PIL.Image.open("a.restored.png"), wanted)


@pytest.mark.parametrize(
    ("output", "written"),
    [("b.tif", "b.tif"), ("new/b.PNG", "new/b.PNG"), ("out", "out/a.jpg"), ("v1.2", "v1.2/a.jpg")],
)
def test_output_names_a_file_or_a_folder(output, written, command):
    assert command("restore", "a.jpg", "-o", output) == (0, f"{written}\n", [])
    with PIL.Image.open(written) as image:
        assert image.format == PIL.Image.registered_extensions()[written[-4:].lower()]


def test_an_output_that_exists_is_skipped_unless_asked(command, tmp_path):
    (tmp_path / "a.restored.jpg").write_text("mine")
    status, out, (line,) = command("restore", "a.jpg")
    assert (status, out, "--overwrite" in line) == (0, "", True)
    assert (tmp_path / "a.restored.jpg").read_text() == "mine"
    assert command("restore", "a.jpg", "--overwrite")[0] == 0
    assert PIL.Image.open("a.restored.jpg").size == (96, 64)


@pytest.mark.parametrize(
    "arguments",
    [
        ["a.jpg", "-o", "a.jpg"],
        ["a.jpg", "-o", "."],
        ["a.jpg", "-o", "new/../a.jpg"],
        ["a.jpg", "-o", "soft.jpg"],
        ["a.jpg", "-o", "a.restored.jpg"],
        ["a.jpg", "a.restored.jpg"],
    ],
)
def test_an_input_is_never_written_over(arguments, command, tmp_path):
    os.symlink("a.jpg", "soft.jpg")
    os.link("a.jpg", "a.restored.jpg")
    status, _, (line,) = command("restore", *arguments, "--overwrite")
    assert (status, "never written over" in line) == (2, True)
    assert (tmp_path / "a.jpg").read_bytes() == JPEG.read_bytes()


@pytest.mark.parametrize("target", ["a.jpg", "new/../a.jpg"])
def test_nor_does_the_library_write_over_an_input(target, restorer):
    with pytest.raises(unweather.FileError, match="never written over"):
        restorer.restore_file("a.jpg", target)


def test_a_folder_is_mirrored_and_a_broken_file_stops_nothing(command, tmp_path):
    odd = "照片 é/雨 100% [red].png"
    (tmp_path / odd).parent.mkdir()
    shutil.copy(PNG, odd)
    shutil.copy(FILES / "broken" / "truncated.jpg", "0.jpg")
    shutil.copy(FILES / "broken" / "._x.jpg", "._a.jpg")
    (tmp_path / "desktop.ini").touch()
    for _ in range(2):
        status, _, (line,) = command("restore", ".", "-o", "out", "--overwrite")
        assert (status, line.startswith("unweather: 0.jpg: truncated")) == (1, True)
        assert files_under(tmp_path / "out") == {"a.jpg", "a.png", odd}


def test_a_name_cannot_steer_the_terminal(command):
    status, _, (line,) = command("restore", "[bold]\x1b[2J\n.jpg")
    assert (status, line.startswith(r"unweather: [bold]\x1b[2J\n.jpg: cannot be read")) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["restore"], "requires"),
        (["restore", "a.jpg", "--strenght", "1"], "--strength"),
        (["restore", "a.jpg", "--strength", "50"], "from 0 to 1"),
        (["restore", "a.jpg", "--strength", "nan"], "from 0 to 1"),
        (["restore", "a.jpg", "--memory", "2"], "such as 500MB"),
        (["restore", "a.jpg", "--device", "cuda:99"], "not available"),
        (["restore", "a.jpg", "--precision", "flaot32"], "did you mean 'float32'"),
        (["restore", "a.jpg", "-o", "b.jp2"], "not a format"),
        (["restore", "a.jpg", "-o", ".png"], "give the name"),
        (["restore", "a.jpg", "a.png", "-o", "b.png"], "give -o a folder"),
        (["restore", "a.jpg", JPEG.parent / "x" / "a.jpg", "-o", "out"], "would both become"),
        (["degrade", "a.png", "--with", "sleet"], "unknown kind"),
        (["eval", ".", "--protocol", "ycbcr"], "unknown protocol"),
        (["eval", ".", "--model", "none"], "no pairs in it"),
        (["compare", "quick"], "two or more"),
        (["train", "quick", "--set", "steps"], "not a setting"),
        (["train", "nothing"], "give a TOML file"),
        (["bench", "--size", "big"], "1920x1080"),
    ],
)
def test_wrong_usage_is_one_line_and_status_2(arguments, message, command, tmp_path):
    status, out, (line,) = command(*arguments)
    assert (status, out, files_under(tmp_path)) == (2, "", {"a.jpg", "a.png"})
    assert message in line


def test_degrade_depends_on_the_seed_and_the_name_alone(command):
    shutil.copy("a.png", "b.png")
    spec = ("--with", "noise:sigma=5")
    command("degrade", "a.png", "-o", "one", *spec)
    command("degrade", "b.png", "a.png", "-o", "two", *spec)
    command("degrade", "a.png", "-o", "three", "--seed", 1, *spec)
    first, same, *others = map(
        PIL.Image.open, ("one/a.png", "two/a.png", "two/b.png", "three/a.png")
    )
    np.testing.assert_array_equal(first, same)
    assert all(psnr(first, other) < 33 for other in others)
    assert psnr(first, PIL.Image.open(PNG)) == pytest.approx(34.15, abs=0.3)


def test_bench_reports_both_networks(command):
    status, out, _ = command("bench", "--size", "96x64", "--repeats", 1, "--json")
    report = json.loads(out)
    model, baseline = report["model"], report["baseline"]
    assert (status, report["width"], report["height"]) == (0, 96, 64)
    assert baseline["kmac_per_pixel"] == pytest.approx((10 * 96 + 2 * 12) * 96 * 9 / 4000)
    assert report["speedup"] == pytest.approx(baseline["seconds"] / model["seconds"])
    assert model["kmac_per_pixel"] < baseline["kmac_per_pixel"] / 2
    assert "times as fast" in command("bench", "--size", 32, "--repeats", 1)[1]


def test_degrade_adds_no_damage_of_its_own_and_can_shrink(command):
    assert command("degrade", "a.jpg", "--with", "none", "-o", "out")[1] == "out/a.png\n"
    np.testing.assert_array_equal(PIL.Image.open("out/a.png"), PIL.Image.open("a.jpg"))
    command("degrade", FILES / "good/png_rgba8.png", "--with", "downscale:factor=4", "-o", "b.png")
    assert np.shape(PIL.Image.open("b.png")) == (16, 24, 4)


def test_a_wildcard_works_again_after_new_photos_arrive(command):
    assert command("restore", "*.jpg")[:2] == (0, "a.restored.jpg\n")
    shutil.copy("a.jpg", "b.jpg")
    assert command("restore", "*.jpg")[:2] == (0, "b.restored.jpg\n")


def test_no_suffix_and_an_empty_folder_stop_nothing(command):
    shutil.copy("a.jpg", "IMG_1")
    os.mkdir("empty")
    status, out, lines = command("restore", "empty", "IMG_1")
    assert (status, out, lines) == (
        1,
        "IMG_1.restored.jpg\n",
        ["unweather: empty: no pictures in it"],
    )


def test_degrade_keeps_two_formats_of_one_name_apart(command, tmp_path):
    shutil.copy(FILES / "good/png_1bit.png", "scan.png")
    assert command("degrade", ".", "-o", "out", "--with", "noise")[0] == 0
    assert files_under(tmp_path / "out") == {"a.jpg.png", "a.png", "scan.png"}
    assert PIL.Image.open("out/scan.png").mode == "L"


def test_a_closed_pipe_stops_nothing(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    call = [sys.executable, "-m", "unweather", "degrade", ".", "-o", "out", "--with", "none"]
    done = subprocess.run(call, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr, len(files_under(tmp_path / "out"))) == (0, b"", 2)


@pytest.mark.parametrize("step", [[], ["--train"]])
def test_bench_takes_another_module_as_the_baseline(step, command, tmp_path):
    unweather.save_model(unweather.create_model("code-small"), tmp_path / "net")
    options = ["--model", tmp_path / "net", "--size", "40x24", "--repeats", 1, "--json", *step]
    status, out, _ = command("bench", "--baseline", "unweather.benchmark:ffdnet_shaped", *options)
    report = json.loads(out)
    assert (status, report["baseline"]["parameters"]) == (0, 9 * 96 * (10 * 96 + 24) + 11 * 96 + 12)
    assert report["model"]["peak_megabytes"] > 100
    assert "cannot be called" in command("bench", "--baseline", "nowhere:net")[2][0]
