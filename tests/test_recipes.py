import pytest
from helpers import save, save_pairs, scene
from hypothesis import given
from hypothesis import strategies as st
from runs import backbone_like_timms

from unweather import UsageError
from unweather.training import Recipe, load_recipe, train
from unweather.training.recipe_files import NAMED, parse_setting

RECIPE = """
photos = "photos"
output = "run"
steps = 20
model.widths = [8, 8, 8]
optimizer.muon_rate = 0.02
stages = [{ size = 32 }]
tasks.noise.damage = "noise:sigma=40"
"""


@pytest.fixture
def recipe(tmp_path):
    save(tmp_path / "photos" / "a.png", scene(0))
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return tmp_path / "recipe.toml"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("muon_rate", "muon_rat", "optimizer: unknown key 'muon_rat'; did you mean 'muon_rate'"),
        ("steps = 20", "steps = 0", "steps: .* greater than 0"),
        ("steps = 20", "steps = true", "steps: "),
        ("steps = 20", "steps = ", "not TOML.*line 4"),
        ("steps = 20", "steps = 9\nlosses.charbonier = 1", "did you mean 'charbonnier'"),
        ("steps = 20", "steps = 9\nscale = 2", "tasks.noise shrinks by 1, and must by 2"),
        ("steps = 20", "steps = 9\nhold_out = 1", "none to train on"),
        ("steps = 20", "steps = 9\npairs = 'p'", "either photos or pairs"),
        ("steps = 20", "steps = 9\nvariants = 3", "each variant is a table"),
        ("sigma=40", "sigma=x", "tasks.noise.damage: .*needs a number"),
        ("{ size = 32", "{ start = 0.1, size = 32", "must start at 0"),
        ("32 }", "32 }, { start = 0.5 }, { start = 5 }", "each after the last"),
        ("steps = 20", "steps = 9\ntasks.noise.photos = 'photos'", "none would use"),
        ('photos = "photos"', 'photos = "fotos"', "fotos: no such folder"),
        ("widths", "width", "did you mean 'widths'"),
        ("widths = [8, 8, 8]", "factory = 'nowhere:net'", "cannot be called"),
        ("widths = [8, 8, 8]", "name = 'fcanet34'", r"needs a \[classes\]"),
    ],
)
def test_a_wrong_recipe_is_explained_before_anything_is_written(old, new, message, recipe):
    recipe.write_text(RECIPE.replace(old, new))
    with pytest.raises(UsageError, match=message):
        train(load_recipe(recipe))
    assert not (recipe.parent / "run").exists()


def test_a_recipe_saved_on_windows_is_the_same(recipe):
    wanted = load_recipe(recipe)
    recipe.write_text(RECIPE.replace('"photos"', r"'.\photos'"), "utf-8-sig", newline="\r\n")
    assert load_recipe(recipe) == wanted


def test_a_setting_is_toml_or_else_text():
    assert parse_setting("model.widths = [8, 16]") == {"model": {"widths": [8, 16]}}
    assert parse_setting("tasks.a.damage=noise:sigma=5")["tasks"]["a"] == {
        "damage": "noise:sigma=5"
    }


@given(
    st.integers(1, 400),
    st.integers(0, 50),
    st.floats(0, 500),
    st.sampled_from(["linear", "cosine"]),
)
def test_the_rate_is_positive_and_never_rises_after_the_warmup(steps, warmup, decay, schedule):
    optimizer = {"warmup": warmup, "decay": decay, "schedule": schedule}
    recipe = load_recipe("quick", steps=steps, optimizer=optimizer)
    rates = [recipe.rate_at(step) for step in range(steps)]
    assert all(0 < rate <= 1 for rate in rates)
    assert rates[warmup:] == sorted(rates[warmup:], reverse=True)
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe


@pytest.mark.parametrize("name", ["histoformer", "hogformer"])
def test_the_published_schedule(name):
    recipe = load_recipe(name)
    rates = [
        recipe.rate_at(step) * recipe.optimizer.adamw_rate for step in (0, 92_000, 196_000, 299_999)
    ]
    assert rates == pytest.approx([3e-4, 3e-4, 1.505e-4, 1e-6], rel=1e-3)
    assert [recipe.stage_at(step).size for step in (91_999, 92_000, 299_999)] == [128, 160, 360]


@pytest.mark.parametrize("name", sorted(NAMED.keys() - {"classify"}))
def test_named_recipes_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("pairs", "low-light", "real-noise", "reside"):
        save_pairs(tmp_path / "data" / folder, [0])
    for folder in ("photos", "scenes", "rain-layers", "outdoors", "pale", "real-fog"):
        save(tmp_path / "data" / folder / "a.png", scene(0))
    for seed, folder in enumerate(("Urban100", "CBSD68"), 1):
        save(tmp_path / "data" / folder / "a.png", scene(seed))
    small = (
        {"model": {"name": f"{name}-small"}} if name in ("histoformer", "hogformer", "code") else {}
    )
    if load_recipe(name).backbone:
        backbone_like_timms("backbone.safetensors")
        small = {"backbone": "backbone.safetensors"}
    stages = [{"size": 128 if load_recipe(name).branch in ("colour", "judge") else 16, "batch": 11}]
    weights = train(load_recipe(name, steps=1, hold_out=0, workers=0, stages=stages, **small))
    assert weights == tmp_path / "runs" / name / "model.safetensors"
    assert weights.exists()


def test_a_variant_replaces_losses_and_the_command_line_has_the_last_word(recipe):
    changes = "steps = 50\nlosses.l2 = 1\ntasks = { noise = false, rain.damage = 'rain' }"
    recipe.write_text(f"{RECIPE}losses = {{ l1 = 1, hog = 1 }}\n[variants.b]\n{changes}")
    merged = load_recipe(recipe, "b", steps=7, pairs="set")
    assert (merged.losses, list(merged.tasks), merged.steps) == ({"l2": 1}, ["rain"], 7)
    assert (merged.photos, merged.pairs.name, merged.output.name) == (None, "set", "b")


def test_a_recipe_can_start_from_a_named_one_but_not_take_its_output(recipe):
    text = 'base = "small"\nphotos = "photos"\noptimizer.warmup = 7\n'
    recipe.write_text(text + 'output = "mine"\n[variants.a]')
    ours, base = load_recipe(recipe, "a"), load_recipe("small", photos=recipe.parent / "photos")
    assert (ours.optimizer.warmup, ours.tasks, ours.photos) == (7, base.tasks, base.photos)
    assert ours.optimizer.muon_rate == base.optimizer.muon_rate
    assert ours.output == recipe.parent / "mine" / "a"
    for wrong, message in ((text, "output"), ('base = "smal"', "did you mean 'small'")):
        recipe.write_text(wrong)
        with pytest.raises(UsageError, match=message):
            load_recipe(recipe)
