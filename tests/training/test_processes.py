import torch
from runs import python, weights

import unweather
from unweather.training import load_recipe, train
from unweather.training.trainer import build_problem


def test_two_processes_and_accumulation_give_what_one_process_does(recipe, tmp_path):
    changes = {"steps": 6, "hold_out": 0, "optimizer": {"muon_rate": 0.002}}
    alone = weights(train(load_recipe(recipe, **changes), precision="float32"))
    start = build_problem(load_recipe(recipe)).network.state_dict()
    in_parts = load_recipe(recipe, output=tmp_path / "parts", accumulate=3, **changes)
    launcher = (
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    settings = [
        f"--set={key}" for key in ("hold_out=0", "accumulate=2", "optimizer.muon_rate=0.002")
    ]
    arguments = (
        "-m",
        "unweather",
        "train",
        recipe,
        "--steps=6",
        "--precision=float32",
        "--device=cpu",
    )
    done = python(*launcher, *arguments, "-o", tmp_path / "two", *settings)
    assert done.stdout.split() == [str(tmp_path / "two" / "model.safetensors")], done.stderr
    for other in (weights(done.stdout.strip()), weights(train(in_parts, precision="float32"))):
        apart, moved = (
            torch.cat([(alone[key] - tensors[key]).flatten() for key in alone]).norm()
            for tensors in (other, start)
        )
        assert apart < 2e-3 * moved


def test_spawned_workers_give_the_same_weights(paired, tmp_path):
    done = python("-m", "unweather", "train", paired, "--set", "workers=2")
    assert done.returncode == 0, done.stderr
    alone = train(load_recipe(paired, output=tmp_path / "alone"))
    torch.testing.assert_close(
        unweather.load_model(done.stdout.strip()).state_dict(), weights(alone)
    )
