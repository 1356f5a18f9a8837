import own_networks
import pytest
import safetensors.torch
import torch

import unweather


@pytest.fixture
def saved(tmp_path):
    network = unweather.create_model("priornet", widths=[8, 8, 16], windows=(0, 4, 2))
    unweather.save_model(network, tmp_path / "mine.safetensors")
    return network, tmp_path / "mine.safetensors"


def test_a_file_alone_gives_the_network_back(saved):
    network, path = saved
    loaded, x = unweather.load_model(path), torch.rand(1, 3, 20, 20)
    assert (loaded.config, loaded.training) == (network.config, False)
    assert torch.equal(loaded(x), network(x))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda _, metadata: metadata.update(format_version="99"), "upgrade unweather"),
        (lambda _, metadata: metadata.update(config="{}"), "do not fit"),
        (lambda _, metadata: metadata.update(config="["), "do not fit"),
        (lambda tensors, _: tensors.popitem(), "do not fit"),
    ],
)
def test_a_wrong_file_gets_a_short_error(edit, message, saved):
    _, path = saved
    tensors = safetensors.torch.load(path.read_bytes())
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    edit(tensors, metadata)
    safetensors.torch.save_file(tensors, path, metadata)
    with pytest.raises(unweather.FileError, match=message) as caught:
        unweather.load_model(path)
    assert len(str(caught.value).removeprefix(str(path))) < 220


def test_a_truncated_file_is_refused(saved):
    _, path = saved
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(unweather.FileError, match=r"mine\.safetensors"):
        unweather.load_model(path)


def test_data_parallel_is_seen_through(saved):
    network, path = saved
    unweather.save_model(torch.nn.DataParallel(network), path)
    assert unweather.load_model(path).config == network.config
    mine, fresh = own_networks.Denoiser(), own_networks.Denoiser()
    torch.save(torch.nn.DataParallel(mine).state_dict(), path)
    unweather.load_weights(fresh, path)
    assert torch.equal(fresh.conv1.weight, mine.conv1.weight.cpu())
