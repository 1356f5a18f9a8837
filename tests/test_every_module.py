"""One list of demands on every layer and every network."""

from functools import partial

import pytest
import torch
from helpers import randomised
from torch import nn
from torch.nn.utils import prune

import unweather
from unweather import layers
from unweather.models import ARCHITECTURES, architecture_of

LAYERS = {name: getattr(layers, name) for name in layers.__all__ if name != "HogBias"}
LAYERS["GatedFeedForward-contrast"] = partial(layers.GatedFeedForward, contrast=True)
LAYERS["HogAttention-global"] = partial(layers.HogAttention, window=None, form="smooth")
LAYERS["FrequencyAttention-learnable"] = partial(layers.FrequencyAttention, learnable=True)
CLASSIFIER = {"width": 8, "blocks": (1, 1, 1, 1), "classes": 5, "reduction": 1}
NETWORKS = {
    "priornet": {"widths": (8, 8, 8), "global_width": 8},
    "window-transformer": {"width": 8, "blocks": (2, 1), "heads": 2, "window": 4},
    "histoformer-small": {},
    "hogformer-small": {},
    "code-small": {},
    "code-grey": {"width": 8, "blocks": (1, 0, 0, 1), "refinement": 0},
    "fcanet34": CLASSIFIER,
    "fcanet50": CLASSIFIER | {"frequencies": [(0, 0), (2, 1)], "learnable": True},
}
everything = pytest.mark.parametrize("name", [*LAYERS, *NETWORKS])


def make(name):
    """The module, and a maker of inputs for it."""
    if name in LAYERS:
        module, channels = LAYERS[name](64), 64
    else:
        module, channels = unweather.create_model(name, **NETWORKS[name]), 3 - 2 * ("grey" in name)
    return randomised(module, 0.02).eval(), lambda n, *size: torch.rand(n, channels, *size)


def shape_for(name, x):
    return (len(x), 5) if name.startswith("fcanet") else x.shape


def test_no_architecture_is_left_out():
    assert {architecture_of(make(name)[0].config) for name in NETWORKS} == set(ARCHITECTURES)


@everything
@pytest.mark.parametrize("size", [(1, 1), (3, 5), (7, 40), (33, 19)])
def test_any_size_works_and_images_in_a_batch_stay_apart(name, size):
    module, image = make(name)
    x = image(2, *size).double()
    before, output = x.clone(), module.double()(x)
    assert output.shape == shape_for(name, x)
    assert torch.equal(x, before)
    torch.testing.assert_close(module(x[1:]), output[1:])
    torch.testing.assert_close(module(x.contiguous(memory_format=torch.channels_last)), output)


@pytest.mark.parametrize("channels", [3, 24, 48, 64, 100])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_needs_only_its_channels(name, channels):
    x = torch.rand(1, channels, 5, 6)
    output = LAYERS[name](channels)(x)
    assert output.shape == x.shape
    assert output.isfinite().all()


@everything
@pytest.mark.parametrize("level", [0, 0.5])
def test_flat_images_are_repeatable_with_finite_gradients(name, level):
    module, image = make(name)
    x = image(1, 16, 24).fill_(level).requires_grad_()
    output = module(x)
    assert torch.equal(module(x), output)
    (output - 0.3).square().sum().backward()
    assert all(tensor.grad.isfinite().all() for tensor in (x, *module.parameters()))


@everything
@pytest.mark.parametrize("precision", [None, torch.bfloat16, torch.float16])
def test_every_parameter_gets_a_finite_gradient(name, precision):
    module, image = make(name)
    x = image(2, 24, 40)
    with torch.autocast("cpu", precision, enabled=precision is not None):
        output = module.train()(x)
    assert output.shape == shape_for(name, x)
    output.float().square().mean().backward()
    for key, parameter in module.named_parameters():
        assert parameter.grad.isfinite().all(), key
        assert precision == torch.float16 or parameter.grad.any(), key  # float16 may underflow


@everything
@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_half_precision_weights_work(name, precision):
    module, image = make(name)
    output = module.to(precision)(image(1, 9, 16).to(precision))
    assert output.dtype == precision
    assert output.isfinite().all()


@everything
def test_it_compiles_to_one_graph(name):
    """Inductor needs a C++ compiler and up to a minute for a network, so those are only traced."""
    torch.compiler.reset()
    module, image = make(name)
    x = image(1, 11, 16).double()
    backend = "inductor" if name in LAYERS else "eager"
    compiled = torch.compile(module.double(), fullgraph=True, backend=backend)
    with torch.no_grad():
        torch.testing.assert_close(compiled(x), module(x))


@everything
def test_it_is_saved_and_loaded(name, tmp_path):
    (module, image), path = make(name), tmp_path / "weights"
    if name in LAYERS:
        torch.save(module.state_dict(), path)
        loaded = make(name)[0]
        unweather.load_weights(loaded, path)
    else:
        unweather.save_model(module, path)
        loaded = unweather.load_model(path)
        assert loaded.config == module.config
    x = image(1, 9, 16)
    assert torch.equal(loaded(x), module(x))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: layers.HistogramAttention(10, heads=4), r"multiple of 4 .* \[1, 2, 5, 10\]"),
        (lambda: layers.HogSortedAttention(1), "2 or more"),
        (lambda: layers.CondensedAttention(8, cell=2, spatial_squeeze=3), r"\[1, 2, 4\]"),
        (lambda: layers.FrequencyAttention(8, size=5), "at least 7"),
        (lambda: layers.FrequencyAttention(8, frequencies="top3"), "top1, top2, top4"),
        (lambda: layers.FrequencyAttention(8, frequencies=[(7, 0)]), "from 0 to 6"),
        (lambda: layers.DualAdaptiveBlock(0), "positive"),
    ],
)
def test_what_cannot_work_says_what_can(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("name", LAYERS)
def test_a_pruned_layer_trains(name):
    module, image = make(name)
    pruned = [part for part in module.modules() if isinstance(part, nn.Conv2d | nn.Linear)]
    for part in pruned:
        prune.l1_unstructured(part, "weight", 0.5)
    for _ in range(2):
        module.zero_grad()
        module(image(1, 8, 8)).square().sum().backward()
        assert all(part.weight_orig.grad.any() for part in pruned)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["HistogramAttention", "HogSortedAttention"])
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="newer PyTorch has no tracer")
def test_a_trace_serves_other_sizes(name):
    module, image = make(name)
    x = image(1, 11, 13)
    torch.testing.assert_close(torch.jit.trace(module, image(1, 16, 16))(x), module(x))
