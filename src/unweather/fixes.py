"""The kinds of damage that can be asked for by name."""

from collections.abc import Iterable

from unweather.errors import UsageError, unknown_name

LOCAL_FIXES = ("noise", "jpeg", "blur", "rain", "snow")
COLOUR_FIXES = ("haze", "dark")
FIXES = (*LOCAL_FIXES, *COLOUR_FIXES)
# A night photo is usually meant to be dark.
USUAL_FIXES = tuple(name for name in FIXES if name != "dark")

Fix = str | Iterable[str] | None


def parse_fixes(fix: Fix) -> tuple[str, ...]:
    """Names, or text with commas between them, in the order of `FIXES`. None means the usual.

    >>> parse_fixes("Dark, noise"), parse_fixes(["all"]) == FIXES
    (('noise', 'dark'), True)
    """
    if fix is None:
        return USUAL_FIXES
    parts = [fix] if isinstance(fix, str) else fix
    names = [name for part in parts for name in str(part).lower().replace(",", " ").split()]
    if not names:
        raise UsageError(f"fix names nothing; choose from {', '.join(FIXES)}")
    for name in names:
        if name not in (*FIXES, "all"):
            raise unknown_name("fix", name, (*FIXES, "all"))
    return tuple(name for name in FIXES if name in names or "all" in names)
