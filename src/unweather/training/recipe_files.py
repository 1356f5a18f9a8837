"""Reading recipes from TOML, with overrides and variants."""

import os
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pydantic

from unweather.errors import UsageError, unknown_name
from unweather.training.recipe import Recipe, is_named

NAMED = {path.stem: path for path in sorted((Path(__file__).parents[1] / "recipes").glob("*.toml"))}
Source = str | os.PathLike[str]
Values = dict[str, Any]

_DATA = {"photos", "pairs"}
_NOT_INHERITED = {"output", "variants"}


def load_recipe(source: Source, /, variant: str | None = None, **overrides: Any) -> Recipe:
    """A named recipe or a TOML file, with one of its variants and then the overrides merged in.

    A variant gets a folder of its own inside the recipe's output. Paths in a file start from its
    folder; those in a named recipe or an override, from here.
    """
    values = _read(source)
    variants = _take_variants(values, source)
    if variant is not None:
        if variant not in variants:
            raise unknown_name("variant", variant, variants)
        values = merge(values, variants[variant])
        if isinstance(values.get("output"), str):
            values["output"] += "/" + folder_of(variant)
    values = merge(values, _from_here(overrides))
    shared = values.pop("every_task", {})
    if "pairs" in values:
        values.setdefault("tasks", {"pairs": {}})
    try:
        if isinstance(values.get("tasks"), dict):
            tasks = {name: merge(shared, task) for name, task in values["tasks"].items()}
            values["tasks"] = {name: task for name, task in tasks.items() if task is not False}
        folder = None if str(source) in NAMED else Path(source).parent
        return Recipe.model_validate(values, context=folder)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        parts = (str(source), variant, place, first["msg"].removeprefix("Value error, "))
        raise UsageError(": ".join(filter(None, parts))) from None


def variant_names(source: Source, /, **overrides: Any) -> list[str]:
    """Refuses overrides that would undo what sets a variant apart."""
    variants = _take_variants(_read(source), source)
    for name, changes in variants.items():
        if merge(changes, overrides) != merge(overrides, changes):
            raise UsageError(f"{source}: variant {name} sets a key that is overridden too")
    return list(variants)


def _take_variants(values: Values, source: Source) -> Values:
    variants = values.pop("variants", {})
    if not isinstance(variants, dict) or not all(isinstance(v, dict) for v in variants.values()):
        raise UsageError(f"{source}: each variant is a table, such as [variants.wider]")
    return variants


def folder_of(variant: str) -> str:
    """No name can lead out of the output folder."""
    return quote(variant, safe="").replace(".", "%2E")


def parse_setting(setting: str) -> Values:
    """`optimizer.warmup=50` as nested values. Text needs no quotes."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not key or not equals:
        raise UsageError(f"{setting!r} is not a setting such as optimizer.warmup=50")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    *tables, leaf = key.split(".")
    values = {leaf: value}
    for table in reversed(tables):
        values = {table: values}
    return values


def merge(base: Any, changes: Any) -> Any:
    """Tables are merged key by key. `losses`, the data and anything else are replaced."""
    if not isinstance(base, dict) or not isinstance(changes, dict):
        return changes
    replaced = {"losses"} & changes.keys() | (_DATA if _DATA & changes.keys() else set())
    kept = {key: value for key, value in base.items() if key not in replaced}
    return kept | {key: merge(kept.get(key), value) for key, value in changes.items()}


def _read(source: Source) -> Values:
    values = _parse(source)
    if (base := values.pop("base", None)) is None:
        return values
    if str(base) not in NAMED:
        raise unknown_name("base", str(base), NAMED)
    inherited = {key: value for key, value in _read(base).items() if key not in _NOT_INHERITED}
    merged: Values = merge(_from_here(inherited), values)
    return merged


def _parse(source: Source) -> Values:
    try:
        return tomllib.loads(NAMED.get(str(source), Path(source)).read_text(encoding="utf-8-sig"))
    except OSError as error:
        named = ", ".join(NAMED)
        raise UsageError(
            f"{source}: {error.strerror}; give a TOML file or one of {named}"
        ) from error
    except ValueError as error:
        raise UsageError(f"{source}: not TOML in UTF-8: {error}") from error


def _from_here(values: Values) -> Values:
    places = ("photos", "pairs", "output", "init", "backbone", "overlays", "data", "targets")

    def located(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return value if key == "model" else _from_here(value)
        if key in ("init", "backbone") and is_named(value):
            return value
        is_place = key in places and isinstance(value, str | os.PathLike)
        return Path(os.path.expanduser(value)).absolute() if is_place else value

    return {key: located(key, value) for key, value in values.items()}
