"""Tensor maths. Every fast kernel sits behind a function that also has a plain PyTorch form."""

from unweather.ops.hog import hog, orientation_code, sobel
from unweather.ops.padding import pad_to_multiple
from unweather.ops.residual import fast_kernels, residual_block

__all__ = ["fast_kernels", "hog", "orientation_code", "pad_to_multiple", "residual_block", "sobel"]
