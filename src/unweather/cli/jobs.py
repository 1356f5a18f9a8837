"""From the inputs on a command line to the files to write, and the loop over them."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from unweather import media
from unweather.cli import terminal
from unweather.errors import FileError, UnweatherError, UsageError
from unweather.media.table import BY_SUFFIX


class Job(NamedTuple):
    source: Path
    target: Path


def plan(inputs: list[Path], output: str | None, tag: str, lossless: bool = False) -> list[Job]:
    """Without `output`, `photo.jpg` becomes `photo.TAG.jpg`. A folder is mirrored under it."""
    if output is not None and _names_a_file(output, inputs):
        if len(inputs) > 1 or inputs[0].is_dir():
            raise UsageError(f"{output}: one file cannot hold several inputs; give -o a folder")
        if Path(output).suffix.lower() != inputs[0].suffix.lower():
            media.format_for(Path(output))
        jobs = [Job(inputs[0], Path(output))]
    else:
        jobs = [
            Job(
                source,
                source.with_stem(f"{source.stem}.{tag}") if output is None else output / name,
            )
            for given in inputs
            for source, name in _sources(given, output, tag)
        ]
        if lossless:
            jobs = [
                job._replace(target=job.target.with_suffix(".png"))
                if media.is_lossy(job.source)
                else job
                for job in jobs
            ]
    jobs = list(dict.fromkeys(jobs))
    check_targets(jobs)
    return jobs


def run(jobs: list[Job], work: Callable[[Job, media.Progress], None], overwrite: bool) -> int:
    """A file that fails is named, and the rest go on. Returns the exit status."""
    status = 0
    with terminal.progress_bar(len(jobs)) as show:
        for index, job in enumerate(jobs):

            def report(share: float, before: int = index, name: str = job.source.name) -> None:
                show(before + share, name)

            if os.path.exists(job.source) and os.path.exists(job.target) and not overwrite:
                terminal.say(f"{job.target}: skipped, as it exists; --overwrite replaces it")
                continue
            try:
                report(0)
                work(job, report)
                terminal.print_path(job.target)
            except UnweatherError as error:
                terminal.complain(error)
                status = 1
            except MemoryError:
                terminal.complain(FileError(f"{job.source}: too large for this machine's memory"))
                status = 1
    return status


def _names_a_file(output: str, inputs: list[Path]) -> bool:
    if output.endswith(("/", os.sep)) or os.path.isdir(output):
        return False
    suffix = Path(output).suffix.lower()
    one_file = len(inputs) == 1 and not os.path.isdir(inputs[0])
    return suffix in BY_SUFFIX or os.path.exists(output) or (one_file and suffix[1:].isalpha())


def _sources(given: Path, output: str | None, tag: str) -> list[tuple[Path, Path]]:
    """Each picture with its name under the output folder. Earlier outputs are not inputs."""
    if not os.path.isdir(given):
        return [(given, Path(given.name))]
    found = [path for path in media.find_pictures(given) if not path.stem.endswith(f".{tag}")]
    if output is not None and given.resolve() in (inner := Path(output).resolve()).parents:
        found = [path for path in found if inner not in path.resolve().parents]
    if not found:
        raise UsageError(f"{given}: no pictures in it")
    return [(path, path.relative_to(given)) for path in found]


def check_targets(jobs: list[Job]) -> None:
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
