"""The pictures of a training run: surveyed once, and then read as needed through a cache."""

import hashlib
import json
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from unweather import media
from unweather.data.pages import colours_of
from unweather.media import Pixels
from unweather.storage import write_atomically

_THUMBNAIL = 16
_READ_AHEAD = 8


class Facts(NamedTuple):
    stamp: str
    height: int
    width: int
    thumbnail: str  # grey bytes, in hexadecimal


class Library:
    """Keeps at most `budget` bytes of decoded pictures, so that a set may be larger than memory."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.facts: dict[Path, Facts] = {}
        self._cache: OrderedDict[Path, Pixels] = OrderedDict()
        self._used = 0

    def __getstate__(self) -> dict[str, Any]:
        """A worker process fills a cache of its own."""
        return vars(self) | {"_cache": OrderedDict(), "_used": 0}

    def __getitem__(self, path: Path) -> Pixels:
        if path in self._cache:
            self._cache.move_to_end(path)
            return self._cache[path]
        return self._keep(path, _read(path))

    def size(self, path: Path) -> tuple[int, int]:
        return self.facts[path].height, self.facts[path].width

    def survey(self, paths: Iterable[Path], index: Path) -> None:
        """Read every picture that the index does not know, so that a bad one is found now."""
        known = {}
        with suppress(OSError, ValueError, TypeError):
            known = {Path(name): Facts(*row) for name, row in json.loads(index.read_text()).items()}
        stamps = {path: _stamp(path) for path in paths}
        self.facts = {p: known[p] for p in stamps if p in known and known[p].stamp == stamps[p]}
        new = [path for path in stamps if path not in self.facts]
        with ThreadPoolExecutor() as pool:
            for start in range(0, len(new), _READ_AHEAD):
                batch = new[start : start + _READ_AHEAD]
                for path, (pixels, thumbnail) in zip(batch, pool.map(_look_at, batch), strict=True):
                    height, width, _ = self._keep(path, pixels).shape
                    self.facts[path] = Facts(stamps[path], height, width, thumbnail)

    def fingerprint(self) -> str:
        """Changes when a picture is added, removed or visibly changed, but not when it is moved."""
        looks = sorted(facts[1:] for facts in self.facts.values())
        return hashlib.sha256(json.dumps(looks).encode()).hexdigest()[:12]

    def save_index(self, index: Path) -> None:
        rows = {str(path): facts for path, facts in self.facts.items()}
        write_atomically(index, json.dumps(rows).encode())

    def repeats(self, these: Sequence[Path], those: Sequence[Path]) -> list[tuple[Path, Path]]:
        """Each of these that is also among those: renamed, resaved, resized, turned or mirrored."""
        others = self._thumbnails(those).reshape(len(those), -1)
        lengths, found = (others**2).sum(1), []
        for path, thumbnail in zip(these, self._thumbnails(these), strict=True):
            turns = [np.rot90(side, turn) for side in (thumbnail, thumbnail.T) for turn in range(4)]
            views = np.reshape(turns, (8, -1))
            distances = (lengths - 2 * views @ others.T).min(0) + (thumbnail**2).sum()
            # Against its own contrast, or all dark or plain pictures would look alike.
            if distances.min() <= min(9, thumbnail.var() / 400) * thumbnail.size:
                found.append((path, those[distances.argmin()]))
        return found

    def _thumbnails(self, paths: Sequence[Path]) -> Pixels:
        data = bytes.fromhex("".join(self.facts[path].thumbnail for path in paths))
        return np.frombuffer(data, np.uint8).reshape(-1, _THUMBNAIL, _THUMBNAIL).astype(np.float64)

    def _keep(self, path: Path, pixels: Pixels) -> Pixels:
        self._cache[path] = pixels
        self._used += pixels.nbytes
        while self._used > self.budget:
            self._used -= self._cache.popitem(last=False)[1].nbytes
        return pixels


def _read(path: Path) -> Pixels:
    return colours_of(media.read(path).pages[0])


def _look_at(path: Path) -> tuple[Pixels, str]:
    pixels = _read(path)
    green = PIL.Image.fromarray(media.to_float(pixels[..., pixels.shape[2] // 2]))
    small = np.asarray(green.resize((_THUMBNAIL, _THUMBNAIL), PIL.Image.Resampling.BILINEAR))
    return pixels, media.from_float(small, np.dtype(np.uint8)).tobytes().hex()


def _stamp(path: Path) -> str:
    with suppress(OSError):  # reading it will say what is wrong
        status = path.stat()
        return f"{status.st_size} {status.st_mtime_ns}"
    return ""
