import io

import numpy as np
import PIL.Image
import pytest
import scipy.ndimage
import torch
from helpers import psnr
from hypothesis import given, settings
from hypothesis import strategies as st

from unweather import UsageError, degradations, ops
from unweather.degradations import KINDS, Chain

GREY = np.full((256, 256, 3), 0.5, np.float32)


def correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from([kind for kind in KINDS if kind != "downscale"]), min_size=1, max_size=3
    ).map("+".join),
    st.tuples(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3])),
    st.integers(0, 2**32),
)
def test_any_chain_is_pure_and_keeps_shape_and_range(spec, shape, seed):
    image = np.random.default_rng(seed).random(shape, np.float32)
    image.setflags(write=False)
    steps = Chain(spec).sample(np.random.default_rng(seed))
    damaged = degradations.apply(image, steps)
    assert (damaged.shape, damaged.dtype) == (shape, np.float32)
    assert 0 <= damaged.min() <= damaged.max() <= 1
    np.testing.assert_array_equal(Chain(spec)(image, np.random.default_rng(seed)), damaged)


@pytest.mark.parametrize(
    "spec",
    [
        f"{name}:{key}={limit}"
        for name, kind in KINDS.items()
        for key, parameter in kind.parameters.items()
        for limit in parameter.limits
    ],
)
def test_every_parameter_works_at_its_limits(spec):
    assert np.isfinite(Chain(spec)(GREY[:20, :30], np.random.default_rng(0))).all()


def test_ranges_are_drawn_from_end_to_end():
    chain, random = Chain(" JPEG : quality = 10..13 "), np.random.default_rng(0)
    assert {chain.sample(random)[0].parameters["quality"] for _ in range(99)} == {10, 11, 12, 13}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("nosie", "did you mean 'noise'"),
        ("", "choose from"),
        ("noise:sigm=3", "did you mean 'sigma'"),
        ("noise:sigma", "needs a number"),
        ("noise:sigma=nan", "must lie"),
        ("noise:sigma=9..3", "lower number first"),
        ("noise:sigma=1,sigma=2", "twice"),
        ("jpeg:quality=0", "from 1 to 100"),
        ("jpeg:quality=9.5", "whole"),
    ],
)
def test_wrong_specs_are_explained(spec, message):
    with pytest.raises(UsageError, match=message):
        Chain(spec)


def test_gaussian_noise_is_white_and_as_strong_as_asked():
    noise = degradations.gaussian_noise(GREY, 25) - GREY
    assert noise.std() * 255 == pytest.approx(25, rel=0.01)
    assert abs(correlation(noise[1:], noise[:-1])) < 0.02


def test_camera_noise_is_correlated_and_depends_on_the_signal():
    noise = degradations.camera_noise(GREY, 8, quality=100) - GREY
    assert (noise @ [0.299, 0.587, 0.114]).std() * 255 == pytest.approx(8, rel=0.05)
    assert correlation(noise[1:], noise[:-1]) > 0.4
    assert 0.4 < correlation(noise[..., 0], noise[..., 1]) < 0.95
    dark, bright = (
        degradations.camera_noise(GREY * gain, 8, shot=0.5).std() for gain in (0.4, 1.6)
    )
    assert dark > 1.3 * bright


def test_jpeg_is_what_saving_a_file_does(photo):
    saved = io.BytesIO()
    PIL.Image.fromarray(photo).save(saved, "JPEG", quality=10)
    assert psnr(degradations.jpeg(photo / np.float32(255), 10), PIL.Image.open(saved)) > 100


@pytest.mark.parametrize(("angle", "across"), [(0, 0), (22.5, 1), (-45, 6)])
def test_rain_brightens_along_its_angle(angle, across):
    rainy = degradations.rain(GREY, amount=0.2, angle=angle)
    assert (rainy >= GREY).all()
    assert (
        ops.hog(torch.from_numpy(rainy).permute(2, 0, 1)[None]).mean((0, 2, 3)).argmax() == across
    )


def test_the_seed_depends_on_the_name():
    first, again, other = (degradations.generator_for(name).random() for name in ("a", "a", "b"))
    assert first == again != other


@pytest.mark.parametrize("shape", [(5, 3, 1), (1201, 700, 3), (70, 30_000, 1)])
def test_blur_in_bands_equals_scipys_of_the_whole(shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    wanted = scipy.ndimage.gaussian_filter(image, 0.6, radius=2, axes=(0, 1))
    np.testing.assert_allclose(degradations.gaussian_blur(image, 0.6), wanted, atol=1e-5)


@pytest.mark.parametrize("spec", ["blur:sigma=2", "defocus:radius=4", "motion:length=15,shake=0.8"])
def test_blur_keeps_flat_areas_light_and_position(spec):
    def blurred(image):
        return Chain(spec)(image, np.random.default_rng(0))

    np.testing.assert_allclose(blurred(GREY[:20, :20]), 0.5, atol=1e-5)
    dot = np.zeros((41, 41, 1), np.float32)
    dot[20, 20] = 1
    light = blurred(dot)[..., 0] ** (1 if spec.startswith("blur") else 2.2)
    assert light.max() < 0.2
    assert light.sum() == pytest.approx(1, abs=1e-3)
    assert scipy.ndimage.center_of_mass(light) == pytest.approx((20, 20), abs=0.01)


def test_straight_motion_smears_along_its_angle_alone():
    stripes = np.tile(np.float32([0, 1])[:, None, None], (16, 32, 1))
    np.testing.assert_allclose(degradations.motion_blur(stripes, 9, angle=0), stripes, atol=1e-3)
    assert np.ptp(degradations.motion_blur(stripes, 9, angle=90)[8:-8]) < 0.15


def test_haze_follows_the_scattering_model_with_a_depth_that_varies(photo):
    clear = np.tile(photo, (2, 2, 1)) / np.float32(255)
    transmission = 1 - degradations.haze(np.zeros_like(clear), 1.5, airlight=0.9) / 0.9
    wanted = clear * transmission + 0.9 * (1 - transmission)
    np.testing.assert_allclose(degradations.haze(clear, 1.5, airlight=0.9), wanted, atol=1e-5)
    assert transmission.max() > 2 * transmission.min()
    assert np.ptp(degradations.haze(GREY[:32, :32] * 0, 1.5)) < np.ptp(transmission) / 3


def test_mist_hides_the_sky_for_good_and_what_is_nearer_can_be_cleared():
    street = np.random.default_rng(0).uniform(0, 0.4, (96, 200, 3)).astype(np.float32)
    street[:30] = (0.3, 0.5, 0.9)
    misty, cleared = (degradations.mist(street, 1, cleared=each) for each in (False, True))
    assert np.ptp(misty[:20], axis=2).max() < 1e-4
    np.testing.assert_allclose(cleared[:20], misty[:20], atol=1e-4)
    np.testing.assert_allclose(cleared[40:], degradations.mist(street, 0)[40:], atol=1e-4)
    assert misty[40:].mean() > cleared[40:].mean() + 0.1


def test_thick_mist_is_only_thinned():
    ground = np.random.default_rng(0).uniform(0, 0.4, (32, 32, 3)).astype(np.float32)
    misty, cleared = (degradations.mist(ground, 3, 1, overcast=0, cleared=c) for c in (False, True))
    np.testing.assert_allclose(cleared - 0.75, 3 * (misty - 0.75), atol=1e-5)


@pytest.mark.parametrize("damage", [degradations.snow, degradations.raindrops])
def test_flakes_and_drops_cover_about_as_much_as_asked(damage):
    covered = np.abs(damage(GREY * 0.4, 0.1) - 0.2).max(2) > 0.03
    assert 0.04 < covered.mean() < 0.3


def test_low_light_takes_stops_of_light_and_adds_noise():
    dark = degradations.low_light(GREY, stops=3)
    assert (dark**2.2).mean() == pytest.approx(0.5**2.2 / 8, rel=0.01)
    assert dark.std() > 0.005


def test_downscaling_crops_and_then_is_bicubic(photo):
    small = Chain("downscale:factor=3")(photo / np.float32(255), np.random.default_rng(0))
    wanted = PIL.Image.fromarray(photo[:255, :255]).resize((85, 85), PIL.Image.Resampling.BICUBIC)
    assert psnr(small, wanted) > 50
    assert Chain("downscale+blur+downscale:factor=3").scale == 6


@st.composite
def links(draw):
    """A kind, and for some of its parameters a range within their limits, in up to six decimals."""
    name, spans = draw(st.sampled_from([kind for kind in KINDS if kind != "downscale"])), {}
    for key, parameter in KINDS[name].parameters.items():
        numbers = (st.integers if parameter.whole else st.floats)(*parameter.limits)
        if draw(st.booleans()):
            spans[key] = sorted(draw(numbers) for _ in "ab")
    return name, spans


@settings(max_examples=100)
@given(st.lists(links(), min_size=1, max_size=3), st.sampled_from(["", " "]), st.integers(0, 2**32))
def test_any_valid_spec_draws_within_its_ranges_and_can_be_applied(chain, gap, seed):
    spec = f"{gap}+{gap}".join(
        f"{name}:" + f",{gap}".join(f"{key}={low}..{high}" for key, (low, high) in spans.items())
        for name, spans in chain
    )
    steps = Chain(spec).sample(np.random.default_rng(seed))
    for step, (name, spans) in zip(steps, chain, strict=True):
        assert step.kind == name
        for key, parameter in KINDS[name].parameters.items():
            low, high = spans.get(key, parameter.usual)
            assert low - 1e-9 <= step.parameters[key] <= high + 1e-9
    damaged = degradations.apply(GREY[:9, :12], steps)
    assert 0 <= damaged.min() <= damaged.max() <= 1


@settings(max_examples=300)
@given(
    st.sampled_from(
        ["", "noise:", "noise:sigma=", "jpeg:quality=", "downscale:factor=", "rain:chance="]
    ),
    st.lists(
        st.sampled_from([*"+:,=-. 0159e\n雨", "..", "inf", "nan", "blur", "none"]), max_size=6
    ),
)
def test_any_text_is_a_spec_or_is_refused_in_one_line(start, rest):
    try:
        outcome = str(Chain(start + "".join(rest)).sample(np.random.default_rng(0)))
    except UsageError as error:
        outcome = str(error)
    assert outcome.startswith(("[", "damage "))
    assert "\n" not in outcome


def test_a_number_may_have_a_signed_exponent():
    noise, _ = Chain("noise:sigma=1e+1+jpeg").sample(np.random.default_rng(0))
    assert noise.parameters["sigma"] == 10
