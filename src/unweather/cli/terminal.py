"""Results go to standard output; messages and progress go to standard error."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from unweather.tables import plain


def speaks() -> bool:
    """Under torchrun, the first process speaks for all."""
    return os.environ.get("RANK", "0") == "0"


def say(message: object) -> None:
    print(plain(message), file=sys.stderr, flush=True)


def complain(error: Exception) -> None:
    say(f"unweather: {error}")


def print_path(path: Path) -> None:
    """Exact bytes for a script that reads them, and something safe to show for a person."""
    if sys.stdout.isatty():
        print(plain(path))
    else:
        try:
            sys.stdout.buffer.write(os.fsencode(path) + b"\n")
            sys.stdout.flush()
        except BrokenPipeError:  # nobody reads the names any more, but the work still counts
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def progress_bar(total: float) -> Iterator[Callable[[float, str], None]]:
    """Yields a function of the amount that is done and a label. Only a terminal gets the bar."""
    console = Console(stderr=True)
    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    with Progress(
        *columns,
        console=console,
        transient=True,
        disable=not (console.is_terminal and speaks()),
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, text: bar.update(task, completed=done, description=plain(text))


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def showing_logs() -> Iterator[None]:
    logger, handler = logging.getLogger("unweather"), _Handler()
    logger.setLevel(logging.INFO if speaks() else logging.ERROR)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
