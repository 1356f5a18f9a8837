"""Writing files so that a crash or a full disk never leaves half of one."""

import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from unweather.errors import FileError


@contextmanager
def writing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A hidden file, which takes the path's place if the block ends well."""
    partial = path.with_name(f"{_prefix(path)}-{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"{path}: cannot be written: {error.strerror}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    with writing(path, mode) as file:
        file.write(content)


def remove_partial_files(targets: Iterable[Path]) -> None:
    """Those that a killed process left on its way to these. Nothing else may be writing them."""
    starts = {path.with_name(_prefix(path)) for path in targets if path.name}
    for folder in {start.parent for start in starts}:
        with suppress(OSError):
            for partial in folder.glob(".unweather-*.partial"):
                if partial.with_name(partial.name.rpartition("-")[0]) in starts:
                    partial.unlink()


def _prefix(path: Path) -> str:
    return ".unweather-" + hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]
