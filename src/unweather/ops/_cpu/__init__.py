"""Numba kernels. None checks its bounds: the op that calls it has checked the shapes."""
