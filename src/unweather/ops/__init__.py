"""Tensor maths. Every fast kernel sits behind a function that also has a plain PyTorch form."""

from unweather.ops.dct import dct2, dct_basis, idct2
from unweather.ops.gradients import (
    edge_code,
    hog,
    hog_descriptor,
    hog_features,
    orientation_code,
    sobel,
)
from unweather.ops.kernels import fast_kernels
from unweather.ops.mixing import mix_shapes
from unweather.ops.ordering import Order
from unweather.ops.padding import mirrored, pad_to_multiple
from unweather.ops.precision import comparable, precise, precise_type
from unweather.ops.residual import residual_block
from unweather.ops.resizing import enlarge

__all__ = [
    "Order",
    "comparable",
    "dct2",
    "dct_basis",
    "edge_code",
    "enlarge",
    "fast_kernels",
    "hog",
    "hog_descriptor",
    "hog_features",
    "idct2",
    "mirrored",
    "mix_shapes",
    "orientation_code",
    "pad_to_multiple",
    "precise",
    "precise_type",
    "residual_block",
    "sobel",
]
