import itertools

import pytest
import torch
from helpers import randomised

from unweather import ops
from unweather.layers import HogAttention, HogBias


def by_the_formula(layer, x, histogram):
    """One query at a time."""
    (_, channels, height, width), side = x.shape, layer.window
    q, k, v = layer.qkv(x[0].permute(1, 2, 0)).view(height, width, 3, layer.heads, -1).unbind(2)
    h, out = histogram[0].permute(1, 2, 0), x.new_zeros(height, width, channels)
    pixels = list(itertools.product(range(height), range(width)))
    for i in pixels:
        keys = [j for j in pixels if (j[0] // side, j[1] // side) == (i[0] // side, i[1] // side)]
        scores = []
        for j in keys:
            offset = (j[0] - i[0] + side - 1) * (2 * side - 1) + j[1] - i[1] + side - 1
            bias = layer.prior.query_table[..., offset] @ h[i]
            bias = bias + layer.prior.key_table[..., offset] @ h[j]
            scores.append((q[i] * k[j]).sum(-1) / q.shape[-1] ** 0.5 + bias)
        weights = torch.stack(scores).softmax(0)
        out[i] = (weights[..., None] * torch.stack([v[j] for j in keys])).sum(0).flatten()
    return layer.project(out).permute(2, 0, 1)[None]


@pytest.mark.parametrize("size", [(1, 1), (4, 8), (6, 7)])
def test_it_follows_the_formula_at_any_size(size):
    layer = randomised(HogAttention(12, heads=3, window=4), 0.5).double()
    x, image = torch.randn(1, 12, *size).double(), torch.rand(1, 3, *size).double()
    torch.testing.assert_close(layer(x, image), by_the_formula(layer, x, ops.hog(image)))


def test_the_prior_changes_nothing_at_first_but_gets_a_gradient():
    assert not HogBias(2)(torch.randn(3, 64, 8)).any()
    layer, x = HogAttention(16), torch.randn(2, 16, 16, 16)
    output = layer(x, torch.rand(2, 3, 32, 32))
    assert torch.equal(output, layer(x, torch.rand(2, 3, 32, 32)))
    output.square().sum().backward()
    assert all(table.grad.abs().max() > 1e-4 for table in layer.prior.parameters())


def test_once_trained_it_follows_the_image_but_not_a_flat_one():
    layer, x = HogAttention(16), torch.randn(1, 16, 8, 8)
    plain = layer(x)
    randomised(layer.prior, 1)
    torch.testing.assert_close(layer(x, torch.full((1, 3, 8, 8), 0.3)), plain)
    assert (layer(x, torch.rand(1, 3, 8, 8)) - plain).abs().max() > 0.01


def test_heads_that_do_not_divide_name_those_that_do():
    with pytest.raises(ValueError, match=r"\[1, 2, 5, 10\]"):
        HogAttention(10, heads=4)
