from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from unweather import extras
from unweather.cli import options, terminal
from unweather.errors import UsageError


def export(
    model: options.Model,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    fix: options.Fix = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a restorer as ONNX, or any checkpoint that can be read as safetensors.

    Args:
        output: A file that ends in .onnx or .safetensors.
    """
    suffix = output.suffix.lower()
    if suffix not in (".onnx", ".safetensors"):
        raise UsageError(f"{output}: not a format that can be written; use .onnx or .safetensors")
    if suffix == ".onnx":
        extras.require("onnx")
    elif fix:
        raise UsageError("--fix is built into ONNX alone; with safetensors, give it to restore")

    from unweather import checkpoints, exporting
    from unweather.cli import planning

    source = checkpoints.locate(model)
    planning.check_targets([planning.Job(source, output)])
    if output.exists() and not overwrite:
        terminal.say(f"{output}: skipped, as it exists; --overwrite replaces it")
        return
    if suffix == ".onnx":
        agreement = exporting.export_onnx(source, output, fix=fix)
        terminal.say(f"ONNX Runtime agrees with PyTorch to {agreement:.0f} dB at other sizes")
    else:
        checkpoints.save_model(checkpoints.load_model(source), output)
    terminal.print_path(output)
