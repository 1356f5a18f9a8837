import json
import re

import numpy as np
import PIL.Image
import pytest
import skimage.data
import torch

import unweather
from unweather import UnweatherError, UsageError, losses
from unweather.data import PairSource, Task
from unweather.degradations import Chain
from unweather.training import load_recipe, train
from unweather.training.material import prepare
from unweather.training.optimizers import orthogonalise
from unweather.training.recipe import NAMED

RECIPE = """
photos = "photos"
output = "run"
steps = 20
hold_out = 1
save_every = 10
model = { widths = [16, 16], encoder_blocks = [1, 0], decoder_blocks = [0, 1], windows = [0, 4] }
optimizer = { muon_rate = 0.02, warmup = 2 }
stages = [{ size = 32, batch = 4 }, { start = 0.75, size = 50, batch = 2 }]
tasks.noise.damage = "noise:sigma=40"
tasks.mixed = { damage = "rain+camera", weight = 0.2, zoom = [0.8, 2], overlays = "photos" }
"""


class Stop(Exception):
    pass


def stop_at(last):
    def progress(step):
        if step == last:
            raise Stop

    return progress


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "photos").mkdir()
    for name in ("astronaut", "coffee", "camera", "chelsea"):
        pixels = getattr(skimage.data, name)()[100:200, 100:220]
        PIL.Image.fromarray(pixels).save(tmp_path / "photos" / f"{name}.png")
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return tmp_path / "recipe.toml"


def test_the_command_learns_and_its_weights_restore(recipe, command):
    status, out, _ = command("train", recipe, "--steps", 100)
    assert (status, out.strip()) == (0, str(recipe.parent / "run" / "model.safetensors"))
    history = list(map(json.loads, (recipe.parent / "run" / "log.jsonl").read_text().splitlines()))
    assert [entry["step"] for entry in history] == list(range(10, 101, 10))
    assert history[-1]["psnr"]["noise"] > history[0]["psnr"]["noise"] + 2
    assert (
        command("restore", recipe.parent / "photos" / "camera.png", "--model", out.strip())[0] == 0
    )


def test_a_resumed_run_equals_an_unbroken_one(recipe, tmp_path):
    unbroken = train(load_recipe(recipe, output=tmp_path / "unbroken"))
    with pytest.raises(Stop):
        train(load_recipe(recipe), progress=stop_at(13))
    steps = []
    resumed = train(load_recipe(recipe), progress=steps.append)
    assert steps == list(range(11, 21))
    got, wanted = (unweather.load_model(path).state_dict() for path in (resumed, unbroken))
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def test_an_edited_recipe_is_applied_aloud_or_refused(recipe, command):
    with pytest.raises(Stop):
        train(load_recipe(recipe), progress=stop_at(10))
    before = unweather.load_model(recipe.parent / "run" / "checkpoint.safetensors")
    recipe.write_text(RECIPE.replace("0.02", "1e-12"))
    status, out, lines = command("train", recipe)
    assert status == 0
    assert any("optimizer.muon_rate = 1e-12 (was 0.02)" in line for line in lines)
    torch.testing.assert_close(unweather.load_model(out.strip()).stem.weight, before.stem.weight)
    recipe.write_text(RECIPE.replace("[16, 16]", "[16, 32]"))
    status, _, (line,) = command("train", recipe)
    assert (status, "another network" in line) == (2, True)


def test_a_nan_is_reported_and_spoils_nothing(recipe, monkeypatch, caplog):
    calls, real = iter(range(1, 99)), losses.log_mse

    def failing(*pair):
        call = next(calls)
        return real(*pair) * (torch.nan if call == 5 or call > 10 else 1)

    monkeypatch.setattr(losses, "log_mse", failing)
    with pytest.raises(UnweatherError, match="diverged"):
        train(load_recipe(recipe))
    assert "step 5 is skipped" in caplog.text
    saved = unweather.load_model(recipe.parent / "run" / "checkpoint.safetensors")
    assert all(parameter.isfinite().all() for parameter in saved.parameters())


def test_mixed_precision_trains(recipe):
    network = unweather.load_model(train(load_recipe(recipe, steps=3), precision="bfloat16"))
    assert network.levels[1].attention.prior.query_table.abs().max() > 0


def test_held_out_photos_are_not_trained_on_whatever_the_seed(recipe):
    first, second = (prepare(load_recipe(recipe, seed=seed))[0].photos for seed in (0, 1))
    assert len(first) == 3
    np.testing.assert_array_equal(first, second)


def test_pairs_are_aligned_and_mixed_by_weight(photo):
    tasks = [Task(Chain("none"), weight=3, zoom=(0.5, 2)), Task(Chain("noise"), weight=1)]
    damaged, clean = PairSource([photo, photo[:5, :9]], tasks, seed=0).batch(7, 16, 24)
    assert damaged.shape == (16, 3, 24, 24)
    assert (damaged == clean).flatten(1).all(1).sum() == 12


@pytest.mark.parametrize("shape", [(16, 144), (96, 8)])
def test_orthogonalising_equals_pytorchs_muon(shape):
    weight = torch.nn.Parameter(torch.zeros(shape))
    weight.grad = torch.randn(shape)
    ours = orthogonalise(weight.grad) * max(1, shape[0] / shape[1]) ** 0.5
    torch.optim.Muon([weight], lr=1, weight_decay=0).step()
    assert (ours + weight).norm() < 0.05 * weight.norm()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("muon_rate", "muon_rat", "optimizer: unknown key 'muon_rat'; did you mean 'muon_rate'"),
        ("steps = 20", "steps = 0", "steps: .* greater than 0"),
        ("steps = 20", "steps = true", "steps: "),
        ("steps = 20", "steps = ", "not TOML.*line 4"),
        ("sigma=40", "sigma=x", "tasks.noise.damage: .*needs a number"),
        ("{ size = 32", "{ start = 0.1, size = 32", "must start at 0"),
        ("hold_out = 1", "hold_out = 4", "none to train on"),
        ('photos = "photos"', 'photos = "fotos"', "fotos: no such folder"),
        ("widths", "width", "did you mean 'widths'"),
    ],
)
def test_a_wrong_recipe_is_explained_before_anything_is_written(old, new, message, recipe):
    recipe.write_text(RECIPE.replace(old, new))
    with pytest.raises(UsageError, match=message):
        train(load_recipe(recipe))
    assert not (recipe.parent / "run").exists()


def test_a_recipe_saved_by_notepad_is_the_same(recipe):
    wanted = load_recipe(recipe)
    recipe.write_text(RECIPE, encoding="utf-8-sig", newline="\r\n")
    assert load_recipe(recipe) == wanted


@pytest.mark.parametrize("name", NAMED)
def test_named_recipes_run(name, recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "rain-layers").symlink_to(tmp_path / "photos")
    weights = train(load_recipe(name, photos="photos", steps=1, hold_out=0))
    assert weights == tmp_path / "runs" / name / "model.safetensors"
    assert weights.exists()


@pytest.mark.parametrize(
    "model",
    [
        "'histoformer-small'",
        "'hogformer-small'",
        "'code-small'",
        "'code-small', image_channels = 1",
    ],
)
def test_the_small_presets_learn(model, recipe):
    recipe.write_text(re.sub(r"model = .*", f"model = {{ name = {model} }}", RECIPE))
    settings = load_recipe(recipe, hold_out=0, stages=[{"size": 16, "batch": 4}])
    train(settings, precision="float32")
    first, last = map(json.loads, (settings.output / "log.jsonl").read_text().splitlines())
    assert last["loss"] < first["loss"] - 0.1
