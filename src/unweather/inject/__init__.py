"""Adding the HOG prior to the attention of a network that was written without it."""

from unweather.inject.attaching import hog_layers, inject_hog, remove_hog
from unweather.inject.files import load_hog, save_hog
from unweather.inject.guide import guided_by
from unweather.inject.hosts import Layout
from unweather.inject.tuning import hog_groups, hog_warmup

__all__ = [
    "Layout",
    "guided_by",
    "hog_groups",
    "hog_layers",
    "hog_warmup",
    "inject_hog",
    "load_hog",
    "remove_hog",
    "save_hog",
]
