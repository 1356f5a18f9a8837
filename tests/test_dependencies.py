"""A plain install has all that the package imports, and relies on nothing that comes by luck."""

import ast
import re
import sys
import tomllib
from itertools import chain
from pathlib import Path

from helpers import FILES
from runs import python

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
# Modules that have another name than what installs them.
BROUGHT_BY = {"PIL": "pillow", "llvmlite": "numba", "starlette": "gradio"}


def names(requirements):
    return {re.match(r"[\w-]+", each)[0].replace("-", "_") for each in requirements}


def test_every_import_is_declared():
    imported = set()
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    needed = {BROUGHT_BY.get(name, name) for name in imported - sys.stdlib_module_names}
    extras = [
        each
        for key, group in PROJECT["optional-dependencies"].items()
        if key != "dev"
        for each in group
    ]
    assert needed - names([PROJECT["name"], *PROJECT["dependencies"], *extras]) == set()


def test_a_photo_is_restored_without_any_extra(tmp_path):
    absent = names(chain(*PROJECT["optional-dependencies"].values())) - {PROJECT["name"]}
    absent |= {"scipy", "skimage", "starlette", "torchvision"}
    hide = f"import sys; sys.modules.update(dict.fromkeys({sorted(absent)}))"
    source = FILES / "good" / "jpeg_baseline.jpg"
    done = python(
        "-c", f"{hide}; from unweather.cli import main; main()", "restore", source, "-o", tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert (tmp_path / source.name).exists()
