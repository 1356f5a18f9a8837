"""Tensor maths. Every fast kernel sits behind a function that also has a plain PyTorch form."""

from unweather.ops.attention import (
    attend_in_heads,
    attend_with_bias,
    attend_with_tables,
    keep_apart,
)
from unweather.ops.bands import in_bands, mean_of
from unweather.ops.channels import (
    Norm,
    add_pointwise,
    affinities,
    cosines,
    mix_rows,
    normed_pointwise,
    pointwise,
    product_of_mixes,
)
from unweather.ops.dct import dct2, dct_basis, idct2
from unweather.ops.dense import convolve_3x3, convolve_squares, linear, residual_block
from unweather.ops.excitation import Filters, excite, squeeze
from unweather.ops.filtering import (
    Contrast,
    compare_spread,
    convolve,
    depthwise,
    gate_pairs,
    gate_scales,
    in_pairs,
    spread,
    spread_in_pairs,
)
from unweather.ops.gradients import (
    edge_code,
    hog,
    hog_descriptor,
    hog_features,
    orientation_code,
    sobel,
)
from unweather.ops.kernels import (
    fast_kernels,
    int16_products,
    is_captured,
    is_eager,
    is_recorded,
    is_watched,
    kernels_for,
    kernels_if,
    may_overwrite,
)
from unweather.ops.memory import reused_memory
from unweather.ops.mixing import Shaped, mix_shapes, mix_tables, softmax_with_shapes
from unweather.ops.ordering import Order
from unweather.ops.padding import mirrored, pad_to_multiple
from unweather.ops.pooled import added, joined, shuffled, unshuffled
from unweather.ops.precision import comparable, precise, precise_type, without_autocast
from unweather.ops.resizing import add_enlarged, enlarge
from unweather.ops.slices import Slicing, attend_over_channels, attend_over_positions
from unweather.ops.votes import direction_votes, rank_cells, weighted_direction

__all__ = [
    "Contrast",
    "Filters",
    "Norm",
    "Order",
    "Shaped",
    "Slicing",
    "add_enlarged",
    "add_pointwise",
    "added",
    "affinities",
    "attend_in_heads",
    "attend_over_channels",
    "attend_over_positions",
    "attend_with_bias",
    "attend_with_tables",
    "comparable",
    "compare_spread",
    "convolve",
    "convolve_3x3",
    "convolve_squares",
    "cosines",
    "dct2",
    "dct_basis",
    "depthwise",
    "direction_votes",
    "edge_code",
    "enlarge",
    "excite",
    "fast_kernels",
    "gate_pairs",
    "gate_scales",
    "hog",
    "hog_descriptor",
    "hog_features",
    "idct2",
    "in_bands",
    "in_pairs",
    "int16_products",
    "is_captured",
    "is_eager",
    "is_recorded",
    "is_watched",
    "joined",
    "keep_apart",
    "kernels_for",
    "kernels_if",
    "linear",
    "may_overwrite",
    "mean_of",
    "mirrored",
    "mix_rows",
    "mix_shapes",
    "mix_tables",
    "normed_pointwise",
    "orientation_code",
    "pad_to_multiple",
    "pointwise",
    "precise",
    "precise_type",
    "product_of_mixes",
    "rank_cells",
    "residual_block",
    "reused_memory",
    "shuffled",
    "sobel",
    "softmax_with_shapes",
    "spread",
    "spread_in_pairs",
    "squeeze",
    "unshuffled",
    "weighted_direction",
    "without_autocast",
]
