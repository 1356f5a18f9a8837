"""The packages that only some features need."""

from importlib.util import find_spec

from unweather.errors import UsageError

# For each extra: what it is for, and its packages by the names that they are imported under.
_EXTRAS = {
    "video": ("video", {"av": '"av>=18"'}),
    "demo": ("the page", {"gradio": '"gradio>=6"'}),
    "onnx": ("ONNX", {name: name for name in ("onnx", "onnxscript", "onnxruntime")}),
    "plot": ("the plot", {"matplotlib": "matplotlib"}),
}


def missing(extra: str) -> str | None:
    """How to install the extra, unless it is there."""
    purpose, packages = _EXTRAS[extra]
    if all(map(find_spec, packages)):
        return None
    install = f"pip install {' '.join(packages.values())}"
    return f'{purpose} needs the {extra} extra: {install}, or in a clone pip install ".[{extra}]"'


def require(extra: str) -> None:
    if advice := missing(extra):
        raise UsageError(advice)
