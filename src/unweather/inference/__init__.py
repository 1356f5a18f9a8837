"""Running a network on images of any size and kind."""

from unweather.inference.restorer import Restorer, restore

__all__ = ["Restorer", "restore"]
