"""A bias for window attention that each query mixes from a few shapes."""

import torch
from torch import Tensor

from unweather.ops.kernels import suit_kernels

# Less work than this does not repay loading the kernel.
_KERNEL_FROM = 2**18


def mix_shapes(
    amounts: Tensor, shapes: Tensor, base: Tensor | None = None, overwrite: bool = False
) -> Tensor:
    """base[w, h, i, j] + Σ_s amounts[w, i, h, s] shapes[i, s, j], as (windows, heads, N, N).

    `base` is broadcast. With `overwrite`, inference may write the result over it.
    """
    windows, places, heads, count = amounts.shape
    size = (windows, heads, places, places)
    overwrite = overwrite and not torch.is_grad_enabled()
    if base is not None and _suits_kernel(amounts, shapes, base):
        from unweather.ops._cpu.running import use_threads
        from unweather.ops._cpu.shapes import mix

        out = base if overwrite and base.shape == size else base.new_empty(size)
        use_threads(windows * heads)
        mix(*(t.detach().numpy() for t in (out, base, amounts.contiguous(), shapes.contiguous())))
        return out
    bias = amounts.transpose(0, 1).reshape(places, -1, count).bmm(shapes)
    bias = bias.view(places, windows, heads, places).permute(1, 2, 0, 3)
    if base is None:
        return bias
    return base.add_(bias) if overwrite and base.shape == size else base + bias.to(base)


def _suits_kernel(amounts: Tensor, shapes: Tensor, base: Tensor) -> bool:
    if torch.compiler.is_compiling() or torch.is_grad_enabled():
        return False
    windows, places, heads, _ = amounts.shape
    # The kernel checks no bounds, so a wrong shape must go to PyTorch and fail there.
    return (
        places % 16 == 0
        and (amounts.shape[3], *shapes.shape) == (6, places, 6, places)
        and base.shape in [(w, h, places, places) for w in (1, windows) for h in (1, heads)]
        and base.is_contiguous()
        and suit_kernels(amounts, shapes, base, worth=windows * heads * places**2 >= _KERNEL_FROM)
    )
