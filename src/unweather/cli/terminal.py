"""Results go to standard output; messages and progress go to standard error."""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn


def plain(text: object) -> str:
    """One line that a terminal shows and does not obey, whatever a file is called."""
    return re.sub(r"[\0-\x1f\x7f-\x9f\ud800-\udfff]", lambda odd: ascii(odd[0])[1:-1], str(text))


def say(message: object) -> None:
    print(plain(message), file=sys.stderr, flush=True)


def complain(error: Exception) -> None:
    say(f"unweather: {error}")


def print_path(path: Path) -> None:
    """Exact bytes for a script that reads them, and something safe to show for a person."""
    if sys.stdout.isatty():
        print(plain(path))
    else:
        sys.stdout.buffer.write(os.fsencode(path) + b"\n")
        sys.stdout.flush()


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
        disable=not console.is_terminal,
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
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
