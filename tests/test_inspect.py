import numpy as np
import PIL.Image
import pytest
import torch
from helpers import randomised, save
from test_every_module import make

import unweather
from unweather import visualize
from unweather.visualize.watching import watch

PRIORS = {"orientations", "magnitudes"}


@pytest.mark.parametrize(
    ("name", "views"),
    [
        ("priornet", {"attention", "bins", "superpixels", "frequencies"}),
        ("window-transformer", {"attention"}),
        ("histoformer-small", {"bins"}),
        ("hogformer-small", {"bins"}),
        ("code-grey", {"superpixels"}),
        ("fcanet50", {"frequencies"}),
    ],
)
@pytest.mark.parametrize("size", [(1, 1), (45, 70)])
def test_each_network_shows_what_it_has(name, views, size, photo, tmp_path):
    network, path = make(name)[0], save(tmp_path / "a.png", photo[: size[0], : size[1]])
    before = {key: value.clone() for key, value in network.state_dict().items()}
    pictures = visualize.inspect(path, network)
    assert pictures.keys() == PRIORS | views
    assert pictures["orientations"].size == size[::-1]
    torch.testing.assert_close(network.state_dict(), before)


def test_the_hue_tells_the_direction_and_flat_parts_are_black(tmp_path):
    square = np.zeros((64, 64), np.uint8)
    square[16:48, 16:48] = 200
    pictures = visualize.inspect(save(tmp_path / "a.png", square), torch.nn.Identity())
    hues, lengths = (np.asarray(pictures[name]).astype(int) for name in sorted(PRIORS)[::-1])
    assert (hues[32, 16] > 100).tolist() == [True, False, False]
    assert (hues[16, 32] > 100).tolist() == [False, True, True]
    assert max(hues[32, 32].max(), hues[0, 0].max(), lengths[32, 32].max()) < 8 < lengths[32, 16, 0]


def test_the_weights_that_are_shown_are_those_that_are_used():
    layer = randomised(unweather.layers.HogAttention(4, heads=1), 0.5).requires_grad_(False)
    x = torch.randn(1, 4, 8, 8)
    (weights,) = watch(layer, layer, x).weights
    values = layer.qkv(x.flatten(2).mT)[..., 8:]
    torch.testing.assert_close(layer.project(weights[0] @ values), layer(x).flatten(2).mT)


def test_bins_hold_equal_shares_of_the_pixels():
    bins = unweather.layers.HistogramAttention(8, heads=4).bins(torch.randn(1, 8, 6, 10))
    assert all(channel.flatten().bincount().tolist() == [15] * 4 for channel in bins[0])


def test_the_command_writes_pictures_and_keeps_earlier_ones(photo, tmp_path, command):
    path = save(tmp_path / "a.png", photo)
    status, out, _ = command("inspect", path, "--at", "100,120")
    assert status == 0
    assert str(tmp_path / "a.inspected" / "attention.png") in out.splitlines()
    assert all(np.asarray(PIL.Image.open(line)).std() > 5 for line in out.splitlines())
    assert command("inspect", path)[:2] == (0, "")


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--at", "300,1", "outside its 256x256"),
        ("--at", "x", "120,80"),
        ("--layer", "x", "levels.1"),
    ],
)
def test_wrong_options_are_explained(option, value, message, photo, tmp_path, command):
    status, _, (line,) = command("inspect", save(tmp_path / "a.png", photo), option, value)
    assert status == 2
    assert message in line
