import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import own_networks
import PIL.Image
import pytest
import torch
from helpers import noisy, save, save_pairs, scene
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import unweather
from unweather import UnweatherError, UsageError, hardware, losses
from unweather.checkpoints import load_checkpoint
from unweather.training import load_recipe, train
from unweather.training.optimizers import orthogonalise
from unweather.training.trainer import build_problem

TINY = "{ widths = [16, 16], encoder_blocks = [1, 0], decoder_blocks = [0, 1], windows = [0, 4] }"
RECIPE = f"""
photos = "photos"
output = "run"
steps = 20
hold_out = 1
save_every = 10
model = {TINY}
optimizer = {{ muon_rate = 0.02, warmup = 2 }}
stages = [{{ size = 32, batch = 5 }}, {{ start = 15, size = 50, batch = 2 }}]
tasks.noise.damage = "noise:sigma=40"
tasks.mixed = {{ damage = "rain+camera", weight = 0.2, zoom = [0.8, 2] }}
"""
PAIRS = f"""
pairs = "train"
output = "run"
steps = 5
model = {TINY}
stages = [{{ size = 16, batch = 4 }}]
validation.check.data = "check"
"""
OWN = RECIPE.replace(TINY, '{ factory = "own_networks:Denoiser", width = 6 }')


class Stop(Exception):
    pass


def stop_at(last):
    def progress(step):
        if step == last:
            raise Stop

    return progress


def history(folder):
    return list(map(json.loads, (folder / "log.jsonl").read_text().splitlines()))


def weights(path):
    return load_checkpoint(Path(path)).weights


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    call = [sys.executable, *map(str, arguments)]
    return subprocess.run(call, capture_output=True, text=True, env=environment, timeout=300)


@pytest.fixture
def recipe(tmp_path):
    for seed in range(4):
        save(tmp_path / "photos" / f"{seed}.png", scene(seed, 100, 120))
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return tmp_path / "recipe.toml"


@pytest.fixture
def paired(tmp_path):
    save_pairs(tmp_path / "train", range(20, 28))
    save_pairs(tmp_path / "check", [1, 2, 10])
    (tmp_path / "pairs.toml").write_text(PAIRS)
    return tmp_path / "pairs.toml"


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


def test_every_loss_counts_by_its_weight(recipe):
    wanted = {name: index / 2 for index, name in enumerate(losses.BY_NAME)}
    a, b = torch.rand(2, 1, 3, 8, 8)
    total = sum(weight * losses.BY_NAME[name](a, b) for name, weight in wanted.items())
    torch.testing.assert_close(build_problem(load_recipe(recipe, losses=wanted)).loss(a, b), total)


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


@pytest.mark.parametrize("shape", [(16, 144), (96, 8)])
def test_orthogonalising_equals_pytorchs_muon(shape):
    weight = torch.nn.Parameter(torch.zeros(shape))
    weight.grad = torch.randn(shape)
    ours = orthogonalise(weight.grad) * max(1, shape[0] / shape[1]) ** 0.5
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


def test_a_network_trained_on_unclipped_noise_is_shown_it(recipe):
    path = train(load_recipe(recipe, steps=1, hold_out=0, tasks={"noise": {"clip": False}}))
    assert not unweather.load_model(path).contract.clipped
