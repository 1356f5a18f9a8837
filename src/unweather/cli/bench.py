import json as json_module
import re
from dataclasses import asdict

from unweather.cli import options
from unweather.errors import UsageError


def bench(
    *,
    size: str = "1920x1080",
    repeats: int = 5,
    json: options.Json = False,
    model: options.Model = "priornet",
    memory: options.Memory = None,
    device: options.Device = None,
    precision: options.Precision = None,
) -> None:
    """Time a model beside a network of FFDNet's shape, in the same precision.

    Args:
        size: WIDTHxHEIGHT of the picture, or one number for a square.
        repeats: Timed runs of each. The median counts.
    """
    sides = re.fullmatch(r"([1-9]\d*)(?:[xX]([1-9]\d*))?", size)
    if not sides or repeats < 1:
        raise UsageError("--size reads like 1920x1080, and --repeats is at least 1")

    from unweather import benchmark, hardware
    from unweather.inference import Restorer

    hardware.keep_freed_memory()
    restorer = Restorer(model, memory=memory, device=device, precision=precision)
    report = benchmark.compare(restorer, int(sides[1]), int(sides[2] or sides[1]), repeats)
    if json:
        print(json_module.dumps(asdict(report)))
        return
    print(f"{report.width}x{report.height}, {report.precision}, {report.hardware}")
    print(f"{'':14}{'seconds':>9}{'megapixels/s':>14}{'kMAC/pixel':>12}{'parameters':>12}")
    for name, row in (("model", report.model), ("FFDNet's shape", report.baseline)):
        speed = f"{row.seconds:9.3f}{row.megapixels_per_second:14.2f}"
        print(f"{name:14}{speed}{row.kmac_per_pixel:12.0f}{row.parameters:12,}")
    print(f"The model is {report.speedup:.2f} times as fast.")
