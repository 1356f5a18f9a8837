"""TIFF's directories of tags, which EXIF uses too. Values stay raw, so none is reinterpreted."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

SHORT, LONG, RATIONAL, UNDEFINED, LONG8 = 3, 4, 5, 7, 16

# For each type, the bytes in a number and the numbers in a value.
_SIZES = {
    **dict.fromkeys((1, 2, 6, 7), (1, 1)),
    **dict.fromkeys((3, 8), (2, 1)),
    **dict.fromkeys((4, 9, 11, 13), (4, 1)),
    **dict.fromkeys((5, 10), (4, 2)),
    **dict.fromkeys((12, 16, 17, 18), (8, 1)),
}
# The tags that point to the EXIF and GPS directories, and from EXIF to the interoperability one.
_POINTERS: dict[int | None, tuple[int, ...]] = {None: (34665, 34853), 34665: (40965,)}


class Tag(NamedTuple):
    """`data` is little-endian. A pointer has the directory that it points to instead."""

    type: int
    data: bytes = b""
    directory: Directory | None = None

    @classmethod
    def of(cls, type: int, *numbers: int) -> Tag:
        return cls(type, np.array(numbers, f"<u{_SIZES[type][0]}").tobytes())

    def numbers(self) -> list[int]:
        numbers: list[int] = np.frombuffer(self.data, f"<u{_SIZES[self.type][0]}").tolist()
        return numbers


Directory = dict[int, Tag]


def number(directory: Directory, tag: int, default: int) -> int:
    return next(iter(directory[tag].numbers()), default) if tag in directory else default


class _Layout(NamedTuple):
    length: struct.Struct
    entry: struct.Struct
    offset: struct.Struct

    @classmethod
    def of(cls, order: str, big: bool) -> _Layout:
        codes = ("Q", "HHQ8s", "Q") if big else ("H", "HHI4s", "I")
        return cls(*(struct.Struct(order + code) for code in codes))


class Located(NamedTuple):
    """A directory, and where in the file its link to the next one lies."""

    tags: Directory
    link_at: int


def read(data: bytes) -> Iterator[Located]:
    """The chain of directories. Raises `struct.error` where one lies past the end."""
    order = "<" if data[:2] == b"II" else ">"
    layout = _Layout.of(order, big=b"+" in data[2:4])
    link_at, seen = layout.offset.size, {0}
    while (start := layout.offset.unpack_from(data, link_at)[0]) not in seen:
        seen.add(start)
        found = _read_directory(data, start, order, layout, None)
        link_at = found.link_at
        yield found


def _read_directory(
    data: bytes, start: int, order: str, layout: _Layout, parent: int | None
) -> Located:
    tags: Directory = {}
    at = start + layout.length.size
    for _ in range(layout.length.unpack_from(data, start)[0]):
        code, type, count, value = layout.entry.unpack_from(data, at)
        at += layout.entry.size
        width, per_value = _SIZES.get(type, (0, 0))
        size = width * per_value * count
        if size > len(value):
            (offset,) = layout.offset.unpack(value)
            value = data[offset : offset + size]
        if not 0 < size <= len(value):
            continue  # as other readers do: one bad tag should not cost the rest
        tag = Tag(
            type, np.frombuffer(value[:size], f"{order}u{width}").astype(f"<u{width}").tobytes()
        )
        if code in _POINTERS.get(parent, ()):
            try:
                inner = _read_directory(data, tag.numbers()[0] or len(data), order, layout, code)
            except struct.error, OverflowError:
                continue
            tag = Tag(LONG, b"", inner.tags)
        tags[code] = tag
    return Located(tags, at)


class Writer:
    """Builds a little-endian TIFF structure, one page after another."""

    def __init__(self, big: bool = False) -> None:
        self._layout = _Layout.of("<", big)
        self._link_at = self._layout.offset.size
        self.offset_type = LONG8 if big else LONG
        self.data = bytearray(b"II+\0\x08\0\0\0" + bytes(8) if big else b"II*\0" + bytes(4))

    def add_bytes(self, data: bytes, aligned: bool = True) -> int:
        self.data += bytes(aligned and len(self.data) % 2)
        self.data += data
        return len(self.data) - len(data)

    def add_page(self, tags: Directory) -> None:
        self._layout.offset.pack_into(self.data, self._link_at, self._add_directory(tags))
        self._link_at = len(self.data) - self._layout.offset.size

    def _add_directory(self, tags: Directory) -> int:
        length, entry, offset = self._layout
        entries = [length.pack(len(tags))]
        for code, tag in sorted(tags.items()):
            if tag.directory is not None:
                tag = Tag.of(self.offset_type, self._add_directory(tag.directory))
            width, per_value = _SIZES[tag.type]
            fits = len(tag.data) <= offset.size
            value = tag.data if fits else offset.pack(self.add_bytes(tag.data))
            entries.append(entry.pack(code, tag.type, len(tag.data) // (width * per_value), value))
        return self.add_bytes(b"".join(entries) + offset.pack(0))
