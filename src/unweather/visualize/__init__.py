"""Pictures of what the priors and the attention see."""

from unweather.visualize.inspection import inspect

__all__ = ["inspect"]
