import csv
import io
import json

import numpy as np
import pytest
import skimage.color
import skimage.metrics
import torch
from helpers import noisy, save, save_pairs, scene
from hypothesis import given
from hypothesis import strategies as st

import unweather
from unweather import metrics
from unweather.tables import Table

SKIMAGE = {
    "gaussian": {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False},
    "uniform7": {},
    "uniform11": {"win_size": 11},
}


def pair_in(folder, damaged, clean):
    save(folder / "input" / "a.png", damaged)
    save(folder / "target" / "a.png", clean)
    return folder


@given(st.integers(11, 256), st.integers(11, 256), st.sampled_from(list(SKIMAGE)), st.booleans())
def test_psnr_and_ssim_agree_with_scikit_image(photo, height, width, window, luma):
    a, b = (np.tile(p, (3, 1, 1))[: 3 * height, :width] / 255 for p in (noisy(photo), photo))
    ours = [torch.from_numpy(image).permute(2, 0, 1)[None] for image in (a, b)]
    if luma:
        ours = list(map(metrics.luma, ours))
        a, b = (skimage.color.rgb2ycbcr(image)[..., :1] / 255 for image in (a, b))
    psnr = skimage.metrics.peak_signal_noise_ratio(a, b, data_range=1)
    ssim = skimage.metrics.structural_similarity(
        a, b, data_range=1, channel_axis=2, **SKIMAGE[window]
    )
    assert metrics.psnr(*ours).item() == pytest.approx(psnr, abs=1e-9)
    assert metrics.ssim(*ours, window).item() == pytest.approx(ssim, abs=1e-9)


@pytest.mark.parametrize(
    ("protocol", "score", "named"), [("rgb", 32.90, "RGB"), ("y", 39.94, "BT.601")]
)
def test_each_score_names_its_colours(protocol, score, named, tmp_path, command):
    flat = np.full((64, 64, 3), 128, np.uint8)
    pair_in(tmp_path, flat + np.uint8([10, 0, 0]), flat)
    out = command("eval", tmp_path, "--model", "none", "--protocol", protocol)[1]
    for part in (
        f"{score:.2f}",
        named,
        "1 image,",
        "Gaussian 11x11",
        "data range 1",
        "fingerprint",
    ):
        assert part in out


@pytest.mark.parametrize(("border", "score"), [(0, 34.29), (4, 48.13)])
def test_the_border_is_left_out_and_reported(border, score, tmp_path):
    clean, damaged = np.full((64, 64), 100, np.uint8), np.full((64, 64), 110, np.uint8)
    damaged[4:-4, 4:-4] = 101
    scores = unweather.evaluate(pair_in(tmp_path, damaged, clean), None, border=border)
    assert scores.psnr == pytest.approx(score, abs=0.005)
    assert f"border {border}" in str(scores)


def test_damage_on_the_fly_scores_as_saved_files_do(tmp_path, command):
    clean, spec = save_pairs(tmp_path, range(3)) / "target", "rain+noise"
    command("degrade", clean, "--with", spec, "-o", tmp_path / "damaged")
    command("restore", tmp_path / "damaged", "-o", tmp_path / "restored")
    direct = unweather.evaluate(clean, degrade=spec)
    from_files = unweather.evaluate(tmp_path / "damaged", targets=clean)
    results = unweather.evaluate(tmp_path / "restored", None, targets=clean)
    assert (direct.images, direct.fingerprint) == (from_files.images, from_files.fingerprint)
    assert (results.psnr, results.ssim) == (direct.psnr, direct.ssim)
    assert direct.psnr > direct.input_psnr + 3


def test_an_images_damage_does_not_depend_on_the_others(tmp_path):
    few, more = (save_pairs(tmp_path / name, seeds) for name, seeds in (("a", [5]), ("b", [1, 5])))
    first, second = (unweather.evaluate(folder, None, degrade="noise") for folder in (few, more))
    assert first.images["5.png"] == second.images["5.png"]
    assert first.fingerprint != second.fingerprint


def test_unclipped_noise_is_stronger_and_says_so(tmp_path):
    save(tmp_path / "black.png", np.zeros((200, 200, 3), np.uint8))
    clipped, unclipped = (
        unweather.evaluate(tmp_path, None, degrade="noise:sigma=25", protocol=name)
        for name in ("rgb", "unclipped")
    )
    assert unclipped.psnr == pytest.approx(20 * np.log10(255 / 25), abs=0.05)
    assert clipped.psnr == pytest.approx(unclipped.psnr + 3.01, abs=0.1)
    assert "not clipped" in unclipped.protocol


def test_depth_and_grey_do_not_change_a_score(tmp_path):
    clean, damaged = scene(0)[..., 0], noisy(scene(0)[..., 0])
    plain = unweather.evaluate(pair_in(tmp_path / "a", damaged, clean), None)
    mixed = pair_in(tmp_path / "b", damaged * np.uint16(257), np.dstack([clean] * 3))
    assert unweather.evaluate(mixed, None).means == pytest.approx(plain.means)


def test_unequal_sizes_are_named_unless_a_scale_explains_them(tmp_path):
    pair_in(tmp_path, scene(0, 20, 24), scene(0, 41, 48))
    with pytest.raises(unweather.FileError, match=r"a\.png: .*24x20, its target 48x41"):
        unweather.evaluate(tmp_path, None)
    assert unweather.evaluate(tmp_path, None, scale=2).psnr > 25


def test_json_csv_and_saved_tables_hold_each_image(tmp_path, command):
    call = ("eval", save_pairs(tmp_path, range(2)), "--model", "none")
    report = json.loads(command(*call, "--json")[1])
    assert report["count"] == 2
    assert report["psnr"] == pytest.approx(np.mean([row["psnr"] for row in report["images"]]))
    rows = list(csv.DictReader(io.StringIO(command(*call, "--format", "csv")[1])))
    assert [row["image"] for row in rows] == ["0.png", "1.png", "mean"]
    assert float(rows[-1]["SSIM"]) == report["ssim"]
    for name, cell in (("a.md", "| 1.png | {:.2f} |"), ("a.tex", "1.png & {:.2f} &")):
        command(*call, "--per-image", "-o", tmp_path / name)
        assert cell.format(report["images"][1]["psnr"]) in (tmp_path / name).read_text()


@pytest.mark.parametrize(
    ("style", "name", "written"),
    [
        ("csv", "=1+1,\n.png", '"\'=1+1,\\n.png"'),
        ("markdown", "a|<b>_[c](d)", r"| a\|\<b\>\_\[c\](d) |"),
        ("latex", r"[a]_%\input{b}", r"{[}a{]}\_\%\textbackslash{}input\{b\} &"),
        ("text", "a\x1b[2J", r"a\x1b[2J"),
    ],
)
def test_a_name_stays_text(style, name, written):
    assert written in Table({"image": "", "PSNR": ".1f"}, [[name, -1.0]], "").render(style)


def test_saved_enlargements_are_scored_against_the_cropped_target(tmp_path):
    target = scene(0, 33, 35)
    assert (
        unweather.evaluate(pair_in(tmp_path, target[:32, :34], target), None, scale=2).psnr == 100
    )
