"""Printing or saving a table."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from unweather.cli import terminal
from unweather.errors import UsageError
from unweather.storage import write_atomically
from unweather.tables import SUFFIXES, Table

Style = Annotated[
    Literal["text", "json", "csv", "markdown", "latex"], Parameter(help="How the table is written.")
]
Output = Annotated[
    Path | None, Parameter(alias="-o", help="Save it, as .json, .csv, .md, .tex or .txt.")
]


def choose_style(style: str, as_json: bool, output: Path | None, keep: Path) -> str:
    if output is None:
        return "json" if as_json else style
    if output.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{output}: not a format that can be written; use {' '.join(SUFFIXES)}")
    if output.exists() and keep.exists() and output.samefile(keep):
        raise UsageError(f"{output}: an input is never written over; name another output")
    return SUFFIXES[output.suffix.lower()]


def deliver(table: Table, details: dict[str, Any], style: str, output: Path | None = None) -> None:
    text = json.dumps(details) + "\n" if style == "json" else table.render(style)
    if output is None:
        print(text, end="")
    else:
        write_atomically(output, text.encode())
        terminal.print_path(output)
