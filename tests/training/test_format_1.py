"""Files that version 0.1.0 wrote, when priornet had no global branch."""

import shutil

import pytest
import safetensors.torch
import torch
from helpers import FILES, save, scene
from runs import history

import unweather
from unweather.training import load_recipe, train

OLD = FILES / "format-1"


@pytest.fixture
def old_recipe(tmp_path):
    save(tmp_path / "photos" / "a.png", scene(0))
    return shutil.copy(OLD / "recipe.toml", tmp_path)


def test_its_weights_give_what_they_gave():
    example = safetensors.torch.load_file(OLD / "example.safetensors")
    network = unweather.load_model(OLD / "model.safetensors")
    torch.testing.assert_close(network(example["input"]), example["output"], rtol=0, atol=1e-4)
    with pytest.raises(unweather.UsageError, match="leave fix out"):
        unweather.Restorer(network, fix="noise")


@pytest.mark.parametrize("model", [{}, {"encoder_blocks": [1, 1, 1]}])
def test_its_run_resumes(model, old_recipe, tmp_path):
    (tmp_path / "run").mkdir()
    shutil.copy(OLD / "checkpoint.safetensors", tmp_path / "run")
    steps = []
    result = unweather.load_model(
        train(load_recipe(old_recipe, model=model), progress=steps.append)
    )
    assert steps == [3, 4]
    assert [entry["step"] for entry in history(tmp_path / "run")] == [2, 4]
    assert result.config == unweather.load_model(OLD / "model.safetensors").config


def test_its_weights_are_fine_tuned_under_the_presets_name(old_recipe):
    result = unweather.load_model(train(load_recipe(old_recipe, init=OLD / "model.safetensors")))
    assert result.config == unweather.load_model(OLD / "model.safetensors").config
