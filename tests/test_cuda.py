"""What only a GPU can show. With one present, the other tests run on it too."""

import math

import pytest
import torch
from helpers import noisy, psnr, randomised, save, scene
from hosts import HOSTS, output_of
from hypothesis import given, settings
from runs import history, weights
from test_every_module import everything, make
from test_kernels import CASES, MAPS, slices

import unweather
from unweather import inject, layers, ops
from unweather.training import Recipe, replay, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

ROUNDED = ("pointwise", "add_pointwise", "gate_scales", "gate_pairs", "positions")
EXACT = ("depthwise", "norm", "cosines", "votes", "direction")
KERNELS = {name: CASES[name] for name in ROUNDED + EXACT} | {
    "channels": (
        lambda x, *parts: slices(ops.attend_over_channels, x.flatten(2)[:, None], *parts),
        CASES["positions"][1],
    )
}


@pytest.fixture
def launches(monkeypatch):
    """Lets the kernels run as by default, and lists whether each launch had to compile."""
    seen, triton = [], pytest.importorskip("triton")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr(
        triton.knobs.runtime, "jit_post_compile_hook", lambda **_: seen.append("compiled")
    )
    monkeypatch.setattr(triton.knobs.runtime, "launch_enter_hook", lambda _: seen.append("ran"))
    return seen


def on_cuda(name, shape, dtype=torch.float32):
    return [torch.randn(each).to("cuda", dtype) for each in (shape, *KERNELS[name][1](*shape))]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_equals_the_plain_form(name, dtype, launches):
    share = 3e-2 if dtype == torch.bfloat16 else 5e-3 if name in ROUNDED else 3e-5

    @settings(max_examples=10)
    @given(MAPS)
    def check(shape):
        op, arguments = KERNELS[name][0], on_cuda(name, shape, dtype)
        launches.clear()
        with ops.fast_kernels():
            ours, wanted = op(*arguments), op(*(each.double() for each in arguments))
        assert "ran" in launches
        assert ours.shape == wanted.shape
        assert (ours - wanted).norm() <= share * (wanted.norm() + wanted.numel() ** 0.5)

    check()


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_passes_nan_on_and_leaves_bad_shapes_to_pytorch(name, launches):
    op, (x, *others) = KERNELS[name][0], on_cuda(name, (1, 4, 9, 9))
    x[:, :, 4, 4] = math.nan
    with ops.fast_kernels():
        assert op(x, *others).isnan().any()
        if others:
            with pytest.raises((RuntimeError, ValueError)):
                op(torch.randn(2, 6, 11, 11).cuda(), *others)


def test_gradients_along_the_axes_and_none_at_all_vote_as_in_pytorch(launches):
    x = torch.randint(2, (1, 3, 12, 12)).repeat_interleave(3, 2).repeat_interleave(3, 3).float()
    for op in (KERNELS["votes"][0], ops.weighted_direction):
        with ops.fast_kernels():
            torch.testing.assert_close(op(x.cuda()).cpu(), op(x.double()).float())


@pytest.mark.parametrize("scale", [1e-20, 30, 1e6])
@pytest.mark.parametrize("name", ["gate_scales", "gate_pairs", "positions", "channels"])
def test_gates_and_attention_hold_at_extremes(name, scale, launches):
    op, (x, *others) = KERNELS[name][0], on_cuda(name, (1, 4, 9, 9))
    with ops.fast_kernels():
        ours, wanted = op(x * scale, *others), op(*(t.double() for t in (x * scale, *others)))
    assert (ours - wanted).norm() <= 1e-2 * wanted.norm() + 1e-5


@pytest.mark.parametrize("name", ["histoformer-small", "hogformer-small", "code-small"])
def test_a_network_gives_the_same_picture_and_a_new_size_compiles_nothing(name, launches):
    network = randomised(unweather.create_model(name), 0.01).cuda().requires_grad_(False)
    x = torch.rand(2, 3, 8, 16).cuda()
    with ops.fast_kernels():
        fast = network(x)
        launches.clear()
        network(torch.rand(1, 3, 131, 77).cuda())
    assert set(launches) == {"ran"}
    assert psnr(fast.cpu(), network.double()(x.double()).float().cpu()) > 55


def test_large_maps_take_the_kernels_unasked_unless_something_watches(launches):
    layer, x = layers.GatedFeedForward(8).cuda(), torch.rand(1, 8, 128, 128).cuda()
    assert layer(x).requires_grad
    with torch.no_grad():
        torch.vmap(layer)(x[None])
        with torch.autocast("cuda"):
            layer(x)
        with ops.fast_kernels(False):
            layer(x)
        assert not launches
        layer(x)
    assert launches


def test_without_tf32_no_product_is_rounded():
    for name in ("pointwise", "positions"):
        op, arguments = KERNELS[name][0], on_cuda(name, (2, 13, 33, 17))
        with ops.fast_kernels():
            ours, wanted = op(*arguments), op(*(each.double() for each in arguments))
        assert (ours - wanted).norm() <= 3e-5 * wanted.norm()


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
