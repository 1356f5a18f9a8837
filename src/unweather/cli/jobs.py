"""The loop over files. One thread reads the next and one writes the last, beside the work."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from unweather import media
from unweather.cli import terminal
from unweather.cli.planning import Job, check_targets
from unweather.errors import FileError, UnweatherError
from unweather.storage import remove_partial_files


class Work(Protocol):
    def apply(self, progress: media.Progress) -> None: ...
    def finish(self) -> None: ...


def run(jobs: list[Job], begin: Callable[[Job], Work], overwrite: bool) -> int:
    """A file that fails is named, and the rest go on. Returns the exit status."""
    jobs = _still_to_do(jobs, overwrite)
    remove_partial_files(job.target for job in jobs)
    failed: list[Job] = []

    def read(job: Job) -> Work:
        if os.path.isdir(job.source):
            raise FileError(f"{job.source}: no pictures in it")
        return begin(job)

    def attempt(job: Job, step: Callable[[], object]) -> bool:
        try:
            step()
            return True
        except UnweatherError as error:
            terminal.complain(error)
        except MemoryError:
            terminal.complain(FileError(f"{job.source}: too large for this machine's memory"))
        failed.append(job)
        return False

    def write(job: Job, work: Work) -> None:
        if attempt(job, work.finish):
            terminal.print_path(job.target)

    # Large files take longer, so their bytes tell the time left better than their number does.
    weights = [_size(job) + 10_000 for job in jobs]
    with (
        terminal.progress_bar(sum(weights)) as show,
        ThreadPoolExecutor(1) as reader,
        ThreadPoolExecutor(1) as writer,
    ):
        done, reading = 0, [reader.submit(read, job) for job in jobs[:1]]
        written: Future[None] | None = None
        for index, (job, weight) in enumerate(zip(jobs, weights, strict=True), 1):
            current = reading.pop()
            reading += [reader.submit(read, each) for each in jobs[index : index + 1]]
            label = f"{index}/{len(jobs)} " * (len(jobs) > 1) + job.source.name

            def report(
                share: float, before: int = done, whole: int = weight, text: str = label
            ) -> None:
                show(before + share * whole, text)

            report(0)
            applied = attempt(job, lambda: current.result().apply(report))  # noqa: B023
            if written:
                written.result()
            written = writer.submit(write, job, current.result()) if applied else None
            done += weight
        if written:
            written.result()
    return int(bool(failed))


def _still_to_do(jobs: list[Job], overwrite: bool) -> list[Job]:
    if not overwrite:
        # The second time, `*.jpg` also names what the first time wrote.
        earlier = {job.target for job in jobs if job.target != job.source}
        jobs = [job for job in jobs if job.source not in earlier]
    check_targets(jobs)
    rank, count = (int(os.environ.get(name, 1)) for name in ("RANK", "WORLD_SIZE"))
    if "RANK" in os.environ and count > 1:
        terminal.say(
            f"process {rank} of {count} takes {len(jobs[rank::count])} of {len(jobs)} files"
        )
        jobs = jobs[rank::count]
    existing = [
        job
        for job in jobs
        if os.path.isfile(job.source) and os.path.exists(job.target) and not overwrite
    ]
    if existing:
        others = f" and {len(existing) - 1} more" * (len(existing) > 1)
        cause = (
            "they exist; --overwrite replaces them"
            if others
            else "it exists; --overwrite replaces it"
        )
        terminal.say(f"{existing[0].target}{others}: skipped, as {cause}")
    skipped = set(existing)
    return [job for job in jobs if job not in skipped]


def _size(job: Job) -> int:
    return os.path.getsize(job.source) if os.path.isfile(job.source) else 0
