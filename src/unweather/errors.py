"""The errors that a user can cause. Each message is one line: the thing, the cause, the way out."""

from collections.abc import Iterable
from difflib import get_close_matches


class UnweatherError(Exception):
    """An input or a run failed."""


class UsageError(UnweatherError, ValueError):
    """An option, name, spec or recipe is wrong."""


class FileError(UnweatherError, OSError):
    """A file cannot be read or written."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    known = list(known)
    close = get_close_matches(name.lower(), known, n=1)
    way_out = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
    return UsageError(f"unknown {kind} {name!r}; {way_out}")


def some_of(names: Iterable[object], most: int = 8) -> str:
    names = list(names)
    return ", ".join(map(str, names[:most])) + f" and {len(names) - most} more" * (
        len(names) > most
    )
