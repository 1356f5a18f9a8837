"""What a comparison found, as a table and a plot."""

import io
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from unweather import extras
from unweather.comparison.statistics import Difference, paired_difference
from unweather.storage import write_atomically
from unweather.tables import Cell, Table, plain


@dataclass(frozen=True)
class Variant:
    """`scores` has, for each validation set, one score for each seed."""

    scores: dict[str, list[float]]
    parameters: int
    kmac_per_pixel: float
    megapixels_per_second: float
    training_seconds: float


@dataclass(frozen=True)
class Comparison:
    """The first variant is the baseline. `measure` is PSNR in dB, or top-1 in percent."""

    variants: dict[str, Variant]
    measure: str
    seeds: list[int]

    @property
    def baseline(self) -> str:
        return next(iter(self.variants))

    def differences(self, name: str) -> dict[str, Difference]:
        base = self.variants[self.baseline].scores
        return {key: paired_difference(self.variants[name].scores[key], base[key]) for key in base}

    def as_dict(self) -> dict[str, Any]:
        details = asdict(self)
        for name, variant in details["variants"].items():
            variant["differences"] = {k: gap._asdict() for k, gap in self.differences(name).items()}
        return details

    def table(self) -> Table:
        columns = {
            "variant": "",
            "set": "",
            self.measure: ".2f",
            "difference": "+.3f",
            "95% low": "+.3f",
            "95% high": "+.3f",
        }
        columns |= {"parameters": ",", "kMAC/pixel": ".1f", "MP/s": ".2f", "training s": ".0f"}
        rows: list[list[Cell]] = [
            [
                *(name, key, fmean(variant.scores[key]), gap, gap - margin, gap + margin),
                *(variant.parameters, variant.kmac_per_pixel, variant.megapixels_per_second),
                variant.training_seconds,
            ]
            for name, variant in self.variants.items()
            for key, (gap, margin) in self.differences(name).items()
        ]
        caption = f"Differences from {self.baseline}, paired over {len(self.seeds)} seeds."
        return Table(columns, rows, caption)

    def plot(self, path: Path) -> None:
        """For each set: each seed's difference, and their mean with its interval."""
        extras.require("plot")
        from matplotlib.figure import Figure

        names, base = list(self.variants)[:0:-1], self.variants[self.baseline].scores
        size = (6.4, (1.1 + 0.35 * len(names)) * len(base))
        figure = Figure(figsize=size, layout="constrained")
        panels = figure.subplots(len(base), squeeze=False, sharex=True)[:, 0]
        for panel, key in zip(panels, base, strict=True):
            for row, name in enumerate(names):
                gap, margin = self.differences(name)[key]
                gaps = [
                    a - b for a, b in zip(self.variants[name].scores[key], base[key], strict=True)
                ]
                panel.errorbar(gap, row, xerr=margin, fmt="o", color="C0", capsize=4)
                panel.plot(gaps, [row] * len(gaps), "|", color="0.3", markersize=9)
            panel.axvline(0, color="0.6", linewidth=1)
            panel.set_yticks(range(len(names)), list(map(plain, names)), parse_math=False)
            panel.set_ylim(-0.6, len(names) - 0.4)
            panel.set_title(plain(key), loc="left", parse_math=False)
        label = (
            f"{self.measure} over {plain(self.baseline)}: each seed, the mean and its 95% interval"
        )
        panels[-1].set_xlabel(label, parse_math=False)
        saved = io.BytesIO()
        figure.savefig(saved, format=path.suffix[1:], dpi=150)
        write_atomically(path, saved.getvalue())
