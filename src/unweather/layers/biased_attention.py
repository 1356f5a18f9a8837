"""`scaled_dot_product_attention` with a bias that is learned, and may be too large to hold."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from unweather.ops import precise

_BIAS_VALUES = 2**24


class _GradientToBias(torch.autograd.Function):
    """Passes the attention's output through, and gives the bias its gradient."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, bias: Tensor, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(output, bias, *inputs)
        return output.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        output, bias, query, key, value = map(precise, ctx.saved_tensors)
        gradient = precise(gradients[0])
        weights = (query @ key.mT + bias).softmax(-1)
        to_scores = weights * (gradient @ value.mT - (gradient * output).sum(-1, keepdim=True))
        return gradients[0], to_scores.sum_to_size(bias.shape), None, None, None


def attend_biased(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, **options: Any
) -> Tensor:
    """With a bias of zero, this gives the very bits that no bias gives.

    On a CPU, PyTorch would change to another kernel for a bias that needs a gradient.
    """
    if (
        not (bias.requires_grad and bias.is_cpu)
        or options.get("dropout_p")
        or key.shape[1] != query.shape[1]
    ):
        return F.scaled_dot_product_attention(query, key, value, bias, **options)
    output = F.scaled_dot_product_attention(query, key, value, bias.detach(), **options)
    scaled = query.detach() * (options.get("scale") or query.shape[3] ** -0.5)
    result: Tensor = _GradientToBias.apply(output, bias, scaled, key.detach(), value.detach())  # type: ignore[no-untyped-call]
    return result


def attend_globally(
    query: Tensor, key: Tensor, value: Tensor, bias_for: Callable[[slice], Tensor], **options: Any
) -> Tensor:
    """As `scaled_dot_product_attention` on (B, heads, N, d), for some of the queries at a time.

    `bias_for` gives the bias of those queries. In training it is called again in the backward pass.
    """

    def attend(rows: slice) -> Tensor:
        bias = bias_for(rows).to(query.dtype)
        return attend_biased(query[:, :, rows], key, value, bias, **options)

    batch, heads, count, _ = query.shape
    step = max(1, _BIAS_VALUES // (batch * heads * count))
    if step >= count:
        return attend(slice(0, count))
    parts = [slice(start, min(count, start + step)) for start in range(0, count, step)]
    if torch.is_grad_enabled():
        return torch.cat([checkpoint(attend, rows, use_reentrant=False) for rows in parts], 2)
    return torch.cat([attend(rows) for rows in parts], 2)
