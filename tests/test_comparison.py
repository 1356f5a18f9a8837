import json

import PIL.Image
import pytest
import scipy.stats
from helpers import save, scene
from hypothesis import given
from hypothesis import strategies as st

from unweather import UsageError
from unweather.comparison import compare
from unweather.comparison.statistics import paired_difference, t_quantile

RECIPE = """
photos = "photos"
output = "runs"
steps = 6
save_every = 3
model = { widths = [8], encoder_blocks = [1], decoder_blocks = [0], windows = [0] }
optimizer = { muon_rate = 0.02, warmup = 0 }
stages = [{ size = 16, batch = 4 }]
tasks.noise.damage = "noise:sigma=40"
validation.check = { data = "check", degrade = "noise:sigma=40" }

[variants.plain]
[variants.'../same $x^$']
[variants.wide]
model.widths = [24]
"""


@pytest.fixture
def recipe(tmp_path):
    save(tmp_path / "photos" / "a.png", scene(0))
    save(tmp_path / "check" / "b.png", scene(1))
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return tmp_path / "recipe.toml"


@given(st.integers(1, 200))
def test_students_quantile_agrees_with_scipy(freedom):
    assert t_quantile(freedom) == pytest.approx(scipy.stats.t.ppf(0.975, freedom), rel=1e-6)


def test_the_interval_is_the_paired_one():
    values, baseline = [30.4, 28.3, 31.1], [30.1, 28.2, 30.7]
    mean, margin = paired_difference(values, baseline)
    wanted = scipy.stats.ttest_rel(values, baseline).confidence_interval()
    assert (mean - margin, mean + margin) == pytest.approx(tuple(wanted))


def test_variants_share_their_batches_and_get_a_table_and_a_plot(recipe, command, tmp_path):
    status, out, _ = command("compare", recipe, "--seeds", 2, "--json")
    plain, same, wide = json.loads(out)["variants"].values()
    assert status == 0
    assert len(set(plain["scores"]["check"])) == 2
    assert same["differences"]["check"] == {"mean": 0, "margin": 0}
    assert wide["differences"]["check"]["mean"] > 0
    assert wide["parameters"] > plain["parameters"]
    assert wide["kmac_per_pixel"] > plain["kmac_per_pixel"]
    assert PIL.Image.open(tmp_path / "runs" / "comparison.png").width > 500
    assert {path.name for path in tmp_path.iterdir()} == {"photos", "check", "recipe.toml", "runs"}
    table = command("compare", recipe, "--seeds", 2, "--format", "markdown")[1]
    assert f"| {wide['differences']['check']['mean']:+.3f} |" in table


def test_only_what_is_unfinished_is_trained(recipe, tmp_path):
    def stop_in_the_second_run(share, _):
        if share > (1 + 3.5 / 6) / 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compare(recipe, 2, progress=stop_in_the_second_run)
    steps = []
    resumed = compare(recipe, 2, progress=lambda *step: steps.append(step))
    assert len(steps) == 3 + 4 * 6
    assert (
        resumed.variants["wide"].scores
        == compare(recipe, 2, output=tmp_path / "b").variants["wide"].scores
    )
    with pytest.raises(UsageError, match=r"before the edit optimizer\.warmup = 1"):
        compare(recipe, 2, optimizer={"warmup": 1})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model.hedas = 2", "did you mean 'heads'"),
        ("validation.check.protocol = 'y'", "other pictures"),
    ],
)
def test_a_wrong_last_variant_is_found_before_any_training(line, message, recipe, tmp_path):
    recipe.write_text(RECIPE + line)
    with pytest.raises(UsageError, match=message):
        compare(recipe)
    assert not (tmp_path / "runs").exists()


def test_runs_on_other_pictures_and_overrides_that_undo_a_variant_are_refused(recipe, tmp_path):
    with pytest.raises(UsageError, match="variant wide sets a key"):
        compare(recipe, model={"widths": [4]})
    compare(recipe, 2, steps=1)
    save(tmp_path / "check" / "c.png", scene(2))
    with pytest.raises(UsageError, match="before the edit pictures"):
        compare(recipe, 2, steps=1)


def test_detectors_are_compared_by_their_verdicts(recipe):
    save(recipe.parent / "photos" / "c.png", scene(2))
    text = RECIPE[: RECIPE.index("validation")].replace("widths", "global_width = 8, widths")
    variants = "[variants.plain]\n[variants.brief]\nsteps = 1\n"
    recipe.write_text(f'branch = "detector"\nhold_out = 1\n{text}{variants}')
    found = compare(recipe, 2)
    end = json.loads((recipe.parent / "runs/plain/seed-0/log.jsonl").read_text().splitlines()[-1])
    assert found.measure == "top-1 %"
    assert found.variants["plain"].scores["noise"][0] == end["validation"]["noise"]["top1"]
