"""Ours against what the authors' code gave, through the loaders that users call."""

import numpy as np
import pytest
import torch
from authors import CASES, GOLDEN, state_dict

import unweather
from unweather import losses
from unweather.layers import FrequencyAttention
from unweather.models import PRESETS, CodeConfig
from unweather.models.cost import parameter_count


def part_for(name, config):
    """The block or layer of a case, or None for a whole network."""
    if name.startswith("fca_"):
        return FrequencyAttention(**config)
    if name == "code_block":
        one_level = CodeConfig(
            width=config["channels"],
            blocks=(1,),
            cells=(config["cell"],),
            spatial_squeezes=(config["spatial_squeeze"],),
        )
        return one_level.block(0)
    if "_block" in name:
        return PRESETS[name.split("_")[0]].block(config["channels"], config["heads"])
    return None


@pytest.mark.parametrize("name", CASES)
def test_case_matches(name, tmp_path):
    case, golden = CASES[name], np.load(GOLDEN / f"{name}.npz")
    torch.save(state_dict(name), tmp_path / "weights.pth")
    module = part_for(name, case["config"])
    if module is None:
        module = unweather.load_model(tmp_path / "weights.pth")
        assert module.config == PRESETS[name.replace("_colour", "").replace("_", "-")]
    else:
        unweather.load_weights(module, tmp_path / "weights.pth")
    assert parameter_count(module) == case["parameters"]

    x = torch.from_numpy(golden["input"]).double().requires_grad_("input_grad" in golden)
    output = module.double().requires_grad_(False)(x)
    np.testing.assert_allclose(output.detach(), golden["output"], rtol=0, atol=1e-9)
    if x.requires_grad:
        (output.square().sum() / 2).backward()
        np.testing.assert_allclose(x.grad, golden["input_grad"], rtol=0, atol=1e-9)


@pytest.mark.parametrize(("name", "count"), [("fcanet101", 49_292_328), ("fcanet152", 66_770_984)])
def test_the_deeper_classifiers_have_the_published_size(name, count):
    with torch.device("meta"):
        assert parameter_count(unweather.create_model(name)) == count


def test_the_published_losses_match():
    golden = np.load(GOLDEN / "losses.npz")
    pair = [torch.from_numpy(golden[key]).double() for key in ("prediction", "target")]
    assert losses.hog(*pair, published=True).item() == pytest.approx(golden["hog"], 1e-9, 0)
    assert losses.correlation(*pair).item() == pytest.approx(golden["correlation"], 1e-9, 0)
