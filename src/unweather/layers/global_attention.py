"""Attention over all tokens, with a bias that is never held whole."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

_BIAS_VALUES = 2**24


def attend_globally(
    query: Tensor, key: Tensor, value: Tensor, bias_for: Callable[[slice], Tensor], **options: Any
) -> Tensor:
    """As `scaled_dot_product_attention` on (B, heads, N, d), for some of the queries at a time.

    `bias_for` gives the bias of those queries. In training it is called again in the backward pass.
    """

    def attend(rows: slice) -> Tensor:
        bias = bias_for(rows).to(query.dtype)
        return F.scaled_dot_product_attention(query[:, :, rows], key, value, bias, **options)

    batch, heads, count, _ = query.shape
    step = max(1, _BIAS_VALUES // (batch * heads * count))
    if step >= count:
        return attend(slice(0, count))
    parts = [slice(start, min(count, start + step)) for start in range(0, count, step)]
    if torch.is_grad_enabled():
        return torch.cat([checkpoint(attend, rows, use_reentrant=False) for rows in parts], 2)
    return torch.cat([attend(rows) for rows in parts], 2)
