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
from unweather.media.rewriting import Change, Progress, Rewrite, check_conversion

__all__ = [
    "MAX_PIXELS",
    "Change",
    "Page",
    "Picture",
    "Pixels",
    "Progress",
    "Rewrite",
    "check_conversion",
    "find_pictures",
    "format_for",
    "format_of",
    "from_float",
    "full_scale",
    "is_lossy",
    "read",
    "to_float",
    "write",
]
