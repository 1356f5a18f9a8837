import json

import numpy as np
import own_networks
import PIL.Image
import pytest
from helpers import noisy, save, save_pairs, scene
from runs import PAIRS, TINY, history

import unweather
from unweather import UnweatherError, UsageError
from unweather.training import load_recipe, train
from unweather.training.trainer import build_problem


@pytest.mark.parametrize("model", [TINY, "{ name = 'code-small', width = 8, image_channels = 1 }"])
def test_grey_pairs_train(model, paired, tmp_path):
    for path in tmp_path.glob("*/*/*.png"):
        PIL.Image.open(path).convert("L").save(path)
    paired.write_text(PAIRS.replace(TINY, model))
    (entry,) = history(train(load_recipe(paired)).parent)
    assert (entry["step"], entry["validation"]["check"]["count"]) == (5, 3)


def test_validation_eval_and_saved_files_agree(paired, tmp_path, command):
    save_pairs(tmp_path / "check", range(100, 157), sigma=5)
    save_pairs(tmp_path / "check", range(900, 910), sigma=60)
    path = train(load_recipe(paired))
    validated = history(path.parent)[-1]["validation"]["check"]
    evaluated = json.loads(command("eval", tmp_path / "check", "--model", path, "--json")[1])
    command("restore", tmp_path / "check" / "input", "--model", path, "-o", tmp_path / "saved")
    saved = unweather.evaluate(tmp_path / "saved", None, targets=tmp_path / "check" / "target")
    assert "70 images" in str(saved)
    assert validated["count"] == evaluated["count"] == saved.count == 70
    assert validated["psnr"] == evaluated["psnr"] == saved.psnr != evaluated["input_psnr"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda root: (root / "check/target/2.png").rename(root / "check/target/3.png"),
            "validation.check: .*no target for 2.png; no input for 3.png",
        ),
        (
            lambda root: save(root / "train/target/21.png", scene(21, 40, 47)),
            r"tasks.pairs: .*21.png \(48x40, its target 47x40\)",
        ),
        (
            lambda root: save(root / "check/target/2.png", scene(23)),
            "validation.check is also trained on: .*2.png is .*23.png",
        ),
        (lambda root: (root / "train/input/22.png").write_bytes(b""), "22.png: the file is empty"),
    ],
)
def test_bad_data_is_named_before_anything_is_written(spoil, message, paired, tmp_path):
    spoil(tmp_path)
    with pytest.raises(UnweatherError, match=message):
        train(load_recipe(paired))
    assert not (tmp_path / "run").exists()


def test_a_held_out_scene_is_not_trained_on_whatever_the_seed(paired, tmp_path):
    for path in (tmp_path / "train" / "input").iterdir():
        save(path.with_stem(f"{path.stem}_b"), noisy(np.array(PIL.Image.open(path))))
        path.rename(path.with_stem(f"{path.stem}_a"))
    first, second = (
        build_problem(load_recipe(paired, hold_out=3, seed=seed)).source.tasks[0].pairs
        for seed in (0, 1)
    )
    assert first == second
    assert (len(first), len({pair.clean for pair in first})) == (10, 5)


def test_a_patch_size_that_a_network_cannot_take_is_refused_at_the_start(recipe):
    with pytest.raises(UsageError, match="cannot take RGB patches of 50x50"):
        train(load_recipe(recipe), own_networks.strided())


def test_a_network_trained_on_unclipped_noise_is_shown_it(recipe):
    path = train(load_recipe(recipe, steps=1, hold_out=0, tasks={"noise": {"clip": False}}))
    assert not unweather.load_model(path).contract.clipped
