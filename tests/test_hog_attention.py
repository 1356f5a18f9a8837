import itertools
import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from helpers import randomised
from hypothesis import given
from hypothesis import strategies as st

from unweather import ops
from unweather.layers import HogAttention, HogBias, biased_attention
from unweather.layers.hog_bias import FORMS
from unweather.layers.windows import Windows


def bias_by_the_formula(prior, codes, i, j):
    down, across = j[0] - i[0], j[1] - i[1]
    distance = math.hypot(down, across)
    if distance > (prior.radius or math.inf):
        return 0
    if prior.form == "learned":
        offset = (down + prior.reach) * (2 * prior.reach + 1) + across + prior.reach
        return prior.query_table[..., offset] @ codes[i] + prior.key_table[..., offset] @ codes[j]
    angle, apart = math.atan2(down, across), distance > 0
    if prior.form == "fixed":
        sines = [apart * abs(math.sin(angle - k * math.pi / prior.bins)) for k in range(prior.bins)]
        shares = codes[i][:-1] * prior.bin_weights
        return prior.gain * codes[j][-1] * (shares @ codes.new_tensor(sines))
    cos, sin = apart * math.cos(2 * angle), apart * math.sin(2 * angle)
    shapes = [cos * distance / 3, sin * distance / 3, cos, sin, distance / 3, 1 / max(1, distance)]
    return 5 * prior.mixture @ codes.new_tensor(shapes) @ codes[i]


def by_the_formula(layer, x, image):
    """One query at a time."""
    (_, channels, height, width), side = x.shape, layer.window or 1000
    q, k, v = layer.qkv(x[0].permute(1, 2, 0)).view(height, width, 3, layer.heads, -1).unbind(2)
    codes, out = (
        layer.prior.describe(image)[0].permute(1, 2, 0),
        x.new_zeros(*q.shape[:2], channels),
    )
    pixels = list(itertools.product(range(height), range(width)))
    window = {pixel: [(place - layer.shift) // side for place in pixel] for pixel in pixels}
    for i in pixels:
        keys = [j for j in pixels if window[j] == window[i]]
        scores = [
            (q[i] * k[j]).sum(-1) / q.shape[-1] ** 0.5
            + bias_by_the_formula(layer.prior, codes, i, j)
            for j in keys
        ]
        weights = torch.stack(scores).softmax(0)
        out[i] = (weights[..., None] * torch.stack([v[j] for j in keys])).sum(0).flatten()
    return layer.project(out).permute(2, 0, 1)[None]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("size", [(1, 1), (4, 8), (6, 7)])
@pytest.mark.parametrize(
    "options",
    [
        {"window": 4},
        {"window": 4, "shift": 1, "radius": 2, "bins": 16},
        {"window": None, "radius": 3},
    ],
)
@torch.no_grad()
def test_it_follows_the_formula_at_any_size(size, form, options):
    layer = randomised(HogAttention(12, heads=3, form=form, **options), 0.3).double()
    x, image = torch.randn(1, 12, *size).double(), torch.rand(1, 3, *size).double()
    torch.testing.assert_close(layer(x, image), by_the_formula(layer, x, image))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("window", [8, None])
def test_the_prior_changes_nothing_at_first_but_gets_a_gradient(form, window):
    layer, x = HogAttention(16, window=window, form=form), torch.randn(2, 16, 16, 16)
    output = layer(x, torch.rand(2, 3, 32, 32))
    assert torch.equal(output, layer(x, torch.rand(2, 3, 32, 32)))
    output.square().sum().backward()
    assert next(layer.prior.parameters()).grad.abs().max() > 1e-4


def test_features_still_guide_after_a_layer_norm():
    layer = HogAttention(16)
    x = F.layer_norm(torch.randn(1, 16, 16, 16), [16]).permute(0, 3, 1, 2)
    layer(x).square().sum().backward()
    assert layer.prior.query_table.grad.abs().max() > 1e-4


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("level", [0, 0.3, 1])
def test_flat_images_and_their_borders_give_no_edge(form, level):
    prior = randomised(HogBias(2, None, form=form), 1)
    codes = prior.describe(torch.full((1, 3, 9, 12), float(level)))
    assert prior(codes.flatten(2).mT, (9, 12)).abs().max() < 1e-5


@pytest.mark.parametrize("degrees", [0, 1, 20, 45, 70, 90, 117, 135, 160, 179])
@pytest.mark.parametrize("shape", ["edge", "line"])
def test_the_fixed_form_favours_keys_along_a_line_on_both_sides(degrees, shape):
    down, across = math.sin(math.radians(degrees)), math.cos(math.radians(degrees))
    steps = torch.arange(-10.0, 11).double()
    beside = steps[:, None] * across - steps * down
    # The query is on the line's flank, because its very middle has no gradient.
    image = torch.tanh(beside / 3) if shape == "edge" else torch.exp(-((beside - 2) ** 2) / 8)
    prior = HogBias(1, None, form="fixed").double()
    prior.gain.data.fill_(1)
    bias = prior(prior.describe(image[None, None]).flatten(2).mT, (21, 21))[0, 0, 220].view(21, 21)

    def toward(y, x):
        return bias[10 + round(3 * y), 10 + round(3 * x)].item()

    ahead, behind = toward(down, across), toward(-down, -across)
    assert min(ahead, behind) > 2 * max(toward(across, -down), toward(-across, down))
    assert ahead == pytest.approx(behind, rel=1e-6 if shape == "edge" else 0.06)
    assert bias[10, 10] == 0
    assert not bias[(steps[:, None].hypot(steps) > 4)].any()


def test_the_code_does_not_tear_between_0_and_pi():
    gx, gy = torch.tensor([[1, -1, -1], [1e-4, 1e-4, -1e-4]]).view(2, 3, 1, 1, 1)
    codes = ops.orientation_code(gx, gy)
    torch.testing.assert_close(codes, codes[:1].expand_as(codes), rtol=0, atol=1e-3)


@pytest.mark.parametrize("form", FORMS)
def test_global_attention_never_holds_the_whole_bias(form, monkeypatch):
    layer = randomised(HogAttention(4, window=None, form=form)).double()
    x, results, sizes = torch.randn(1, 4, 12, 20).double(), [], []
    for limit in (240**2, 240 * 25):
        monkeypatch.setattr(biased_attention, "_BIAS_VALUES", limit)
        layer.zero_grad()
        sizes.clear()
        with torch.autograd.graph.saved_tensors_hooks(
            lambda kept: sizes.append(kept.numel()) or kept, lambda kept: kept
        ):
            output = layer(x)
        output.square().sum().backward()
        results.append([output, *(parameter.grad for parameter in layer.parameters())])
    torch.testing.assert_close(*results)
    assert sum(sizes) < 240**2 / 2


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 9), st.integers(0, 8))
def test_merging_undoes_cutting(height, width, side, shift):
    windows, x = Windows(height, width, side, shift % side), torch.rand(2, height, width, 3)
    assert torch.equal(windows.merge(windows.cut(x)), x)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"heads": 4}, r"\[1, 2, 5, 10\]"), ({"shift": 8}, "shift"), ({"radius": 0}, "positive")],
)
def test_what_cannot_work_says_what_can(options, message):
    with pytest.raises(ValueError, match=message):
        HogAttention(10, **options)


def test_the_fused_kernel_gives_the_bias_its_gradient():
    inputs = [torch.randn(2, 2, 5, size).double().requires_grad_() for size in (3, 3, 3, 5)]
    assert torch.autograd.gradcheck(partial(biased_attention.attend_biased, scale=0.7), inputs)
