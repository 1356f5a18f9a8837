import pytest
import torch
import torch.nn.functional as F
from helpers import randomised
from runs import Stop, backbone_like_timms, history, stop_at, weights

import unweather
from unweather import UsageError
from unweather.models.priornet import HazeJudge
from unweather.training import load_recipe, train
from unweather.training.batches import batches
from unweather.training.processes import Processes
from unweather.training.trainer import build_problem

MODEL = {"global_width": 8}
LOCAL = {"branch": "local", "model": MODEL, "steps": 6, "stages": [{"size": 32, "batch": 4}]}
COLOUR = LOCAL | {
    "branch": "colour",
    "stages": [{"size": 128, "batch": 4}],
    "tasks": {"noise": {"damage": "fog:density=1.5"}, "mixed": {"damage": "dark", "weight": 1}},
}


@pytest.mark.parametrize("changes", [LOCAL, COLOUR], ids=["local", "colour"])
def test_a_branch_learns_and_leaves_the_other_alone(changes, recipe):
    settings = load_recipe(recipe, **changes)
    before, after = build_problem(settings).network.state_dict(), weights(train(settings))
    moved = {key for key in before if not torch.equal(before[key], after[key])}
    colour = {key for key in before if key.startswith("surveyor.colour.")}
    if changes is COLOUR:
        assert moved == {key for key in colour if before[key].is_floating_point()}
    else:
        assert moved >= {"stem.weight", "conditions.0", "surveyor.detector.stem.weight"}
        assert not moved & colour


def test_the_detector_can_learn_alone(recipe):
    settings = load_recipe(
        recipe, **LOCAL | {"branch": "detector", "every_task": {"latticed": 0.5}}
    )
    before, after = build_problem(settings).network.state_dict(), weights(train(settings))
    moved = {key for key in before if not torch.equal(before[key], after[key])}
    assert moved == {key for key in before if key.startswith("surveyor.detector.")}


@pytest.mark.parametrize(("odds", "foggy", "dark"), [((9, -9), 100, 0), ((-9, 9), 0, 100)])
def test_a_branch_is_scored_on_what_it_detects(odds, foggy, dark, recipe):
    problem = build_problem(load_recipe(recipe, **COLOUR | {"hold_out": 1}))
    problem.network.surveyor.colour.register_forward_hook(
        lambda _, __, reading: reading._replace(odds=0 * reading.odds + torch.tensor(odds))
    )
    measures = problem.validate(problem.network, torch.float32)
    assert (measures["noise"]["top1"], measures["mixed"]["top1"]) == (foggy, dark)


def test_a_judge_starts_from_its_backbone_learns_alone_and_resumes(recipe, tmp_path):
    tensors = backbone_like_timms(path := tmp_path / "backbone.safetensors")
    changes = COLOUR | {"branch": "judge", "backbone": path, "steps": 4, "save_every": 2}
    settings = load_recipe(recipe, **changes)
    start, x = build_problem(settings).network, torch.rand(1, 3, 8, 8)
    norm = (tensors[f"bn1.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
    wanted = F.batch_norm(F.conv2d(x, tensors["conv_stem.weight"], None, 2, 1), *norm)
    torch.testing.assert_close(start.judge.stem(x), wanted)
    with pytest.raises(Stop):
        train(settings, progress=stop_at(3))
    before, after = start.state_dict(), unweather.load_model(train(settings)).state_dict()
    moved = {key for key in before if not torch.equal(before[key], after[key])}
    assert "surveyor.judge.to_odds" in moved
    assert all(key.startswith("surveyor.judge.") for key in moved)


def test_a_run_resumes_though_the_weights_that_it_began_with_have_gained_a_judge(recipe, tmp_path):
    start = build_problem(load_recipe(recipe, **LOCAL)).network
    unweather.save_model(start, tmp_path / "start")
    settings = load_recipe(recipe, **LOCAL | {"init": tmp_path / "start", "save_every": 2})
    with pytest.raises(Stop):
        train(settings, progress=stop_at(3))
    start.set_judge(HazeJudge())
    unweather.save_model(start, tmp_path / "start")
    assert unweather.load_model(train(settings)).judge is None


def test_the_colour_branch_learns_to_clear_and_to_brighten(recipe, tmp_path):
    train(load_recipe(recipe, **COLOUR | {"steps": 30, "save_every": 1 + 29 // 2, "seed": 1}))
    first, last = history(tmp_path / "run")
    assert last["loss"] < first["loss"] - 0.1


def test_without_a_branch_the_global_one_is_dropped(recipe):
    network = randomised(unweather.create_model("priornet", widths=(8, 8, 8), **MODEL))
    x = torch.rand(1, 3, 32, 32)
    repaired = network.repair(x, torch.ones(1, 5))
    torch.testing.assert_close(build_problem(load_recipe(recipe), network).network(x), repaired)
    saved = unweather.load_model(train(load_recipe(recipe, steps=2, stages=[{}]), network))
    assert network.surveyor is None
    torch.testing.assert_close(network(x), saved(x))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"global_width": 0}}, "global_width"),
        ({"branch": "colour"}, "size 128"),
        ({"branch": "judge", "stages": [{"size": 128}]}, "give a backbone"),
        ({"backbone": "priornet"}, "backbone is for"),
        ({"tasks": {"noise": {"overlays": "layers"}}}, "shows"),
        ({"tasks": {"noise": {"shows": ["fog"]}}}, "unknown fix"),
        ({"tasks": {"noise": {"afterwards": "downscale"}}}, "belongs in damage"),
    ],
)
def test_what_a_branch_cannot_learn_from_is_refused(changes, message, recipe):
    with pytest.raises(UsageError, match=message):
        train(load_recipe(recipe, **LOCAL | changes))


def test_a_batch_is_reused_once_in_a_mirror_and_resuming_agrees(recipe):
    stages = [{"size": 16, "batch": 1}, {"start": 60, "size": 20, "batch": 1}]
    settings = load_recipe(recipe, reuse=True, steps=70, stages=stages)
    source, here = build_problem(settings).source, Processes(0, 1, torch.device("cpu"))
    damaged = [batch[0] for batch in batches(source, settings, here, 0)]
    assert all(torch.equal(damaged[step], damaged[step - 32].flip(3)) for step in range(32, 60))
    assert {patch.shape[3] for patch in damaged[60:]} == {20}
    resumed = [batch[0] for batch in batches(source, settings, here, 20)]
    torch.testing.assert_close(resumed, damaged[20:], rtol=0, atol=0)


def test_a_recipe_injects_the_prior_into_trained_weights_and_resumes(recipe, tmp_path):
    host = unweather.create_model("window-transformer", width=8, blocks=(2,), heads=2, hog=False)
    unweather.save_model(host, tmp_path / "host")
    text = recipe.read_text().splitlines()
    recipe.write_text("\n".join(line for line in text if not line.startswith("model")))
    settings = load_recipe(recipe, init=tmp_path / "host", inject_hog={"form": "fixed"})
    with pytest.raises(Stop):
        train(settings, progress=stop_at(12))
    (prior,) = unweather.inject.hog_layers(unweather.load_model(train(settings))).values()
    assert prior.gain.any()
    again = {"init": tmp_path / "run" / "model.safetensors", "output": tmp_path / "again"}
    assert train(settings.model_copy(update=again | {"steps": 1})).exists()
