"""Writing files so that a crash or a full disk never leaves half of one."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from unweather.errors import FileError


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    partial = path.with_name(f".unweather-{secrets.token_hex(6)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise FileError(f"{path}: cannot be written: {error.strerror}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_partial_files(folder: Path) -> None:
    """Those that a killed process left. Only for a folder that nothing else is writing to."""
    for partial in folder.glob(".unweather-*.partial"):
        partial.unlink(missing_ok=True)
