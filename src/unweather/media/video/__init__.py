"""Video, through PyAV. Only `is_video` can be imported without it."""

from pathlib import Path

# By suffix, FFmpeg's name for the container.
CONTAINERS = {
    ".mp4": "mp4",
    ".m4v": "mp4",
    ".mov": "mov",
    ".mkv": "matroska",
    ".webm": "webm",
    ".avi": "avi",
    ".ts": "mpegts",
    ".mts": "mpegts",
    ".m2ts": "mpegts",
}


def is_video(path: Path) -> bool:
    return path.suffix.lower() in CONTAINERS
