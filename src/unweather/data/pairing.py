"""Finding which damaged picture belongs to which clean one. Never by the order of the files."""

import csv
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from unweather import media
from unweather.errors import FileError, UsageError, some_of
from unweather.media.table import BY_SUFFIX

_INPUT_WORDS = {
    *("input", "inputs", "low", "lq", "lr", "degraded", "source", "data", "real", "noisy"),
    *("blur", "blurry", "blurred", "rain", "rainy", "haze", "hazy", "snow", "synthetic"),
}
_TARGET_WORDS = {
    *("target", "targets", "gt", "groundtruth", "high", "hq", "hr", "mean"),
    *("clean", "clear", "sharp", "norain", "normal"),
}
_OUR_TAGS = (".restored", ".degraded")
_Key = tuple[str, ...]


class Pair(NamedTuple):
    """A clean picture alone has no `damaged`."""

    name: str
    damaged: Path | None
    clean: Path


def find_clean(folder: Path) -> list[Pair]:
    return [Pair(path.relative_to(folder).as_posix(), None, path) for path in _pictures(folder)]


def clean_side(source: Path) -> list[Pair]:
    """The pictures to damage on the fly: of a set of pairs, only the clean ones."""
    try:
        paths = sorted({pair.clean for pair in find_pairs(source)})
    except UsageError:
        if source.is_file() or (source.is_dir() and all(_role_folders(source))):
            raise
        return find_clean(source)
    root = os.path.commonpath([path.absolute().parent for path in paths])
    return [Pair(path.absolute().relative_to(root).as_posix(), None, path) for path in paths]


def find_pairs(source: Path) -> list[Pair]:
    """From a folder, or a text file with an input and a target on each line."""
    if source.is_file():
        return _read_list(source)
    inputs, targets = _role_folders(source) if source.is_dir() else ([], [])
    if len(inputs) > 1 or len(targets) > 1:
        names = some_of(folder.name for folder in inputs + targets)
        raise UsageError(f"{source}: cannot tell which of {names} to pair; use a list file")
    if inputs and targets:
        return match_folders(inputs[0], targets[0])
    paths = _pictures(source)
    clean = {path for path in paths if _TARGET_WORDS & set(_words(path.relative_to(source)))}
    if not clean or len(clean) == len(paths):
        raise UsageError(
            f"{source}: no pairs in it; expected folders such as input/ and target/, or names such "
            "as rain-1 and norain-1. Clean pictures need a spec of damage"
        )
    return _match(source, [path for path in paths if path not in clean], source, sorted(clean))


def match_folders(inputs: Path, targets: Path) -> list[Pair]:
    return _match(inputs, _pictures(inputs), targets, _pictures(targets))


def _pictures(folder: Path) -> list[Path]:
    """Without the results that our commands have put beside their inputs."""
    paths = media.find_pictures(folder)
    stems = {path.with_suffix("") for path in paths}
    paths = [
        path
        for path in paths
        if not (path.stem.endswith(_OUR_TAGS) and path.with_suffix("").with_suffix("") in stems)
    ]
    if not paths:
        raise UsageError(
            f"{folder}: {'no pictures in it' if folder.is_dir() else 'no such folder'}"
        )
    return paths


def _role_folders(source: Path) -> tuple[list[Path], list[Path]]:
    named = {path: re.sub(r"\W|_", "", path.name.lower()) for path in sorted(source.iterdir())}
    inputs, targets = (
        [path for path, name in named.items() if name in words and path.is_dir()]
        for words in (_INPUT_WORDS, _TARGET_WORDS)
    )
    return inputs, targets


def _name(relative: Path) -> _Key:
    return (unicodedata.normalize("NFC", relative.with_suffix("").as_posix()),)


def _words(relative: Path) -> _Key:
    return tuple(re.findall(r"\d+|[^\W\d_]+", _name(relative)[0].lower()))


def _subject(relative: Path) -> _Key:
    """The name without its role, its scale (`x2`), our own tags and leading zeros."""
    unscaled = relative.with_stem(re.sub(r"(?<=[\d_])[xX][234]$", "", relative.stem))
    roles = _INPUT_WORDS | _TARGET_WORDS | {tag[1:] for tag in _OUR_TAGS}
    return tuple(word.lstrip("0") for word in _words(unscaled) if word not in roles)


def _beginnings(key: _Key) -> Iterable[_Key]:
    return (key[:length] for length in range(len(key) - 1, 0, -1))


# How a name is read, and which targets' names an input may then have. One rule serves a whole set.
_RULES: tuple[tuple[Callable[[Path], _Key], Callable[[_Key], Iterable[_Key]]], ...] = (
    (_name, lambda key: [key]),
    (_subject, lambda key: [key]),
    (_subject, _beginnings),
)


def _match(
    input_root: Path, inputs: list[Path], target_root: Path, targets: list[Path]
) -> list[Pair]:
    attempts = []
    for read, candidates in _RULES:
        by_key = defaultdict(list)
        for path in targets:
            by_key[read(path.relative_to(target_root))].append(path)
        keys = {path: candidates(read(path.relative_to(input_root))) for path in inputs}
        attempts.append(
            {path: next((by_key[k] for k in keys[path] if k in by_key), []) for path in inputs}
        )
    found = max(attempts, key=lambda attempt: sum(map(bool, attempt.values())))

    used = {target for matches in found.values() for target in matches}
    names = {path: path.relative_to(input_root).as_posix() for path in inputs}
    problems: dict[str, list[object]] = {
        "no target for": [names[path] for path in inputs if not found[path]],
        "no input for": [path.relative_to(target_root) for path in targets if path not in used],
        "more than one target for": [
            f"{names[path]} ({some_of(match.name for match in matches)})"
            for path, matches in found.items()
            if matches[1:]
        ],
    }
    if any(problems.values()):
        said = "; ".join(f"{what} {some_of(which)}" for what, which in problems.items() if which)
        raise UsageError(
            f"{os.path.commonpath([input_root.absolute(), target_root.absolute()])}: {said}"
        )
    return [Pair(names[path], path, found[path][0]) for path in inputs]


def _read_list(source: Path) -> list[Pair]:
    try:
        lines = source.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise FileError(f"{source}: not a list of pairs in UTF-8 text ({error})") from error
    pairs: dict[Path, Pair] = {}
    target_first = False
    for number, line in enumerate(lines, 1):
        if line.lstrip().startswith("#"):
            continue
        names = _split(line.strip())
        pictures = [name for name in names if Path(name).suffix.lower() in BY_SUFFIX]
        if not names or not (pairs or pictures):  # an empty row, or a heading
            roles = [name.lower() for name in names if name.lower() in _INPUT_WORDS | _TARGET_WORDS]
            if roles[1:]:
                target_first = roles[0] in _TARGET_WORDS
            continue
        if len(pictures) != 2:
            raise UsageError(f"{source}, line {number}: expected an input picture and a target")
        if target_first:
            pictures.reverse()
        damaged, clean = (source.parent / name.replace("\\", "/") for name in pictures)
        if missing := [path for path in (damaged, clean) if not os.path.isfile(path)]:
            raise UsageError(f"{source}, line {number}: no such file: {some_of(missing)}")
        if damaged in pairs:
            raise UsageError(f"{source}, line {number}: {pictures[0]} is listed twice")
        pairs[damaged] = Pair(pictures[0].replace("\\", "/"), damaged, clean)
    if not pairs:
        raise UsageError(f"{source}: no pairs in it; each line names an input and a target")
    return list(pairs.values())


def _split(line: str) -> list[str]:
    """At whichever separator leaves the most names of pictures: a name may hold the others."""
    cuts = (
        [cell.strip() for cell in next(csv.reader([line], delimiter=mark, skipinitialspace=True))]
        for mark in "\t;, "
    )
    best = max(
        cuts,
        key=lambda cells: (
            sum(Path(cell).suffix.lower() in BY_SUFFIX for cell in cells),
            len(cells) == 2,
        ),
    )
    return [cell for cell in best if cell.strip(",;")]
