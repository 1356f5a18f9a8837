"""Training from a recipe."""

from unweather.training.recipe import Recipe
from unweather.training.recipe_files import load_recipe
from unweather.training.trainer import train

__all__ = ["Recipe", "load_recipe", "train"]
