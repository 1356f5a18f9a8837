"""Floors on photos that the weights were not trained on. The model card has the real scores."""

import numpy as np
import PIL.Image
import pytest
import skimage.data
import torch
from helpers import psnr

import unweather
from unweather import degradations, media
from unweather.checkpoints import WEIGHTS


def damaged(pixels, spec):
    values = degradations.Chain(spec)(media.to_float(pixels), np.random.default_rng(0))
    return media.from_float(values, pixels.dtype)


@pytest.mark.parametrize(
    ("spec", "gain"),
    [
        ("noise:sigma=25", 10),
        ("camera:sigma=8", 4),
        ("jpeg:quality=10", 1),
        ("blur:sigma=1.5", 2),
        ("snow:amount=0.1", 8),
        ("haze:density=1.5", 6),
        ("noise:sigma=25+jpeg:quality=60", 4),
        ("rain:amount=0.3,opacity=0.8", 4),
        ("rain:amount=0.3,opacity=0.8+noise:sigma=10+jpeg:quality=70", 3),
    ],
)
def test_damage_is_reduced(spec, gain, photo, restorer):
    image = damaged(photo, spec)
    assert psnr(restorer(image), photo) > psnr(image, photo) + gain


@pytest.mark.parametrize("level", [0, 128, 255])
def test_noise_goes_beside_a_clean_bar_too(level, photo, restorer):
    noisy = damaged(photo, "noise:sigma=25")
    barred = np.pad(noisy, [(40, 40), (0, 0), (0, 0)], constant_values=level)
    assert psnr(restorer(barred)[40:-40], photo) > psnr(restorer(noisy), photo) - 0.4


@pytest.mark.parametrize(("density", "least", "most"), [(0, -99, 0), (1.5, 3, 99)])
def test_the_judge_tells_a_misty_photo_from_a_clear_one(density, least, most, photo):
    clear = np.array(PIL.Image.fromarray(photo).resize((128, 128)))
    image = damaged(clear, f"mist:density={density},overcast=0") if density else clear
    odds = unweather.load_model().judge(torch.tensor(image / 255).permute(2, 0, 1)[None])
    assert least < odds < most


def test_a_night_photo_stays_dark_unless_asked(photo, restorer):
    night = damaged(photo, "dark:stops=6,photons=30000")
    assert abs(restorer(night).mean() - night.mean()) < 1
    assert psnr(unweather.restore(night, fix="dark,noise"), photo) > psnr(night, photo) + 8


@pytest.mark.parametrize("name", ["brick", "grass", "gravel", "page", "checkerboard"])
def test_textures_and_print_are_left_alone(name, restorer):
    picture = getattr(skimage.data, name)()
    assert psnr(restorer(picture), picture) > 36


def test_the_joints_of_tiles_are_not_taken_for_rain(restorer):
    y, x = np.mgrid[:384, :384]
    wall = np.where(((x + y // 40) % 31 < 3) | (y % 31 < 3), 150, 0)[..., None].clip((110, 90, 55))
    wall = damaged(wall.astype(np.uint8), "blur:sigma=1")
    assert psnr(restorer(damaged(wall, "camera:sigma=4")), wall) > 37


def test_stars_are_not_taken_for_snow(restorer):
    sky = skimage.data.hubble_deep_field()[:400, :400]
    assert restorer(sky)[sky > 200].mean() > sky[sky > 200].mean() - 5


def test_a_soft_background_is_not_taken_for_blur(restorer):
    cat = skimage.data.chelsea()
    portrait = damaged(cat, "defocus:radius=4")
    portrait[20:140, 160:290] = cat[20:140, 160:290]
    assert psnr(restorer(portrait), portrait) > 42


def test_damage_that_is_not_asked_for_stays(photo):
    rainy = damaged(photo, "rain:amount=0.3,opacity=0.8")
    assert psnr(unweather.restore(rainy, fix="noise,jpeg"), rainy) > 36


def test_a_clean_photo_is_left_alone(restorer):
    cat = skimage.data.chelsea()
    assert psnr(restorer(cat), cat) > 38


@pytest.mark.parametrize(
    "colour", [(0, 0, 0), (255, 255, 255), (60, 35, 20), (0, 0, 255), (0, 255, 0), (255, 0, 255)]
)
def test_flat_stays_flat(colour, restorer):
    flat = np.full((256, 256, 3), colour, np.uint8)
    assert np.abs(restorer(flat).astype(int) - flat).max() <= 3


def test_rain_is_removed_from_a_photo_stored_on_its_side(photo, restorer, tmp_path):
    rainy, exif = damaged(photo, "rain:amount=0.3,angle=5"), PIL.Image.Exif()
    exif[274] = 6
    PIL.Image.fromarray(np.rot90(rainy)).save(tmp_path / "a.png", exif=exif)
    restorer.restore_file(tmp_path / "a.png", tmp_path / "b.png")
    upright = media.read(tmp_path / "b.png").pages[0].upright()
    assert psnr(upright, photo) == pytest.approx(psnr(restorer(rainy), photo), abs=0.5)


def test_they_fit_in_ten_megabytes():
    assert WEIGHTS["priornet"].size <= 10_000_000
