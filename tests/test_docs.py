"""The manual's examples run, its links lead somewhere, and its tables match the code."""

import re
import shutil
from pathlib import Path

import pytest

from unweather.degradations import KINDS
from unweather.training import load_recipe, recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in blocks(page, "python"):
        exec(example, {})
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_example_recipe_is_valid(tmp_path):
    (tmp_path / "a.toml").write_text(blocks(ROOT / "docs/training.md", "toml")[0])
    assert load_recipe(tmp_path / "a.toml").tasks["real"].pairs == tmp_path / "data" / "rain"


def test_every_recipe_key_and_every_usual_range_is_documented():
    keys = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
    for section in recipe._Section.__subclasses__():
        assert [key for key in section.model_fields if not re.search(rf"`\[?{key}\b", keys)] == []
    rows = (ROOT / "docs/degradations.md").read_text(encoding="utf-8")
    for name, kind in KINDS.items():
        (row,) = re.findall(rf"\| `{name}` .*", rows)
        for key, parameter in kind.parameters.items():
            assert f"`{key}` " + "..".join(map(str, dict.fromkeys(parameter.usual))) in row


def test_the_readmes_first_command_writes_what_it_says(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "samples", "samples", ignore=shutil.ignore_patterns("*.restored.*"))
    status, out, lines = command(
        *blocks(PAGES[0], "sh")[0].split("unweather")[1].split(), notes=True
    )
    assert (status, lines) == (0, [])
    assert f"`{Path(out.strip()).as_posix()}`" in PAGES[0].read_text(encoding="utf-8")
