"""Scores, kept together with what is needed to compare them."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

from unweather.tables import Cell, Table

_COLUMNS = {
    "psnr": ("PSNR", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "input_psnr": ("input PSNR", ".2f"),
    "input_ssim": ("input SSIM", ".4f"),
    "top1": ("top-1 %", ".2f"),
    "top5": ("top-5 %", ".2f"),
}


@dataclass(frozen=True)
class Scores:
    """Each measure's mean over the images is an attribute: `psnr`, `ssim`, `input_psnr` and
    `input_ssim` for a restorer, or `top1` and `top5` for a classifier.

    Attributes:
        images: Each image's name, and its measures.
        fingerprint: Of the pixels that went in. Scores with different ones cannot be compared.
    """

    images: dict[str, dict[str, float]]
    protocol: str
    fingerprint: str

    @property
    def count(self) -> int:
        return len(self.images)

    @property
    def means(self) -> dict[str, float]:
        rows = list(self.images.values())
        return {measure: fmean(row[measure] for row in rows) for measure in rows[0]}

    def __getattr__(self, measure: str) -> float:
        if measure not in _COLUMNS or measure not in self.means:
            raise AttributeError(measure)
        return self.means[measure]

    def __str__(self) -> str:
        return self.table().render("text").rstrip()

    def as_dict(self) -> dict[str, Any]:
        method = {"count": self.count, "protocol": self.protocol, "fingerprint": self.fingerprint}
        images = [{"name": name, **row} for name, row in self.images.items()]
        return self.means | method | {"images": images}

    def table(self, per_image: bool = False) -> Table:
        named = [*(self.images.items() if per_image else ()), ("mean", self.means)]
        rows: list[list[Cell]] = [[name, *row.values()] for name, row in named]
        columns = {"image": ""} | dict(_COLUMNS[measure] for measure in self.means)
        images = f"{self.count} image{'s' * (self.count != 1)}"
        return Table(columns, rows, f"{images}, fingerprint {self.fingerprint}. {self.protocol}.")
