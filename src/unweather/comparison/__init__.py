"""Telling whether a change helps, over several seeds."""

from unweather.comparison.results import Comparison
from unweather.comparison.runs import compare

__all__ = ["Comparison", "compare"]
