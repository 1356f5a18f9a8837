from typing import Annotated

from cyclopts import Parameter

from unweather import extras
from unweather.cli import options


def demo(
    *,
    port: int = 7860,
    model: Annotated[
        list[str] | None, Parameter(help="More weights to offer. May be repeated.")
    ] = None,
    memory: options.Memory = None,
    device: options.Device = None,
    precision: options.Precision = None,
) -> None:
    """Open a page on this machine alone, to drop a photo on and compare the result.

    Args:
        port: Of the page, at 127.0.0.1.
    """
    extras.require("demo")

    from unweather import demo, hardware

    hardware.keep_freed_memory()
    models = list(dict.fromkeys([*(model or ()), "priornet"]))
    demo.serve(models, port, memory=memory, device=device, precision=precision)
