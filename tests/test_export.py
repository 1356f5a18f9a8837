import onnxruntime
import pytest
import torch
from helpers import psnr, randomised
from test_fixes import network_that

import unweather
from unweather import exporting
from unweather.models import Upscaler

TINY = {"width": 4, "blocks": (0, 1), "refinement": 0}
NETWORKS = {
    "priornet": lambda: network_that(finds=True),
    "window-transformer": lambda: unweather.create_model(
        "window-transformer-small", width=8, blocks=(2,), scale=2
    ),
    "hogformer": lambda: unweather.create_model("hogformer", **TINY, heads=(1, 2)),
    "code-grey": lambda: unweather.create_model(
        "code-grey", **TINY, cells=(4, 2), spatial_squeezes=(2, 1)
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_onnx_agrees_at_sizes_that_were_not_traced(name, tmp_path, command):
    network = randomised(NETWORKS[name](), 0.01).eval()
    unweather.save_model(network, tmp_path / "net")
    fix = ["all"] * (name == "priornet")
    status, _, lines = command(
        "export", tmp_path / "net", "-o", tmp_path / "a.onnx", *["--fix"] * len(fix), *fix
    )
    assert status == 0, lines
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    ((given,), (_,)) = session.get_inputs(), session.get_outputs()
    assert given.shape == ["batch", network.contract.channels, "height", "width"]
    for batch, *size in ((1, 72, 72), (2, 67, 101), (1, 1, 1), (1, 5, 300), (1, 140, 270)):
        x = torch.rand(batch, network.contract.channels, *size)
        with torch.no_grad():
            wanted = network(x, *fix).clamp(0, 1)
        result = session.run(None, {"image": x.numpy()})[0]
        if name == "hogformer":  # rounding changes its orders, but no score
            assert psnr(result, x) == pytest.approx(psnr(wanted, x), abs=0.02)
        else:
            assert psnr(result, wanted) > 60
            assert abs(result - wanted.numpy()).max() < 1e-3


def test_a_graph_that_disagrees_is_not_written(tmp_path):
    class Fickle(torch.nn.Module):
        def forward(self, x):
            return x / 2 if torch.compiler.is_exporting() else x

    with pytest.raises(unweather.UnweatherError, match="agrees to"):
        exporting.export_onnx(Fickle(), tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_a_network_that_enlarges_its_input_first_is_exported(tmp_path):
    network = Upscaler(torch.nn.Conv2d(3, 3, 3, padding=1), 3)
    assert exporting.export_onnx(network, tmp_path / "a.onnx") > 100
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert session.run(None, {"image": torch.rand(2, 3, 5, 7).numpy()})[0].shape == (2, 3, 15, 21)
