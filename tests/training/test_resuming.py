import signal
import sys

import own_networks
import pytest
import torch
from helpers import save_pairs
from runs import OWN, RECIPE, Stop, history, python, stop_at, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import unweather
from unweather import UnweatherError, UsageError
from unweather.checkpoints import load_checkpoint
from unweather.training import load_recipe, train


@pytest.mark.parametrize(
    ("text", "changes"),
    [(RECIPE, {}), (OWN, {"average": 0.9, "accumulate": 2, "optimizer": {"name": "adamw"}})],
    ids=["ours", "own"],
)
def test_a_resumed_run_equals_an_unbroken_one(text, changes, recipe, tmp_path):
    recipe.write_text(text)
    unbroken = train(load_recipe(recipe, output=tmp_path / "unbroken", **changes))
    with pytest.raises(Stop):
        train(load_recipe(recipe, **changes), progress=stop_at(13))
    steps = []
    resumed = train(load_recipe(recipe, **changes), progress=steps.append)
    assert steps == list(range(11, 21))
    torch.testing.assert_close(weights(resumed), weights(unbroken), rtol=0, atol=0)
    rates = (
        [
            (e.step, e.value)
            for e in EventAccumulator(str(path.parent / "tensorboard"))
            .Reload()
            .Scalars("train/share of rate")
        ]
        for path in (resumed, unbroken)
    )
    assert next(rates) == next(rates)


KILLER = """
import os, signal, sys
from unweather.cli import main

calls, moment, real = 0, int(sys.argv.pop()), os.fsync

def fsync(file):
    global calls
    calls += os.fstat(file).st_size > 5000 and b"raw/" in open(f"/proc/self/fd/{file}", "rb").read()
    if calls == moment:
        os.ftruncate(file, 3000)
        os.kill(os.getpid(), signal.SIGKILL)
    real(file)

os.fsync = fsync
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs SIGKILL and /proc")
def test_a_run_killed_while_it_saves_resumes_to_the_same_bits(recipe, tmp_path):
    recipe.write_text("average = 0.9\n" + OWN.replace("save_every = 10", "save_every = 4"))
    unbroken = train(load_recipe(recipe, output=tmp_path / "unbroken"))
    for moment in (1, 3, 2):
        assert python("-c", KILLER, "train", recipe, moment).returncode == -signal.SIGKILL
        assert len(list((tmp_path / "run").glob(".*partial"))) == 1
    steps = []
    resumed = train(load_recipe(recipe), progress=steps.append)
    assert steps[0] == 9
    torch.testing.assert_close(weights(resumed), weights(unbroken), rtol=0, atol=0)
    assert [entry["step"] for entry in history(tmp_path / "run")] == [4, 8, 12, 16, 20]
    assert not list((tmp_path / "run").glob(".*partial"))


def test_an_edited_recipe_is_applied_aloud_or_refused(recipe, command):
    with pytest.raises(Stop):
        train(load_recipe(recipe), progress=stop_at(10))
    before = weights(recipe.parent / "run" / "checkpoint.safetensors")
    status, out, lines = command("train", recipe, "--set", "optimizer.muon_rate=1e-12")
    assert status == 0
    assert any("optimizer.muon_rate = 1e-12 (was 0.02)" in line for line in lines)
    torch.testing.assert_close(weights(out.strip())["stem.weight"], before["stem.weight"])
    for setting in ("model.widths=[16, 32]", "optimizer.name=adamw"):
        status, _, (line,) = command("train", recipe, "--set", setting)
        assert (status, "another network or optimizer" in line) == (2, True)


def test_weights_without_their_checkpoint_are_not_written_over(recipe):
    path = train(load_recipe(recipe, steps=1))
    path.with_name("checkpoint.safetensors").unlink()
    with pytest.raises(unweather.FileError, match="written over"):
        train(load_recipe(recipe))


def test_a_step_that_is_not_finite_is_reported_and_spoils_nothing(recipe, caplog):
    calls = iter(range(1, 99))

    def poison(module, inputs):
        call = next(calls) if module.training else 0
        return inputs[0] * (torch.nan if call == 5 or call > 10 else 1)

    network = own_networks.Denoiser()
    network.register_forward_pre_hook(poison)
    with pytest.raises(UnweatherError, match="diverged"):
        train(load_recipe(recipe, average=0.9), network)
    assert "step 5 is skipped" in caplog.text
    saved = load_checkpoint(recipe.parent / "run" / "checkpoint.safetensors")
    assert saved.metadata["step"] == "10"
    assert all(tensor.isfinite().all() for tensor in (saved.weights | saved.extras).values())


def test_a_validation_that_fails_costs_no_steps(paired, tmp_path):
    def spoil(step):
        if step == 4:
            (tmp_path / "check").rename(tmp_path / "away")

    with pytest.raises(unweather.FileError):
        train(load_recipe(paired), progress=spoil)
    (tmp_path / "away").rename(tmp_path / "check")
    path = train(load_recipe(paired), progress=lambda _: pytest.fail("a step was taken again"))
    assert history(path.parent)[-1]["validation"]["check"]["count"] == 3


def test_an_edit_that_comes_too_late_is_refused(paired, tmp_path):
    path = train(load_recipe(paired))
    for edit in ({"seed": 1}, {"init": path, "steps": 9}):
        with pytest.raises(UsageError, match="too late"):
            train(load_recipe(paired, **edit))
    save_pairs(tmp_path / "train", [99])
    with pytest.raises(UsageError, match="too late for pictures"):
        train(load_recipe(paired))
