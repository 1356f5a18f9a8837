"""Reading and writing pictures so that nothing but their pixels changes."""

from unweather.media.files import find_pictures, format_for, format_of, is_lossy, read, write
from unweather.media.picture import (
    MAX_PIXELS,
    Page,
    Picture,
    Pixels,
    from_float,
    full_scale,
    to_float,
)
from unweather.media.rewriting import Progress, rewrite

__all__ = [
    "MAX_PIXELS",
    "Page",
    "Picture",
    "Pixels",
    "Progress",
    "find_pictures",
    "format_for",
    "format_of",
    "from_float",
    "full_scale",
    "is_lossy",
    "read",
    "rewrite",
    "to_float",
    "write",
]
