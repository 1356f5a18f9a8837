"""From the inputs on a command line to the files to write."""

import glob
import os
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from unweather import extras, media
from unweather.cli import terminal
from unweather.errors import UsageError
from unweather.media.table import BY_SUFFIX
from unweather.media.video import CONTAINERS, is_video


class Job(NamedTuple):
    source: Path
    target: Path


def plan(
    inputs: list[Path], output: str | None, tag: str, lossless: bool = False, videos: bool = False
) -> list[Job]:
    """Without `output`, `photo.jpg` becomes `photo.TAG.jpg`. A folder is mirrored under it."""
    inputs = [path for given in inputs for path in _expand(given)]
    if output is not None and _names_a_file(output, inputs):
        if len(inputs) > 1 or inputs[0].is_dir():
            raise UsageError(f"{output}: one file cannot hold several inputs; give -o a folder")
        media.check_conversion(inputs[0], Path(output))
        jobs = [Job(inputs[0], Path(output))]
    else:
        jobs = [
            Job(source, _tagged(source, tag) if output is None else output / name)
            for given in inputs
            for source, name in _sources(given, output, tag, videos)
        ]
        jobs = _as_lossless(jobs) if lossless else jobs
    return list(dict.fromkeys(jobs))


def _expand(given: Path) -> list[Path]:
    """Windows's shells leave wildcards to the program."""
    wild = not os.path.exists(given) and re.search(r"[*?]", str(given))
    return (wild and sorted(map(Path, glob.glob(str(given))))) or [given]


def _tagged(source: Path, tag: str) -> Path:
    format = None if source.suffix else media.format_of(source)
    suffix = format.suffixes[0] if format else source.suffix
    return source.parent / f"{source.stem}.{tag}{suffix}"


def _as_lossless(jobs: list[Job]) -> list[Job]:
    """`a.jpg` becomes `a.png`, or `a.jpg.png` if another input is called `a` too."""
    stems = Counter(job.target.with_suffix("") for job in set(jobs) if job.target.name)

    def as_png(target: Path) -> Path:
        alone = stems[target.with_suffix("")] == 1
        return target.with_name(f"{target.stem if alone else target.name}.png")

    return [
        Job(source, as_png(target) if media.is_lossy(source) else target) for source, target in jobs
    ]


def _names_a_file(output: str, inputs: list[Path]) -> bool:
    if output == "-" or Path(output).name.lower() in BY_SUFFIX:
        raise UsageError(f"-o {output}: give the name of a file or a folder")
    if output.endswith(("/", os.sep)) or os.path.isdir(output):
        return False
    suffix = Path(output).suffix.lower()
    one_file = len(inputs) == 1 and not os.path.isdir(inputs[0])
    return (
        suffix in BY_SUFFIX
        or suffix in CONTAINERS
        or os.path.exists(output)
        or (one_file and suffix[1:2].isalpha())
    )


def _sources(given: Path, output: str | None, tag: str, videos: bool) -> list[tuple[Path, Path]]:
    """Each picture with its name under the output folder. Earlier outputs are not inputs."""
    if not os.path.isdir(given):
        return [(given, Path(given.name))]
    found = [
        path for path in media.find_pictures(given, videos) if not path.stem.endswith(f".{tag}")
    ]
    if (advice := extras.missing("video")) and any(map(is_video, found)):
        terminal.say(f"{given}: its videos are passed over, as {advice}")
        found = [path for path in found if not is_video(path)]
    if output is not None and given.resolve() in (inner := Path(output).resolve()).parents:
        found = [path for path in found if inner not in path.resolve().parents]
    return [(path, path.relative_to(given)) for path in found] or [(given, Path(given.name))]


def check_targets(jobs: list[Job]) -> None:
    jobs = [job for job in jobs if not os.path.isdir(job.source)]
    sources = {_identity(job.source) for job in jobs if os.path.exists(job.source)}
    writers: dict[object, Path] = {}
    for source, target in jobs:
        if _identity(target) in sources:
            raise UsageError(f"{target}: an input is never written over; name another output")
        other = writers.setdefault(os.path.normcase(os.path.realpath(target)), source)
        if _identity(other) != _identity(source):
            raise UsageError(f"{other} and {source} would both become {target}; run them apart")


def _identity(path: Path) -> object:
    """Equal for two names of one file, through links or in another case."""
    real = os.path.realpath(path)
    try:
        status = os.stat(real)
    except OSError:
        return real
    return (status.st_dev, status.st_ino) if status.st_ino else real
