import json

import numpy as np
import own_networks
import PIL.Image
import pytest
import torch
from helpers import save, scene
from runs import RECIPE, TINY, history, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import unweather
from unweather import UsageError, hardware, losses
from unweather.checkpoints import load_checkpoint
from unweather.training import load_recipe, train
from unweather.training.optimizers import orthogonalise
from unweather.training.trainer import build_problem


def test_the_command_learns_logs_and_gives_weights_that_restore(recipe, command):
    status, out, _ = command("train", recipe, "--steps", 60, "--set", "save_every=20")
    run = recipe.parent / "run"
    assert (status, out.strip()) == (0, str(run / "model.safetensors"))
    scores = [entry["validation"]["noise"]["psnr"] for entry in history(run)]
    assert scores[-1] > scores[0] + 1
    curves = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.step for event in curves.Scalars("train/loss")] == list(range(1, 61))
    assert [event.value for event in curves.Scalars("psnr/noise")] == pytest.approx(scores)
    assert curves.Tags()["images"]
    assert PIL.Image.open(run / "samples.png").height == 3 * 128
    assert command("restore", recipe.parent / "photos" / "0.png", "--model", out.strip())[0] == 0


def test_every_loss_counts_by_its_weight(recipe):
    wanted = {name: index / 2 for index, name in enumerate(losses.BY_NAME)}
    a, b = torch.rand(2, 1, 3, 8, 8)
    total = sum(weight * losses.BY_NAME[name](a, b) for name, weight in wanted.items())
    problem = build_problem(load_recipe(recipe, losses=wanted))
    torch.testing.assert_close(problem.loss(lambda x: x, a, b, None, None), total)


def test_the_result_is_the_running_average(recipe, tmp_path):
    settings = load_recipe(recipe, average=0.2, steps=3, save_every=1, hold_out=0)
    mean = build_problem(settings).network.stem.weight.detach()

    def follow(step):
        nonlocal mean
        raw = load_checkpoint(tmp_path / "run" / "checkpoint.safetensors").extras["raw/stem.weight"]
        mean = raw.lerp(mean, min(0.2, step / (step + 9)))

    torch.testing.assert_close(weights(train(settings, progress=follow))["stem.weight"], mean)


def test_mixed_precision_trains(recipe):
    network = unweather.load_model(train(load_recipe(recipe, steps=3), precision="bfloat16"))
    assert network.levels[1].attention.prior.query_table.abs().max() > 0


def test_a_module_of_ones_own_gets_its_trained_weights(recipe):
    network, fresh = own_networks.Denoiser(), own_networks.Denoiser()
    before = network.conv1.weight.clone()
    path = train(load_recipe(recipe, steps=3), network)
    unweather.load_weights(fresh, path)
    assert not torch.equal(network.conv1.weight, before)
    torch.testing.assert_close(fresh.state_dict(), network.state_dict())
    with pytest.raises(unweather.FileError, match="use load_weights"):
        unweather.load_model(path)


def test_fine_tuning_starts_from_any_checkpoint(recipe, tmp_path):
    theirs = unweather.create_model("code-small", width=8)
    torch.save({"params": theirs.state_dict()}, tmp_path / "theirs.pth")
    recipe.write_text(RECIPE.replace(f"model = {TINY}", 'init = "theirs.pth"'))
    rates = {"muon_rate": 1e-7, "adamw_rate": 1e-7}
    tuned = weights(train(load_recipe(recipe, steps=1, hold_out=0, optimizer=rates)))
    torch.testing.assert_close(tuned, dict(theirs.state_dict()))


@pytest.mark.parametrize(
    ("model", "scale"),
    [(TINY, 2), (TINY, 3), (TINY, 4), ("{ factory = 'own_networks:doubler' }", 2)],
)
def test_super_resolution_trains_and_scores(model, scale, recipe, tmp_path):
    spec = f"downscale:factor={scale}"
    recipe.write_text(RECIPE.replace(TINY, model))
    save(tmp_path / "check" / "a.png", scene(9, 50, 61))
    tasks = {"noise": {"damage": spec}, "mixed": {"damage": f"blur+{spec}+jpeg"}}
    check = {
        "check": {"data": tmp_path / "check", "degrade": spec, "protocol": "y", "border": scale}
    }
    network = None if model == TINY else own_networks.doubler()
    path = train(load_recipe(recipe, steps=2, scale=scale, tasks=tasks, validation=check), network)
    scores = unweather.evaluate(
        tmp_path / "check", network or path, degrade=spec, protocol="y", border=scale
    )
    assert history(path.parent)[-1]["validation"]["check"]["psnr"] == pytest.approx(scores.psnr)
    assert unweather.restore(scene(0, 5, 7), network or path, scale=scale).shape == (
        5 * scale,
        7 * scale,
        3,
    )


@pytest.mark.parametrize("name", ["histoformer-small", "hogformer-small", "code-small"])
def test_the_small_presets_learn(name, recipe):
    recipe.write_text(RECIPE.replace(TINY, f"{{ name = '{name}' }}"))
    train(load_recipe(recipe, hold_out=0, stages=[{"size": 16, "batch": 4}]))
    first, last = history(recipe.parent / "run")
    assert last["loss"] < first["loss"] - 0.1


@pytest.mark.parametrize("shape", [(16, 144), (96, 8)])
def test_orthogonalising_equals_pytorchs_muon(shape):
    weight = torch.nn.Parameter(torch.zeros(shape))
    weight.grad = torch.randn(shape)
    ours = orthogonalise([weight.grad * 3, weight.grad])[1] * max(1, shape[0] / shape[1]) ** 0.5
    torch.optim.Muon([weight], lr=1, weight_decay=0).step()
    assert (ours + weight).norm() < 0.05 * weight.norm()


def test_a_classifier_learns_is_scored_and_is_tuned_to_new_classes(tmp_path, command):
    random = np.random.default_rng(0)
    for part, count in (("train", 20), ("test", 4), ("other", 2)):
        for index, name in enumerate(("red", "green", "blue")[: 2 if part == "other" else 3]):
            for number in range(count):
                tinted = scene(random.integers(10**9), 16, 16) // np.uint8(
                    [3 - 2 * (c == index) for c in range(3)]
                )
                save(tmp_path / part / name / f"{number}.png", tinted)
    changes = {"steps": 30, "hold_out": 0, "stages": [{"size": 16, "batch": 16}]}
    check = {"test": {"data": tmp_path / "test"}}
    path = train(
        load_recipe(
            "classify",
            photos=tmp_path / "train",
            output=tmp_path / "run",
            validation=check,
            **changes,
        )
    )
    report = json.loads(command("eval", tmp_path / "test", "--model", path, "--json")[1])
    assert (report["count"], report["top5"]) == (12, 100)
    assert report["top1"] == history(path.parent)[-1]["validation"]["test"]["top1"] > 90

    other = changes | {"photos": tmp_path / "other", "steps": 1}
    from_file = train(load_recipe("classify", output=tmp_path / "b", init=path, **other))
    given = unweather.load_model(path)
    train(load_recipe("classify", output=tmp_path / "c", **other), given)
    for tuned in (unweather.load_model(from_file), given):
        assert (tuned.config.labels, tuned.classifier.out_features) == (("green", "red"), 2)
    with pytest.raises(UsageError, match="at least 18"):
        train(load_recipe("classify", output=tmp_path / "d", accumulate=9, **other))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_an_awkward_module_trains_and_scores_even_where_bfloat16_is_native(paired, monkeypatch):
    monkeypatch.setattr(hardware, "has_bfloat16", lambda _: True)
    network = own_networks.Awkward()
    path = train(load_recipe(paired, average=0.5), network)
    scores = unweather.evaluate(paired.parent / "check", network)
    assert history(path.parent)[-1]["validation"]["check"]["psnr"] == scores.psnr
    assert "run in float32" in scores.protocol
