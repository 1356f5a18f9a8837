import json as json_module

from rich.console import Console
from rich.table import Column, Table

from unweather.cli import options


def models(*, json: options.Json = False) -> None:
    """List the networks, and the weights that have a name."""
    from unweather.checkpoints import WEIGHTS
    from unweather.models.overview import OVERVIEW

    networks = {name: row._asdict() for name, row in OVERVIEW.items()}
    weights = {
        name: {
            "network": entry.network,
            "bytes": entry.size,
            "licence": entry.licence,
            "source": entry.source,
            "trained_for": entry.trained_for,
        }
        for name, entry in WEIGHTS.items()
    }
    if json:
        print(json_module.dumps({"networks": networks, "weights": weights}))
        return
    numbers = (Column(title, justify="right") for title in ("Parameters", "GMAC"))
    first = Table(Column("Network", no_wrap=True), *numbers, "Made for", box=None)
    for name, row in OVERVIEW.items():
        first.add_row(name, f"{row.parameters:,}", f"{row.gmac:.1f}", row.made_for)
    size = Column("MB", justify="right")
    second = Table(
        Column("Weights", no_wrap=True), size, "Licence", "From", "Trained for", box=None
    )
    for name, entry in WEIGHTS.items():
        megabytes = f"{entry.size / 1e6:.1f}"
        second.add_row(name, megabytes, entry.licence, entry.source, entry.trained_for)
    note = " GMAC is for 256x256, or 224x224 for a classifier. The networks' code is MIT.\n"
    Console(highlight=False).print(first, note, second)
