"""What only a GPU can show. With one present, the other tests run on it too."""

import pytest
import torch
from helpers import noisy, psnr, randomised, save, scene
from hosts import HOSTS, output_of
from runs import history, weights
from test_every_module import everything, make

import unweather
from unweather import inject, layers
from unweather.training import Recipe, replay, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@everything
def test_every_module_agrees_with_the_cpu(name):
    module, image = make(name)
    x = image(2, 24, 40).double()
    expected = module.double()(x)
    torch.testing.assert_close(module.cuda()(x.cuda()).cpu(), expected)
    with torch.autocast("cuda", torch.bfloat16):
        output = module.float().train()(x.float().cuda())
    output.float().square().mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


@pytest.mark.parametrize("host", HOSTS)
def test_the_injected_prior_agrees_with_the_cpu(host):
    model, x = HOSTS[host][0]().eval(), torch.rand(2, 3, 16, 24)
    unweather.inject_hog(model, **HOSTS[host][1])
    priors = [randomised(prior, 0.02) for prior in inject.hog_layers(model).values()]
    expected = output_of(model, x)
    torch.testing.assert_close(output_of(model.cuda(), x.cuda()).cpu(), expected, rtol=0, atol=1e-3)
    with torch.autocast("cuda", torch.bfloat16):
        output = output_of(model, x.cuda()).float()
    (output * torch.randn_like(output)).sum().backward()
    assert all(prior.mixture.grad.isfinite().all() and prior.mixture.grad.any() for prior in priors)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_restoring_agrees_with_the_cpu(precision, photo):
    image = noisy(photo)
    expected = unweather.restore(image, device="cpu", precision="float32")
    assert psnr(unweather.restore(image, device="cuda", precision=precision), expected) > 50


def test_frequency_attention_is_deterministic(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    layer, x = layers.FrequencyAttention(32).cuda(), torch.rand(2, 32, 20, 20).cuda()
    torch.use_deterministic_algorithms(True)
    try:
        runs = [torch.autograd.grad(layer(x.requires_grad_()).square().sum(), x) for _ in "ab"]
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(runs[0][0], runs[1][0])


@pytest.mark.parametrize(
    "changes",
    [
        {"model": {"widths": [16, 16, 16]}, "average": 0.9, "losses": {"l1": 1, "hog": 1}},
        {"model": {"widths": [16, 16, 16], "global_width": 8}, "branch": "local", "accumulate": 2},
        {
            "model": {"name": "window-transformer-small"},
            "optimizer": {"name": "adamw", "warmup": 2},
        },
    ],
)
def test_replayed_steps_equal_plain_ones(changes, tmp_path, monkeypatch):
    save(tmp_path / "photos" / "a.png", scene(0))
    stages = [{"size": 32, "batch": 4}, {"start": 8, "size": 48, "batch": 2}]
    common = {"steps": 16, "save_every": 6, "stages": stages, "optimizer": {"warmup": 2}}
    common |= {"photos": tmp_path / "photos", "tasks": {"noise": {"damage": "noise"}}}
    losses, results = [], []
    for name, plain_calls in (("replayed", 3), ("plain", 99)):
        monkeypatch.setattr(replay, "_PLAIN_CALLS", plain_calls)
        recipe = Recipe(output=tmp_path / name, **common | changes)
        results.append(weights(train(recipe, precision="float32"))["head.weight"])
        losses.append([entry["loss"] for entry in history(tmp_path / name)])
    assert losses[0] == pytest.approx(losses[1], abs=1e-3)
    assert (results[0] - results[1]).norm() < 0.05 * results[1].norm()
