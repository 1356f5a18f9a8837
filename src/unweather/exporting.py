"""A restorer as ONNX, for any batch and size. It is written only once ONNX Runtime agrees."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unweather import extras, metrics
from unweather.checkpoints import load_model
from unweather.errors import UnweatherError, UsageError
from unweather.fixes import Fix
from unweather.inference.surveying import checked_fixes
from unweather.models import FcaNet, Upscaler, contract_of, copy_network
from unweather.storage import write_atomically

log = logging.getLogger(__name__)

# Large enough that no map has a side of 1, which tracing would take for a rule.
_TRACED = (2, 291, 419)
_CHECKED = ((1, 101, 67), (3, 32, 48))
_AGREEMENT = 60.0
# The filter of `ops.enlarge`, which is not that of ONNX's defaults.
_BICUBIC: dict[str, Any] = {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1}


class _Clipped(nn.Module):
    def __init__(self, network: nn.Module, fixes: tuple[str, ...] | None) -> None:
        super().__init__()
        self.network, self.arguments = network, () if fixes is None else (fixes,)

    def forward(self, image: Tensor) -> Tensor:
        restored: Tensor = self.network(image, *self.arguments)
        return restored.clamp(0, 1)


def export_onnx(
    model: str | os.PathLike[str] | nn.Module, path: str | os.PathLike[str], *, fix: Fix = None
) -> float:
    """Write a graph from `image` to `restored`, both float32 (B, C, H, W) in [0, 1].

    Returns the worst PSNR between ONNX Runtime and PyTorch, at sizes that were not traced.
    """
    extras.require("onnx")
    network = copy_network(model) if isinstance(model, nn.Module) else load_model(model)
    if isinstance(network, FcaNet):
        raise UsageError("only restorers are exported to ONNX; use torch.onnx for FcaNet")
    told, channels = checked_fixes(network, fix), contract_of(network).channels
    clipped = _Clipped(network.cpu().float(), told).eval().requires_grad_(False)
    example = _picture(channels, *_TRACED)
    if isinstance(network, Upscaler):  # traced whole, its sizes are too much for the solver
        graph = _trace(_Clipped(network.network, told).eval(), example)
        _enlarge_input(graph, network.contract.scale)
    else:
        graph = _trace(clipped, example)
    content = graph.SerializeToString()
    worst = min(_check(clipped, content, _picture(channels, *shape)) for shape in _CHECKED)
    write_atomically(Path(path), content)
    return worst


def _trace(module: nn.Module, example: Tensor) -> Any:
    free = torch.export.Dim.DYNAMIC
    try:
        with _quietly(), torch.enable_grad():  # inference takes maps in parts, and cannot be traced
            program = torch.onnx.export(
                module,
                (example,),
                input_names=["image"],
                output_names=["restored"],
                dynamic_shapes=({0: free, 2: free, 3: free},),
                custom_translation_table={
                    torch.ops.aten.sort.stable: _stable_sort,
                    torch.ops.aten._upsample_bicubic2d_aa.vec: _enlarge,
                },
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise UnweatherError(f"this network cannot be traced for any size: {cause}") from error
    assert program is not None
    program.rename_axes(
        {
            str(program.model.graph.inputs[0].shape[axis]): name  # type: ignore[index]
            for axis, name in ((0, "batch"), (2, "height"), (3, "width"))
        }
    )
    return program.model_proto


def _stable_sort(x: Any, *, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    """ONNX's TopK breaks ties by position, as we do."""
    from onnxscript import opset18 as op

    length = op.Gather(op.Shape(x), op.Constant(value_ints=[dim]))
    return op.TopK(x, length, axis=dim, largest=descending, sorted=True)


def _enlarge(x: Any, output_size: Any, align_corners: bool, scale_factors: Any) -> Any:
    from onnxscript import opset18 as op

    return op.Resize(x, None, op.Constant(value_floats=[1.0, 1.0, *scale_factors]), **_BICUBIC)


def _enlarge_input(model: Any, scale: int) -> None:
    from onnx import compose, helper

    graph = compose.add_prefix_graph(model.graph, "inner_", rename_outputs=False)
    scales = helper.make_node(
        "Constant", [], ["scales"], value_floats=[1.0] * 2 + [1.0 * scale] * 2
    )
    resize = helper.make_node("Resize", ["image", "", "scales"], ["inner_image"], **_BICUBIC)
    for node in (resize, scales):
        graph.node.insert(0, node)
    graph.input[0].name = "image"
    # These are in terms of the enlarged size.
    del graph.value_info[:]
    for side in graph.output[0].type.tensor_type.shape.dim[2:]:
        side.Clear()
    model.graph.CopyFrom(graph)


def _check(module: nn.Module, content: bytes, image: Tensor) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, torch.get_num_threads()
    size = f"{image.shape[3]}x{image.shape[2]}"
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        theirs = torch.from_numpy(session.run(None, {"image": image.numpy()})[0])
    except Exception as error:  # its errors share no base class
        raise UnweatherError(f"ONNX Runtime fails at {size}: {error}") from error
    # Not one factor for all the pixels, which a layer norm would take out again.
    jitter = torch.randn(image.shape, generator=torch.Generator().manual_seed(0)) * 2**-20
    with torch.no_grad():
        ours, jittered = module(image), module(image + jitter)
    agreement = metrics.psnr(theirs, ours).min().item() if theirs.shape == ours.shape else 0
    # A network that sorts can agree with another runtime no better than with itself.
    if not agreement >= min(_AGREEMENT, metrics.psnr(jittered, ours).min().item() - 10):
        raise UnweatherError(f"ONNX Runtime agrees to {agreement:.0f} dB alone at {size}")
    return agreement


def _picture(channels: int, batch: int, height: int, width: int) -> Tensor:
    random = torch.Generator().manual_seed(0)
    scene = F.interpolate(torch.rand(batch, channels, 6, 6, generator=random), (height, width))
    return 0.8 * scene + 0.2 * torch.rand(scene.shape, generator=random)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own insides."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
