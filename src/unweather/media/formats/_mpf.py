"""The index of pictures that follow a JPEG (CIPA DC-007): HDR gain maps, depth maps, previews."""

import struct
from typing import NamedTuple

PREFIX = b"MPF\0"
_COUNT_TAG, _ENTRIES_TAG = 0xB001, 0xB002
_PREVIEW = 0x01


class _Index(NamedTuple):
    entry: struct.Struct
    entries_at: int
    entries: list[tuple[int, int, int, int]]  # kind, size, offset, dependants
    order: str
    tags_at: dict[int, int]


def _parse(segment: bytes) -> _Index:
    base = len(PREFIX)
    order = "<" if segment.startswith(b"II", base) else ">"
    start = base + struct.unpack_from(order + "I", segment, base + 4)[0]
    (count,) = struct.unpack_from(order + "H", segment, start)
    places = range(start + 2, start + 2 + 12 * count, 12)
    tags_at = {struct.unpack_from(order + "H", segment, at)[0]: at for at in places}
    size, offset = struct.unpack_from(order + "II", segment, tags_at[_ENTRIES_TAG] + 4)
    entry, at = struct.Struct(order + "4I"), base + offset
    return _Index(entry, at, list(entry.iter_unpack(segment[at : at + size])), order, tags_at)


def _with_entries(segment: bytes, index: _Index, entries: list[tuple[int, ...]]) -> bytes:
    edited = bytearray(segment)
    for place, entry in enumerate(entries):
        index.entry.pack_into(edited, index.entries_at + 16 * place, *entry)
    struct.pack_into(index.order + "I", edited, index.tags_at[_COUNT_TAG] + 8, len(entries))
    struct.pack_into(index.order + "I", edited, index.tags_at[_ENTRIES_TAG] + 4, 16 * len(entries))
    return bytes(edited)


def without_previews(segment: bytes, at: int, file: bytes, end: int) -> tuple[bytes | None, bytes]:
    """The index, with offsets counted from `end`, and all that follows `end` but the previews."""
    trailer = file[end:]
    try:
        index = _parse(segment)
        (kind, *_), *others = index.entries
        entries: list[tuple[int, ...]] = [(kind, 0, 0, 0)]
        removed = 0
        for kind, size, offset, _ in sorted(others, key=lambda entry: entry[2]):
            start = at + len(PREFIX) + offset - end - removed
            if start < 0 or not trailer.startswith(b"\xff\xd8", start):
                continue  # an editor has already cut it off
            if kind >> 16 & 0xFF == _PREVIEW:
                trailer, removed = trailer[:start] + trailer[start + size :], removed + size
            else:
                entries.append((kind, size, start, 0))
        return _with_entries(segment, index, entries) if entries[1:] else None, trailer
    except struct.error, KeyError, ValueError:
        return None, trailer


def relocated(segment: bytes, at: int, end: int) -> bytes:
    """That index, for a segment whose data lies `at` in a picture of `end` bytes."""
    index = _parse(segment)
    (kind, *_), *others = index.entries
    shift = end - at - len(PREFIX)
    moved = [(other, size, offset + shift, 0) for other, size, offset, _ in others]
    return _with_entries(segment, index, [(kind, end, 0, 0), *moved])
