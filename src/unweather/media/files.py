"""Pictures to and from files."""

import os
import struct
from contextlib import suppress
from pathlib import Path

from unweather.errors import FileError, UsageError
from unweather.media.conversion import convert
from unweather.media.formats import _vips
from unweather.media.picture import Picture, Refused
from unweather.media.table import BY_SUFFIX, FORMATS, Format
from unweather.media.video import CONTAINERS
from unweather.storage import write_atomically

# What the libraries and our own parsers raise for bytes that make no sense.
_CODEC_ERRORS = (
    *(_vips.Error, struct.error, OSError, EOFError, SyntaxError),
    *(ValueError, LookupError, OverflowError, RuntimeError),
)


def read(path: str | os.PathLike[str]) -> Picture:
    """Decode a file, whose format is told by its content. A file that is not whole is refused."""
    try:
        with open(path, "rb") as file:
            head = file.read(64)
            format = _recognise(head)
            data = head + file.read()
        try:
            return format.codec.decode(data)
        except _CODEC_ERRORS as error:
            cause = f"truncated or damaged {format.name} ({_detail(error)}); get a whole copy"
            raise Refused(cause) from error
    except Refused as error:
        raise FileError(f"{path}: {error}") from error
    except OSError as error:
        raise FileError(f"{path}: cannot be read: {error.strerror}") from error


def write(
    picture: Picture, path: str | os.PathLike[str], format: str | None = None, mode: int = 0o666
) -> None:
    """Write atomically, in the format that the suffix names unless `format` does."""
    target = FORMATS[format] if format else format_for(Path(path))
    try:
        if max(max(page.pixels.shape[:2]) for page in picture.pages) > target.longest_side:
            raise Refused(f"{target.name} ends at {target.longest_side} pixels; write .tif instead")
        content = target.codec.encode(convert(picture, target))
    except Refused as error:
        raise FileError(f"{path}: {error}") from error
    except _CODEC_ERRORS as error:
        raise FileError(f"{path}: cannot be coded as {target.name} ({_detail(error)})") from error
    write_atomically(Path(path), content, mode)


def format_for(path: Path) -> Format:
    if path.suffix.lower() not in BY_SUFFIX:
        usual = " ".join(format.suffixes[0] for format in FORMATS.values())
        raise UsageError(f"{path}: not a format that can be written; use one of {usual}")
    return BY_SUFFIX[path.suffix.lower()]


def format_of(path: Path) -> Format | None:
    """By its content. None for anything else: reading it will say what is wrong."""
    with suppress(OSError, Refused), path.open("rb") as file:
        return _recognise(file.read(64))
    return None


def is_lossy(path: Path) -> bool:
    """Whether new pixels would change by being written in this file's format."""
    format = format_of(path)
    with suppress(FileError):
        if format is FORMATS["WEBP"]:
            return not read(path).pages[0].native["lossless"]
    return format is not None and format.name in ("JPEG", "GIF", "AVIF", "HEIC")


def find_pictures(folder: Path, videos: bool = False) -> list[Path]:
    """The pictures in a folder and below it, by their suffixes, without hidden ones and clutter."""

    def fail(error: OSError) -> None:
        raise FileError(f"{error.filename}: cannot be read: {error.strerror}") from error

    found = []
    for place, folders, files in (
        os.walk(folder, onerror=fail, followlinks=True) if folder.is_dir() else ()
    ):
        here = Path(place)
        above = {path.resolve() for path in (here, *here.parents)}  # a link to these is a loop
        folders[:] = [
            name for name in folders if _is_wanted(name) and (here / name).resolve() not in above
        ]
        found += [here / name for name in files if _is_wanted(name)]
    # More files that end in .ts are TypeScript than video.
    suffixes = BY_SUFFIX.keys() | (CONTAINERS.keys() - {".ts"} if videos else set())
    return sorted(path for path in found if path.suffix.lower() in suffixes)


def _is_wanted(name: str) -> bool:
    return not name.startswith(".") and name not in ("@eaDir", "__MACOSX", "$RECYCLE.BIN")


def _recognise(head: bytes) -> Format:
    for format in FORMATS.values():
        if format.matches(head):
            return format
    if not head:
        raise Refused("the file is empty")
    if head.startswith(b"\0\x05\x16\x07"):
        raise Refused("not an image, but a macOS sidecar (AppleDouble); use the file without '._'")
    raise Refused(f"not an image in a known format ({', '.join(FORMATS)})")


def _detail(error: Exception) -> str:
    lines = (getattr(error, "detail", "") or str(error)).strip().splitlines()
    return lines[0].strip() if lines else type(error).__name__
