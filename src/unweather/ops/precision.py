"""Keeping sums, angles and sort keys out of half precision."""

from contextlib import AbstractContextManager

import torch
from torch import Tensor


def precise_type(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def precise(x: Tensor) -> Tensor:
    """x in at least float32."""
    return x.to(precise_type(x))


def without_autocast(x: Tensor) -> AbstractContextManager[object]:
    kind = "cpu" if x.is_meta else x.device.type
    context: AbstractContextManager[object] = torch.autocast(kind, enabled=False)
    return context


def comparable(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Both in at least float32. Broadcasting one against the other would hide a mistake."""
    if a.shape != b.shape:
        raise ValueError(f"cannot compare {tuple(a.shape)} with {tuple(b.shape)}")
    return precise(a), precise(b)
