import argparse
import collections
import hashlib
import http.server
import json
import os
import re
import shutil
import threading
import zipfile
from dataclasses import replace

import huggingface_hub.constants
import numpy as np
import PIL.Image
import pytest
import safetensors.torch
import torch
from authors import state_dict
from helpers import FILES

import unweather
from unweather import FileError
from unweather.checkpoints import WEIGHTS, reading
from unweather.models import PRESETS, contract_of
from unweather.models.cost import multiply_adds, parameter_count
from unweather.models.overview import OVERVIEW


class Options(dict):
    """Like Lightning's AttributeDict."""


def first_blocks(key):
    """Keeps the first block of each stage, so that files are small."""
    block = re.match(r"(\w+_level\d|latent|refinement|layer\d|\w+coder\.\d)\.(\d+)\.", key)
    return not block or block[2] == "0"


@pytest.fixture(scope="module")
def weights():
    return state_dict("hogformer", keep=first_blocks)


@pytest.fixture(scope="module")
def from_bare(weights, tmp_path_factory):
    path = tmp_path_factory.mktemp("bare") / "a.pth"
    torch.save(weights, path)
    return unweather.load_model(path).state_dict()


def prefixed(prefix, tensors):
    return collections.OrderedDict((prefix + key, value) for key, value in tensors.items())


def lightning(tensors):
    return {
        "epoch": 3,
        "state_dict": prefixed("net.", tensors) | {"loss_fn.kernel": torch.ones(3)},
        "hyper_parameters": Options(options=argparse.Namespace(rate=np.float64(1), seen={1, 2})),
        "callbacks": collections.defaultdict(list, best=[np.arange(3), collections.deque([1])]),
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(2)}}}],
    }


WRAPPERS = {
    "bare": dict,
    "parameters": lambda tensors: {k: torch.nn.Parameter(v) for k, v in tensors.items()},
    "params": lambda tensors: {"params": tensors},
    "params_ema": lambda tensors: {"params": {"x": torch.ones(1)}, "params_ema": tensors},
    "module": lambda tensors: prefixed("module.", tensors),
    "state_dict": lambda tensors: {"state_dict": prefixed("module.", tensors), "best_prec1": 7.5},
    "lightning": lightning,
}


@pytest.mark.parametrize("wrapper", [*WRAPPERS, "legacy", "safetensors"])
def test_every_wrapper_gives_the_same_network(wrapper, weights, from_bare, tmp_path):
    path = tmp_path / "weights"
    if wrapper == "safetensors":
        safetensors.torch.save_file(weights, path)
    else:
        wrapped = WRAPPERS.get(wrapper, WRAPPERS["state_dict"])(weights)
        torch.save(wrapped, path, _use_new_zipfile_serialization=wrapper != "legacy")
    network = unweather.load_model(path)
    assert network.config == replace(PRESETS["hogformer"], blocks=(1, 1, 1, 1), refinement=1)
    assert torch.equal(network.head.weight, weights["output.weight"])
    assert sum(p.double().sum() for p in network.parameters()).item() == pytest.approx(
        sum(value.double().sum() for value in weights.values()).item()
    )
    torch.testing.assert_close(network.state_dict(), from_bare, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("histoformer-small", {"width": 10, "blocks": (2, 1, 3, 1), "heads": (2, 1, 5, 4)}),
        ("hogformer-small", {"width": 16, "expansion": 2.0, "refinement": 2}),
        ("hogformer-small", {"blocks": (1, 1), "heads": (1, 2), "expansion": 1.3}),
        (
            "code-small",
            {"image_channels": 1, "cells": (8, 8, 4, 2), "slices": 2, "channel_squeeze": 8},
        ),
        ("fcanet34", {"width": 16, "blocks": (1, 2, 1, 1), "classes": 7, "reduction": 4}),
        ("fcanet50", {"width": 8, "blocks": (1, 1, 1, 1), "frequencies": "bot4"}),
        ("fcanet50", {"width": 8, "blocks": (1, 1, 1, 1), "frequencies": [(3, 3), (0, 1), (2, 2)]}),
    ],
)
def test_width_and_depth_are_read_from_a_bare_state_dict(name, settings, tmp_path):
    network = unweather.create_model(name, **settings).eval()
    torch.save(network.state_dict(), tmp_path / "bare.pth")
    x = torch.rand(1, settings.get("image_channels", 3), 16, 16)
    assert torch.equal(unweather.load_model(tmp_path / "bare.pth")(x), network(x))


@pytest.mark.parametrize("frequencies", ["low1", "low8", "bot32", "learned"])
def test_fcanets_frequencies_are_read_from_its_filters(frequencies, tmp_path):
    learned = frequencies == "learned"
    tensors = state_dict("fcanet34", None if learned else frequencies, keep=first_blocks)
    filters = tensors["layer2.0.att.dct_layer.weight"]
    filters += 0.01 * learned
    torch.save(tensors, tmp_path / "fca.pth")
    network = unweather.load_model(tmp_path / "fca.pth")
    layer = network.stages[1][0].attention
    assert network.config.learnable == learned
    torch.testing.assert_close(layer.filters if learned else layer.dct_filters(), filters)


@pytest.mark.parametrize("archive", [True, False])
def test_nothing_in_a_file_is_run(archive, weights, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content in (MakesAFolder(), {"params": weights | {"output.weight": MakesAFolder()}}):
        torch.save(content, tmp_path / "a.pth", _use_new_zipfile_serialization=archive)
        with pytest.raises(FileError, match="other than plain weights"):
            unweather.load_model(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()


def test_a_file_from_before_archives_keeps_every_value_or_is_refused(tmp_path):
    path, whole = tmp_path / "a.pth", torch.rand(4, 6)
    tensors = {"whole": whole, "part": whole[1:, ::2].T, "none": torch.ones(0, 3)}
    tensors |= {str(kind): torch.tensor(3, dtype=kind) for kind in (torch.long, torch.bfloat16)}
    content = {"state_dict": tensors, "folder": tmp_path}
    torch.save(content, path, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(reading.read(path).tensors, tensors, rtol=0, atol=0)
    data = path.read_bytes()
    for length in range(len(data) - 1, 0, -7):
        path.write_bytes(data[:length])
        with pytest.raises(FileError, match="truncated"):
            reading.read(path)


def test_a_cut_is_noticed_where_the_last_storage_is_empty(tmp_path):
    path = tmp_path / "a.pth"
    torch.save({"none": torch.ones(0)}, path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(FileError, match="truncated"):
        reading.read(path)


def test_torchscript_is_not_opened(tmp_path, monkeypatch):
    torch.save({}, tmp_path / "a.pt")
    with zipfile.ZipFile(tmp_path / "a.pt", "a") as archive:
        archive.writestr("a/constants.pkl", b"")  # by which PyTorch knows it
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("it was opened"))
    with pytest.raises(FileError, match="other than plain weights"):
        unweather.load_model(tmp_path / "a.pt")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t.pop("latent.0.ffn.dwconv_5.weight"), "dense.weight is missing"),
        (lambda t: t.pop("patch_embed.proj.weight"), "stem.weight"),
        (lambda t: t.update({"output.bias": torch.ones(3)}), "head.bias is unknown"),
        (lambda t: t.update({"output.weight": torch.ones(3)}), r"is \(3,\), not \(3, 72, 3, 3\)"),
        (lambda t: t.update({"output.weight": t["output.weight"].char()}), "int8"),
        (lambda t: t.clear(), "not weights of"),
    ],
)
def test_wrong_weights_get_a_short_error_and_load_nothing(edit, message, weights, tmp_path):
    tensors = dict(weights)
    edit(tensors)
    torch.save(tensors, tmp_path / "a.pth")
    with pytest.raises(FileError, match=message) as caught:
        unweather.load_model(tmp_path / "a.pth")
    assert len(str(caught.value).removeprefix(str(tmp_path))) < 150
    mine = unweather.create_model("hogformer", blocks=(1, 1, 1, 1), refinement=1)
    before = mine.downs[0].weight.clone()
    with pytest.raises(FileError, match="do not fit"):
        unweather.load_weights(mine, tmp_path / "a.pth")
    assert torch.equal(mine.downs[0].weight, before)


def test_damaged_files_are_refused(weights, tmp_path):
    torch.save(weights, tmp_path / "a.pth")
    data = (tmp_path / "a.pth").read_bytes()
    middle = len(data) // 2
    for damaged in (
        b"",
        b"<html>Quota</html>",
        data[:middle],
        data[:middle] + b"\xff" * 99 + data[middle + 99 :],
    ):
        (tmp_path / "a.pth").write_bytes(damaged)
        with pytest.raises(FileError, match=r"a\.pth: (not a checkpoint|it is truncated)"):
            unweather.load_model(tmp_path / "a.pth")


@pytest.mark.parametrize("case", ["histoformer", "hogformer", "code_colour", "code_grey"])
def test_the_command_restores_with_a_checkpoint_and_with_its_export(case, command, tmp_path):
    theirs, ours, photo = (
        tmp_path / "a.pth",
        tmp_path / "a.safetensors",
        FILES / "good/size_7x5.png",
    )
    torch.save({"params": state_dict(case, keep=first_blocks)}, theirs)
    assert command("export", theirs, "-o", ours) == (0, f"{ours}\n", [])
    for model in (theirs, ours):
        assert command("restore", photo, "--model", model, "-o", f"{model}.png")[0] == 0
    first, second, original = map(PIL.Image.open, (f"{theirs}.png", f"{ours}.png", photo))
    assert (first.size, first.mode) == ((7, 5), "RGB")
    assert first.tobytes() == second.tobytes() != original.tobytes()
    assert command("export", ours, "-o", ours, "--overwrite")[0] == 2


def test_what_cannot_restore_is_explained(command, tmp_path):
    torch.save(state_dict("fcanet34", keep=first_blocks), tmp_path / "a.pth")
    for model, cause in ((tmp_path / "a.pth", "classifies"), ("hogformer", "without weights")):
        status, _, (line,) = command(
            "restore", FILES / "source.png", "--model", model, "-o", tmp_path
        )
        assert status
        assert cause in line


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for the Hub on loopback, with a small Histoformer at the pinned place."""
    torch.save({"params": state_dict("histoformer", keep=first_blocks)}, tmp_path / "served")
    data, real = (tmp_path / "served").read_bytes(), WEIGHTS["histoformer-real"]
    pinned = replace(real.location, sha256=hashlib.sha256(data).hexdigest(), size=len(data))

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            found = self.path == f"/{pinned.repository}/resolve/{pinned.revision}/{pinned.name}"
            self.send_response(200 if found else 404)
            self.send_header("X-Repo-Commit", pinned.revision)
            self.send_header("ETag", f'"{pinned.sha256}"')
            self.send_header("Content-Length", str(len(data) * found))
            self.end_headers()
            return found

        def do_GET(self):
            if self.do_HEAD():
                self.wfile.write(data)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        for timeout in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
            monkeypatch.setattr(huggingface_hub.constants, timeout, 10)
        monkeypatch.setitem(WEIGHTS, "histoformer-real", replace(real, location=pinned))
        yield server
        server.shutdown()


def test_named_weights_are_downloaded_once_and_then_need_no_network(hub, command, tmp_path):
    photo = shutil.copy(FILES / "good/size_7x5.png", tmp_path / "a.png")
    assert command("restore", photo, "--model", "histoformer-real")[0] == 0
    hub.RequestHandlerClass = lambda *_: pytest.fail("the hub was asked again")
    assert unweather.load_model("histoformer-real").config.width == 36


@pytest.mark.parametrize(
    ("change", "message"),
    [({"sha256": "0" * 64}, "checksum is wrong"), ({"name": "gone.pth"}, "cannot be downloaded")],
)
def test_a_wrong_download_is_refused(change, message, hub):
    entry = WEIGHTS["histoformer-real"]
    WEIGHTS["histoformer-real"] = replace(entry, location=replace(entry.location, **change))
    with pytest.raises(FileError, match=message):
        unweather.load_model("histoformer-real")


def test_any_file_on_the_hub_loads_by_its_address(hub):
    place = WEIGHTS["histoformer-real"].location
    address = f"hf://{place.repository}@{place.revision}/{place.name}"
    assert unweather.load_model(address).config.width == 36
    with pytest.raises(FileError, match="cannot be downloaded"):
        unweather.load_model(f"hf://{place.repository}/gone.pth")
    with pytest.raises(unweather.UsageError, match="hf://owner/repo/file"):
        unweather.load_model("hf://owner/file")


def test_models_lists_networks_and_weights(command):
    listing = json.loads(command("models", "--json")[1])
    assert set(listing["networks"]) == set(PRESETS)
    assert listing["networks"]["histoformer"]["parameters"] == 16_615_100
    assert listing["weights"]["histoformer-real"]["bytes"] == 66_603_665
    assert re.search(r"histoformer-real +66\.6 +MIT", command("models")[1])


@pytest.mark.parametrize("name", PRESETS)
def test_the_listed_size_and_cost_are_the_counted_ones(name):
    side = 224 if name.startswith("fcanet") else 256
    with torch.device("meta"):
        network = unweather.create_model(name).eval()
        cost = multiply_adds(network, torch.empty(1, contract_of(network).channels, side, side))
    assert OVERVIEW[name][:2] == (parameter_count(network), round(cost / 1e9, 1))
