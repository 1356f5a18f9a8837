"""Paired differences, with Student's interval."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np


class Difference(NamedTuple):
    """The 95% interval is `mean` ± `margin`."""

    mean: float
    margin: float


def paired_difference(values: Sequence[float], baseline: Sequence[float]) -> Difference:
    gaps = [value - base for value, base in zip(values, baseline, strict=True)]
    return Difference(fmean(gaps), t_quantile(len(gaps) - 1) * stdev(gaps) / math.sqrt(len(gaps)))


def t_quantile(freedom: int) -> float:
    """The t that holds 95% between -t and t. With t = √n tan θ, θ's density is cos(θ)^(n - 1).

    >>> round(t_quantile(2), 3)
    4.303
    """
    edges = np.linspace(0, np.pi / 2, 100_001)
    below = (np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1)).cumsum()
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * below[-1], below, edges[1:]))
