"""Finding the attention inside a layer as it runs, so that the host's own code stays in charge."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from unweather import ops
from unweather.errors import UsageError
from unweather.inject.hosts import Size
from unweather.layers import HogBias
from unweather.layers.biased_attention import attend_biased, attend_globally

SOFTMAXES = (F.softmax, torch.softmax, Tensor.softmax)
_SCORES_AT_ONCE = 2**21
_MOST_EXTRA_TOKENS = 8
MOST_MASKED_TOKENS = 4096


class Interception(TorchFunctionMode):
    """Adds the bias of `codes`, from `by_token`, to each attention that is made within it."""

    def __init__(self, name: str, prior: HogBias, codes: Tensor, grid: Size) -> None:
        super().__init__()
        self.name, self.prior, self.codes, self.grid = name, prior, codes, grid
        if prior.window:
            self.bias_of = prior.for_windows()
        self.done = 0  # a host may take its windows a few at a time

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention:
            return self._fused(*args, **kwargs)
        if func is F.multi_head_attention_forward:
            return func(*args, **self._for_multihead(args[0], args[1], kwargs))
        if func in SOFTMAXES and args[0].dim() == 4 and args[0].shape[1] == self.prior.heads:
            return self._softmax(func, *args, **kwargs)
        if func is Tensor.unflatten:  # `torch.compile` cannot follow the method from here
            return torch.unflatten(*args, **kwargs)
        return func(*args, **kwargs)

    def attend(self, qkv: Tensor, bias: Tensor, regions: Tensor | None) -> Tensor:
        """`ops.attend_with_bias`, with the prior."""
        codes = self._take(qkv.shape[0], *bias.shape[2:])
        if self.prior.form == "smooth":
            return ops.attend_with_bias(qkv, bias, regions, self.prior.shaped(codes))
        return ops.attend_with_bias(qkv, self.bias_of(codes, bias), regions)

    def check_done(self) -> None:
        if self.done != self.codes.shape[0]:
            self._refuse(f"it attended in {self.done} windows or maps, not {self.codes.shape[0]}")

    def _softmax(
        self, func: Callable[..., Tensor], scores: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        codes = self._take(scores.shape[0], scores.shape[2], scores.shape[3])

        def plain() -> Tensor:
            return func(self._biased(scores, codes), *args, **kwargs)

        if self.prior.window and self.prior.form == "smooth" and _over_keys(*args, **kwargs):
            return ops.softmax_with_shapes(scores, self.prior.shaped(codes), plain)
        return plain()

    def _biased(self, scores: Tensor, codes: Tensor) -> Tensor:
        if not self.prior.window:
            return scores + self._over_grid(codes, scores.shape[2], slice(0, scores.shape[2])).to(
                scores
            )
        if torch.is_grad_enabled() or torch.compiler.is_compiling():
            return self.bias_of(codes, scores)
        most = _SCORES_AT_ONCE * (1 if scores.is_cpu else 16)
        if scores.numel() <= most:
            return self.bias_of(codes, scores, overwrite=True)
        step = max(1, most // scores[0].numel())
        for part, its_codes in zip(scores.split(step), codes.split(step), strict=True):
            if (biased := self.bias_of(its_codes, part, overwrite=True)) is not part:
                part.copy_(biased)
        return scores

    def _fused(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        **options: Any,
    ) -> Tensor:
        if is_causal or query.dim() != 4 or query.shape[1] != self.prior.heads:
            self._refuse(f"its attention is causal, or has not {self.prior.heads} heads")
        count = query.shape[2]
        codes, mask = self._take(query.shape[0], count, key.shape[2]), _additive(attn_mask, query)
        if self.prior.window:
            bias = self.bias_of(codes, mask).to(query.dtype)
            return attend_biased(query, key, value, bias, dropout_p=dropout_p, **options)

        def bias_for(rows: slice) -> Tensor:
            bias = self._over_grid(codes, count, rows)
            if mask is None:
                return bias
            return bias + mask.expand(*mask.shape[:-2], count, count)[..., rows, :]

        return attend_globally(query, key, value, bias_for, dropout_p=dropout_p, **options)

    def _for_multihead(self, query: Tensor, key: Tensor, options: dict[str, Any]) -> dict[str, Any]:
        count, batch = query.shape[0], query.shape[1] if query.dim() == 3 else 1
        if count > MOST_MASKED_TOKENS:
            raise UsageError(
                f"{self.name}: nn.MultiheadAttention needs the whole bias at once, so the limit is "
                f"{MOST_MASKED_TOKENS} tokens, not {count}; use unweather.layers.HogAttention"
            )
        codes = self._take(batch, count, key.shape[0])
        bias = (
            self.bias_of(codes)
            if self.prior.window
            else self._over_grid(codes, count, slice(0, count))
        )
        bias, mask = bias.flatten(0, 1).to(query.dtype), options.get("attn_mask")
        # The module has made its mask additive already. The hint would have the bias ignored.
        return options | {"attn_mask": bias if mask is None else bias + mask, "is_causal": False}

    def _over_grid(self, codes: Tensor, count: int, rows: slice) -> Tensor:
        """For those of `count` tokens, of which the first few may lie on no grid."""
        extra = count - codes.shape[1]
        start, stop = max(0, rows.start - extra), max(0, rows.stop - extra)
        bias = self.prior(codes, self.grid, slice(start, stop))
        return F.pad(bias, (extra, 0, rows.stop - rows.start - (stop - start), 0))

    def _take(self, count: int, queries: int, keys: int) -> Tensor:
        extra, most = queries - self.codes.shape[1], 0 if self.prior.window else _MOST_EXTRA_TOKENS
        whole_line = extra > 2 and extra in self.grid  # as a host that pads would add
        if queries != keys or whole_line or not 0 <= extra <= most:
            self._refuse(f"{queries} tokens attend to {keys}, where {self.codes.shape[1]} should")
        self.done += count
        if self.done > self.codes.shape[0]:
            self.check_done()
        return self.codes[self.done - count : self.done]

    def _refuse(self, cause: str) -> None:
        height, width = self.grid
        raise UsageError(f"{self.name} does not fit a grid of {height}x{width} tokens: {cause}")


def _over_keys(dim: int | None = None, dtype: torch.dtype | None = None, **options: Any) -> bool:
    """Whether those arguments ask for the usual softmax."""
    return dim in (-1, 3) and dtype in (None, torch.float32) and "out" not in options


def _additive(mask: Tensor | None, like: Tensor) -> Tensor | None:
    if mask is None or mask.is_floating_point():
        return mask
    return torch.zeros_like(mask, dtype=like.dtype).masked_fill(~mask, -torch.inf)
