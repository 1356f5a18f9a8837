"""Triton kernels for inference on CUDA. They compute in float32, whatever the maps hold."""
