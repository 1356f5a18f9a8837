"""Choosing what is repaired, and the survey that all tiles share."""

import numpy as np
import PIL.Image
import pytest
import torch
from helpers import noisy, psnr, randomised, save, scene
from hypothesis import given
from hypothesis import strategies as st

import unweather
from unweather import Restorer, UsageError
from unweather.fixes import FIXES, parse_fixes
from unweather.models.priornet.survey import _points, _thumbnail, picker
from unweather.models.priornet.transforms import Dehazing, place_of

SMALL = {"widths": (8, 8, 8), "encoder_blocks": (0, 0, 0), "global_width": 8}


def network_that(finds):
    """Untrained, and sure of everything or of nothing."""
    thresholds = (-100.0 if finds else 100.0,) * 5
    return randomised(unweather.create_model("priornet", **SMALL, thresholds=thresholds), 0.02)


@given(st.sets(st.sampled_from(FIXES), min_size=1), st.sampled_from([",", ", ", " "]))
def test_fixes_are_read_as_people_type_them(names, comma):
    wanted = tuple(name for name in FIXES if name in names)
    assert parse_fixes(comma.join(names).upper() + comma) == parse_fixes(names) == wanted


@pytest.mark.parametrize(("fix", "message"), [("rian", "did you mean 'rain'"), ("", "nothing")])
def test_wrong_fixes_are_explained(fix, message, photo, tmp_path, command):
    status, _, (line,) = command("restore", save(tmp_path / "a.png", photo), "--fix", fix)
    assert status == 2
    assert message in line


@pytest.mark.parametrize("fix", [None, "all", "haze", ["dark", "noise"]])
def test_tiles_the_whole_and_the_plain_module_agree(fix, photo):
    network, image = (
        network_that(finds=True),
        np.tile(photo, (2, 3, 1))[:500, :750] / np.float32(255),
    )
    steps, options = [], {"fix": fix, "precision": "float32"}
    whole = Restorer(network, **options)(image)
    assert psnr(Restorer(network, memory="20MB", **options)(image, steps.append), whole) > 100
    assert len(steps) > 3
    with torch.no_grad():
        plain = network(torch.from_numpy(image).permute(2, 0, 1)[None], fix).clamp(0, 1)
    assert psnr(plain[0].permute(1, 2, 0).numpy(), whole) > 100
    assert psnr(whole, image) < 40


def test_what_is_not_found_changes_no_bit(photo):
    network = network_that(finds=False)
    assert np.array_equal(unweather.restore(photo, network, fix="blur,rain,snow,haze,dark"), photo)
    results = [unweather.restore(photo, network, fix=fix) for fix in ("noise,jpeg", "all", "noise")]
    assert np.array_equal(results[0], results[1])
    assert not np.array_equal(results[0], results[2])


@pytest.mark.parametrize("by_colour", [-9.0, 0.0, 5.0, 9.0])
def test_the_judge_has_half_the_say_on_haze_unless_the_colours_are_plainly_clear(by_colour):
    surveyor, x = network_that(finds=True).surveyor, torch.rand(2, 3, 128, 128)
    odds = torch.tensor([by_colour, 1.0])
    assert surveyor._haze_odds(x, odds) is odds
    surveyor.judge = lambda x: torch.full((len(x), 1), 20.0 - by_colour)
    together, alone = (surveyor._haze_odds(x[:count], odds[:count])[0] for count in (2, 1))
    assert together == alone == pytest.approx(by_colour if by_colour < -3 else 10)


def test_loading_weights_adds_or_drops_the_judge_but_not_if_they_do_not_fit(tmp_path):
    network = unweather.create_model("priornet", **SMALL)
    for name, changes in {"with": {}, "without": {}, "odd": {"widths": (8, 8, 16)}}.items():
        other = unweather.create_model("priornet", **SMALL | changes, haze_judge=name != "without")
        unweather.save_model(other, tmp_path / name)
    with pytest.raises(unweather.FileError):
        unweather.load_weights(network, tmp_path / "odd")
    assert (network.judge, network.config.haze_judge) == (None, False)
    for name in ("with", "without"):
        unweather.load_weights(network, tmp_path / name)
        stored = unweather.load_model(tmp_path / name)
        assert network.config == stored.config
        torch.testing.assert_close(network.state_dict(), stored.state_dict())


def test_darkness_is_left_unless_it_is_asked_for(photo):
    network, night = network_that(finds=True), photo // 12
    assert unweather.restore(night, network).mean() < 20
    assert unweather.restore(night, network, fix="dark").mean() > 60


def dehazed_flat(level, airlight, veil):
    flat = torch.full((1, 3, 128, 128), level)
    dehazing = Dehazing(torch.full((1, 2, 4, 4), veil), torch.full((1, 3, 1, 1), airlight))
    return dehazing.exposed_for(flat)(flat, place_of(flat, 0, 0, 128, 128), torch.ones(1))


@pytest.mark.parametrize(
    ("level", "airlight", "wanted"), [(0.8, 0.9, 0.55), (0.7, 0.9, 0.36), (0.55, 0.65, 0.55)]
)
def test_dehazing_keeps_a_least_brightness_and_all_of_a_dull_days(level, airlight, wanted):
    assert dehazed_flat(level, airlight, veil=9.0).mean() == pytest.approx(wanted, abs=1e-4)


@given(st.sampled_from([0.0, 0.02, 0.5, 1.0]), st.floats(0, 1.25), st.floats(-20, 20))
def test_dehazing_is_finite_on_any_flat_picture(level, airlight, veil):
    assert dehazed_flat(level, airlight, veil).isfinite().all()


def test_fog_alone_keeps_its_colour_and_a_scene_its_guessed_airlight():
    fog = torch.tensor([0.62, 0.6, 0.66]).view(1, 3, 1, 1).repeat(1, 1, 128, 128)
    fog[..., 100:110, 60:64] -= 0.1
    guess = Dehazing(torch.full((1, 2, 4, 4), 9.0), torch.full((1, 3, 1, 1), 0.9))
    clear = guess.lit_as(fog)(fog, place_of(fog, 0, 0, 128, 128), torch.ones(1))
    torch.testing.assert_close(clear[..., :90, :], fog[..., :90, :], rtol=0, atol=1e-3)
    assert (clear[..., 0, 0] - clear[..., 105, 62]).min() > 0.3
    assert torch.equal(guess.lit_as(fog + torch.rand_like(fog) / 8).airlight, guess.airlight)


def test_thick_fog_that_dims_away_from_the_sun_is_cleared_mildly_and_stays_light():
    fog = torch.linspace(0.9, 0.45, 128).repeat(1, 3, 128, 1)
    fog[..., 100:110, 60:64] -= 0.05
    guess = Dehazing(torch.full((1, 2, 4, 4), 9.0), torch.full((1, 3, 1, 1), 0.9))
    whole = fog, place_of(fog, 0, 0, 128, 128), torch.ones(1)
    clear = guess.fitted_to(fog)(*whole)
    assert guess.lit_as(fog)(*whole)[..., -1].max() < 0 < 0.15 < clear[..., -1].min()
    assert clear[0, 0, 90, 62] - clear[0, 0, 105, 62] == pytest.approx(0.11, abs=0.01)
    scene = guess.shaded_as(fog + torch.rand_like(fog) / 8)
    assert (scene.shade.min(), scene.most) == (1, 2.5)


def dehazed_view(sky, ground):
    view = torch.tensor(sky).view(1, 3, 1, 1).repeat(1, 1, 128, 128)
    view[..., 64:, :] = ground + torch.rand(64, 128) / 4
    guess = Dehazing(torch.full((1, 2, 4, 4), -0.5), torch.full((1, 3, 1, 1), 0.9))
    dehazing = guess.fitted_to(view)
    return dehazing(view, place_of(view, 0, 0, 128, 128), torch.ones(1))[0]


def test_smog_gets_no_yellower_but_a_blue_sky_gets_bluer():
    skies = [0.85, 0.82, 0.73], [0.73, 0.82, 0.85]
    smog, blue = (dehazed_view(sky, 0.45)[:, 0, 0] for sky in skies)
    assert smog[0] - smog[2] == pytest.approx(0.12, abs=0.005)
    assert blue[2] - blue[0] > 0.17


def test_a_bright_sky_does_not_excuse_a_black_ground():
    # It would be 0.14. The curve is made for the mean, and so falls a little short of 0.2.
    assert 0.17 < dehazed_view([0.9, 0.9, 0.9], 0.27)[:, 64:].mean() < 0.2


def test_a_survey_sees_no_more_of_a_large_picture_than_of_a_small_one():
    surveyor, counts = network_that(finds=True).surveyor, []
    for side in (600, 6000):
        pick, seen = picker(torch.rand(1, 3, 1, 1).expand(-1, -1, side, side)), []

        def counting(rows, columns, pick=pick, seen=seen):
            seen.append(len(rows) * len(columns))
            return pick(rows, columns)

        surveyor(counting, side, side, FIXES)
        counts.append(sum(seen))
    assert counts[0] == counts[1]


def test_overshoot_is_not_taken_into_the_colour_transform(photo):
    restorer = Restorer(network_that(finds=True), fix="haze", precision="float32")
    plain = photo / np.float32(255)
    spiked = plain.copy()
    spiked[0, 0] = (1.9, -0.8, 0.5)
    assert psnr(restorer(spiked)[1:].clip(0, 1), restorer(plain)[1:]) > 55


def test_ink_is_repaired_but_not_recoloured(photo):
    network, ink = network_that(finds=True), PIL.Image.fromarray(noisy(photo)).convert("CMYK")
    local = unweather.restore(ink, network, fix="noise,jpeg,blur,rain,snow")
    assert unweather.restore(ink, network).tobytes() == local.tobytes()
    with pytest.raises(UsageError, match="convert it from CMYK"):
        unweather.restore(ink, network, fix="dark")


def test_an_icon_is_dehazed_only_when_asked():
    network, icon = network_that(finds=True), scene(0)[:32, :32]
    local = unweather.restore(icon, network, fix="noise,jpeg,blur,rain,snow")
    np.testing.assert_array_equal(unweather.restore(icon, network), local)
    assert (unweather.restore(icon, network, fix="noise,jpeg,blur,rain,snow,haze") != local).any()


@given(st.integers(1, 128), st.integers(1, 128))
def test_a_small_pictures_thumbnail_is_made_of_the_same_means(height, width):
    pick = picker(torch.rand(1, 3, height, width))
    wanted = torch.nn.functional.avg_pool2d(pick(_points(height), _points(width)), 4)
    torch.testing.assert_close(_thumbnail(pick, height, width), wanted)
