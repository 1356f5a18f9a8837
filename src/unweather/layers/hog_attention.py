"""Attention with a position bias that turns with the edges of the image."""

from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from unweather import ops
from unweather.layers.biased_attention import attend_globally
from unweather.layers.hog_bias import HogBias, guide_from_features
from unweather.layers.parts import check_heads, check_positive, divisors, is_hooked, linear
from unweather.layers.windows import Windows


class HogAttention(nn.Module):
    """softmax(q kᵀ / √d + b) v, where b is a `HogBias`.

    A pixel on an edge can learn to attend along that edge, and flat regions get plain attention.
    Maps (B, C, H, W) of any size to the same shape. Normalisation and the residual connection are
    left to the caller.

    Args:
        heads: By default the most that keeps each at least 32 wide.
        window: The side of the windows. With None every pixel attends to all, which takes time in
            the square of their number, but not memory.
        bins: Orientations, or 0 for attention without the prior.
        shift: Moves the windows down and right, as every other layer of a Swin does.
        form, radius: As for `HogBias`.

    >>> import torch
    >>> HogAttention(24)(torch.rand(1, 24, 5, 11), image=torch.rand(1, 3, 20, 44)).shape
    torch.Size([1, 24, 5, 11])
    """

    def __init__(
        self,
        channels: int,
        heads: int | None = None,
        window: int | None = 8,
        bins: int = 8,
        *,
        shift: int = 0,
        form: str = "learned",
        radius: int | None = None,
    ) -> None:
        super().__init__()
        check_positive(channels=channels, window=window)
        if not 0 <= shift < (window or 1):
            raise ValueError(f"shift must be from 0 to less than the window, not {shift}")
        if heads is None:
            heads = max(count for count in divisors(channels) if count <= max(1, channels // 32))
        check_heads(channels, heads)
        self.heads, self.window, self.bins, self.shift = heads, window, bins, shift
        self.qkv = nn.Linear(channels, 3 * channels)
        self.prior = HogBias(heads, window, bins, form=form, radius=radius) if bins else None
        self.project = nn.Linear(channels, channels)

    def forward(
        self, x: Tensor, image: Tensor | None = None, *, histogram: Tensor | None = None
    ) -> Tensor:
        """The guide is `image` at any size, or failing that x, which guides far less well.

        Layers of one level can share a `histogram` instead: `prior.describe` of the image at x's
        size, which for the learned form is `ops.hog`.
        """
        codes = self._codes(x, image, histogram)
        attend = self._in_windows if self.window else self._over_all
        return attend(x.permute(0, 2, 3, 1), codes).permute(0, 3, 1, 2)

    def _codes(self, x: Tensor, image: Tensor | None, histogram: Tensor | None) -> Tensor | None:
        if self.prior is None:
            return None
        if histogram is None and image is None:
            histogram = self.prior.describe(guide_from_features(x))
        elif histogram is None and image is not None:
            histogram = self.prior.describe(
                F.adaptive_avg_pool2d(image.detach(), (x.shape[2], x.shape[3]))
            )
        assert histogram is not None
        if histogram.shape != (expected := (x.shape[0], self.prior.channels, *x.shape[2:])):
            raise ValueError(f"the histogram is {tuple(histogram.shape)}, not {expected}")
        return histogram.permute(0, 2, 3, 1)

    def _in_windows(self, x: Tensor, codes: Tensor | None) -> Tensor:
        windows = Windows(x.shape[1], x.shape[2], self.window or 0, self.shift)
        qkv, regions = linear(self.qkv, windows.cut(x)), windows.regions(x.shape[0], x.device)
        if self.prior is None or codes is None:
            bias = x.new_zeros(1, 1, windows.side**2, windows.side**2)
        elif regions is None and self.prior.form == "learned" and not is_hooked(self.prior):
            query, key = self.prior.tables_by_pair()
            assert key is not None
            mixed = ops.attend_with_tables(qkv, windows.cut(codes).to(key.dtype), query, key)
            return windows.merge(linear(self.project, mixed))
        else:
            bias = self.prior(windows.cut(codes))
        mixed = ops.attend_in_heads(qkv, self.heads, ops.keep_apart(bias.to(qkv.dtype), regions))
        return windows.merge(linear(self.project, mixed))

    def _over_all(self, x: Tensor, codes: Tensor | None) -> Tensor:
        qkv = linear(self.qkv, x.flatten(1, 2))
        if self.prior is None or codes is None:
            mixed = ops.attend_in_heads(qkv, self.heads, None)
        else:
            query, key, value = qkv.unflatten(2, (3 * self.heads, -1)).transpose(1, 2).chunk(3, 1)
            bias_for = partial(self.prior, codes.flatten(1, 2), (x.shape[1], x.shape[2]))
            mixed = attend_globally(query, key, value, bias_for).transpose(1, 2).flatten(2)
        return linear(self.project, mixed).reshape(x.shape)
