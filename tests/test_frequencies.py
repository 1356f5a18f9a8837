import numpy as np
import pytest
import scipy.fft
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from unweather import ops
from unweather.layers import FrequencyAttention
from unweather.layers.frequency_attention import SELECTIONS

sides = st.integers(1, 40)


@given(sides, sides)
def test_the_dct_and_its_inverse_agree_with_scipy(height, width):
    x = torch.randn(2, 3, height, width, dtype=torch.float64)
    for ours, theirs in ((ops.dct2, scipy.fft.dctn), (ops.idct2, scipy.fft.idctn)):
        wanted = theirs(x.numpy(), axes=(2, 3), norm="ortho")
        np.testing.assert_allclose(ours(x), wanted, rtol=0, atol=1e-12)


def test_a_long_dct_is_accurate_in_float32():
    x = torch.randn(2, 3000)
    np.testing.assert_allclose(ops.dct2(x), scipy.fft.dctn(x.numpy(), norm="ortho"), atol=2e-5)


@given(st.integers(1, 50), sides, sides, st.sampled_from(list(SELECTIONS)), st.booleans())
def test_the_layer_is_pooling_then_a_dct_then_a_gate(channels, height, width, selection, learnable):
    layer = FrequencyAttention(channels, (14, 9), selection, 2, learnable).double()
    x = torch.randn(2, channels, height, width, dtype=torch.float64)
    spectrum = ops.dct2(F.adaptive_avg_pool2d(x, (14, 9)))
    pairs = SELECTIONS[selection][:channels]
    chosen = [pairs[channel * len(pairs) // channels] for channel in range(channels)]
    z = torch.stack([spectrum[:, c, 2 * u, v] for c, (u, v) in enumerate(chosen)], 1)
    gate = layer.expand(layer.reduce(z).relu()).sigmoid()
    torch.testing.assert_close(layer(x), x * gate[..., None, None], rtol=0, atol=1e-5)


@pytest.mark.parametrize("ranking", ["top32", "low32", "bot32"])
def test_no_ranking_repeats_a_frequency(ranking):
    assert len(set(SELECTIONS[ranking])) == 32


@pytest.mark.parametrize("size", [(5, 5), (16, 16), (160, 96)])
@pytest.mark.parametrize("channels", [3, 24, 48, 100])
def test_the_channel_count_alone_gives_a_gate_that_works_on_any_map(channels, size):
    layer, x = FrequencyAttention(channels), torch.randn(4, channels, *size, requires_grad=True)
    # With both signs, some image gets past the ReLU of even a single hidden unit.
    output = layer(torch.cat([x, -x]))
    assert output.shape == (8, channels, *size)
    output.square().mean().backward()
    for tensor in (x, *layer.parameters()):
        assert tensor.grad.isfinite().all()
        assert tensor.grad.any()


@pytest.mark.parametrize("learnable", [False, True])
def test_no_adaptive_pooling_is_run_as_cuda_has_no_deterministic_gradient_for_it(learnable):
    layer, x = FrequencyAttention(32, learnable=learnable), torch.rand(2, 32, 20, 20)
    with torch.autograd.profiler.profile() as ran:
        layer(x.requires_grad_()).sum().backward()
    names = {event.name for event in ran.function_events}
    assert "aten::sigmoid" in names
    assert not [name for name in names if "pool" in name.lower()]


def test_half_precision_sees_a_faint_large_map():
    layer, x = FrequencyAttention(1, frequencies="top1"), torch.full((1, 1, 1024, 1024), 0.004)
    torch.nn.init.constant_(layer.reduce.weight, 30), torch.nn.init.ones_(layer.expand.weight)
    wanted = layer.gates(x)
    torch.testing.assert_close(layer.half().gates(x.half()).float(), wanted, rtol=2e-3, atol=0)
