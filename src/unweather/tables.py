"""Rows as text, Markdown, LaTeX or CSV. Whatever a cell says, it stays text."""

import csv
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

Cell = str | int | float
SUFFIXES = {".txt": "text", ".md": "markdown", ".tex": "latex", ".csv": "csv", ".json": "json"}
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def plain(text: object) -> str:
    """One line that a terminal shows and does not obey, whatever a file is called."""
    return re.sub(r"[\0-\x1f\x7f-\x9f\ud800-\udfff]", lambda odd: ascii(odd[0])[1:-1], str(text))


class Table(NamedTuple):
    """`columns` has each title's format for numbers. The caption says how they were measured."""

    columns: dict[str, str]
    rows: Sequence[Sequence[Cell]]
    caption: str

    def render(self, style: str) -> str:
        if style == "csv":
            return self._csv()
        escape = {"markdown": _markdown, "latex": _latex}.get(style, str)
        lines = [[escape(plain(title)) for title in self.columns]] + [
            [
                escape(plain(cell)) if isinstance(cell, str) else format(cell, spec)
                for cell, spec in zip(row, self.columns.values(), strict=True)
            ]
            for row in self.rows
        ]
        caption, right = escape(plain(self.caption)), [bool(spec) for spec in self.columns.values()]
        if style == "markdown":
            lines.insert(1, ["--:" if number else "---" for number in right])
            return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{caption}\n"
        if style == "latex":
            head, *body = (" & ".join(line) + r" \\" for line in lines)
            layout = "".join("lr"[number] for number in right)
            parts = [r"\begin{table}", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{layout}}}"]
            return "\n".join([*parts, head, r"\hline", *body, r"\end{tabular}", "\\end{table}\n"])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        specs = [f"{'<>'[number]}{width}" for number, width in zip(right, widths, strict=True)]
        text = "".join(
            "  ".join(map(format, line, specs, strict=True)).rstrip() + "\n" for line in lines
        )
        return f"{text}{caption}\n"

    def _csv(self) -> str:
        saved = io.StringIO()
        writer = csv.writer(saved, lineterminator="\n")
        writer.writerow(map(_not_a_formula, [*self.columns, "method"]))
        writer.writerows(map(_not_a_formula, [*row, self.caption]) for row in self.rows)
        return saved.getvalue()


def _not_a_formula(cell: Cell) -> Cell:
    return re.sub(r"^(?=\s*[=+\-@])", "'", plain(cell)) if isinstance(cell, str) else cell


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", text)


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)
