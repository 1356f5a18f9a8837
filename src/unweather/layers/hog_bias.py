"""A bias for attention that turns with the edges of the image."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unweather import ops
from unweather.layers.parts import check_positive
from unweather.layers.windows import by_pair

FORMS = ("learned", "smooth", "fixed")

_FIXED_RADIUS, _GLOBAL_RADIUS = 4, 7
_SHAPES = 6
# A few numbers must build a bias of several units, at the rate that suits the host's weights.
_SMOOTH_GAIN = 5.0


class _Tables(NamedTuple):
    """(heads, codes, offsets), for the query's codes and for the key's."""

    query: Tensor
    key: Tensor | None = None


class HogBias(nn.Module):
    """The bias b(i, j) for query i and key j. It starts at zero in every form.

    - `learned`: Σ_k h_k(i) Q[head, k, j - i] + h_k(j) R[head, k, j - i], with h from `ops.hog`.
    - `smooth`: the first term alone, with Q made of six smooth shapes, and with h from
      `ops.hog_features`. It has few parameters, and learns sooner.
    - `fixed`: γ m(j) Σ_k s_k(i) w_k |sin ∠(j - i, θ_k)|, with s and m from `ops.edge_code`.

    Args:
        window: The side of the windows, or None for attention over the whole map.
        radius: The bias is zero for keys farther away. By default 4 for the fixed form, and for the
            others the whole window, or 7 if there is none.

    >>> bias = HogBias(heads=2, window=None, form="fixed")
    >>> bias(bias.describe(torch.rand(1, 3, 5, 6)).flatten(2).mT, grid=(5, 6)).shape
    torch.Size([1, 2, 30, 30])
    """

    def __init__(
        self,
        heads: int,
        window: int | None = 8,
        bins: int = 8,
        *,
        form: str = "learned",
        radius: int | None = None,
    ) -> None:
        super().__init__()
        if form not in FORMS:
            raise ValueError(f"form is one of {', '.join(FORMS)}, not {form!r}")
        if radius is None and (form == "fixed" or window is None):
            radius = _FIXED_RADIUS if form == "fixed" else _GLOBAL_RADIUS
        check_positive(heads=heads, bins=bins, window=window, radius=radius)
        self.heads, self.window, self.bins = heads, window, bins
        self.form, self.radius = form, radius
        self.reach = window - 1 if window else radius or 0
        self.channels = bins + {"learned": 0, "smooth": 2, "fixed": 1}[form]
        if form == "learned":
            self.query_table = nn.Parameter(torch.zeros(heads, bins, (2 * self.reach + 1) ** 2))
            self.key_table = nn.Parameter(torch.zeros_like(self.query_table))
        elif form == "smooth":
            self.mixture = nn.Parameter(torch.zeros(heads, self.channels, _SHAPES))
        else:
            self.gain = nn.Parameter(torch.zeros(heads))
            self.bin_weights = nn.Parameter(torch.ones(bins))

    def extra_repr(self) -> str:
        return ", ".join(f"{k}={getattr(self, k)}" for k in ("form", "heads", "window", "bins"))

    def describe(self, guide: Tensor, typical_energy: float | None = None) -> Tensor:
        """The codes that this form reads: (B, C, H, W) to (B, `channels`, H, W)."""
        if self.form == "fixed":
            return ops.edge_code(guide, self.bins)
        describe = ops.hog if self.form == "learned" else ops.hog_features
        return describe(guide, self.bins, typical_energy)

    def forward(
        self, codes: Tensor, grid: tuple[int, int] | None = None, rows: slice | None = None
    ) -> Tensor:
        """From the codes (windows, N, `channels`), in row order, to (windows, heads, N, N).

        With no window, they are those of whole maps whose height and width are `grid`, and `rows`
        may choose some of the queries.
        """
        if self.window:
            return self.for_windows()(codes)
        if grid is None or codes.shape[1:] != (grid[0] * grid[1], self.channels):
            raise ValueError(f"codes of {tuple(codes.shape)} are not those of a grid of {grid}")
        return self._over_grid(codes, grid, rows or slice(None))

    def for_windows(self) -> Callable[..., Tensor]:
        """`forward` for windows, with the tables laid out once for any number of calls.

        The function also takes a `base` to add the bias to, as `ops.mix_shapes` does.
        """
        from_tables = None if self.form == "smooth" else self._from_tables()

        def bias_of(codes: Tensor, base: Tensor | None = None, overwrite: bool = False) -> Tensor:
            if codes.shape[1:] != (expected := ((self.window or 0) ** 2, self.channels)):
                raise ValueError(f"each window's codes are {expected}, not {codes.shape[1:]}")
            if from_tables is None:
                return ops.mix_shapes(*self.shaped(codes), base, overwrite)
            return from_tables(codes) if base is None else base + from_tables(codes).to(base)

        return bias_of

    def shaped(self, codes: Tensor) -> ops.Shaped:
        """The smooth form's bias in windows, as its factors."""
        mixture = self.mixture
        shapes = _paired_shapes if torch.compiler.is_compiling() else _kept_shapes
        table = shapes(self.window or 0, self.radius, mixture.dtype, mixture.device)
        return ops.Shaped(codes, mixture, table)

    def tables_by_pair(self) -> tuple[Tensor, Tensor | None]:
        """For the query's codes and for the key's, as `ops.mix_tables` takes them."""
        query, key = (
            None if table is None else by_pair(table, self.window or 0).permute(2, 1, 0, 3)
            for table in self._tables()
        )
        assert query is not None
        return query, key

    def _from_tables(self) -> Callable[[Tensor], Tensor]:
        query, key = self.tables_by_pair()
        query = query.contiguous()

        def bias_of(codes: Tensor) -> Tensor:
            bias = ops.mix_tables(codes[..., : query.shape[1]].to(query.dtype), query, key)
            return bias * codes[:, None, None, :, -1].to(bias) if self.form == "fixed" else bias

        return bias_of

    def _over_grid(self, codes: Tensor, grid: tuple[int, int], rows: slice) -> Tensor:
        (height, width), tables = grid, self._tables()
        codes, count = codes.to(tables.query.dtype), height * width
        down, across = _offsets(self.reach, codes.device)
        queries = torch.arange(count, device=codes.device)[rows, None]
        y, x = queries // width + down, queries % width + across
        # Neighbours beyond the border go to one more key, which is then cut off.
        keys = torch.where((y >= 0) & (y < height) & (x >= 0) & (x < width), y * width + x, count)
        near = torch.einsum("bik,hko->bhio", codes[:, rows, : tables.query.shape[1]], tables.query)
        if tables.key is not None:
            theirs = F.pad(codes, (0, 0, 0, 1))[:, keys]
            near = near + torch.einsum("biok,hko->bhio", theirs, tables.key)
        if self.form == "fixed":
            near = near * F.pad(codes[..., -1], (0, 1))[:, None, keys].to(near)
        bias = near.new_zeros(*near.shape[:3], count + 1)
        return bias.scatter(3, keys.expand_as(near), near)[..., :count]

    def _tables(self) -> _Tables:
        like = next(self.parameters())
        if self.form == "learned" and self.radius is None:
            return _Tables(self.query_table, self.key_table)
        if self.form == "smooth":
            return _Tables(self.mixture @ _shapes(self.reach, self.radius, like.dtype, like.device))
        down, across = (
            steps.to(ops.precise_type(like)) for steps in _offsets(self.reach, like.device)
        )
        distance = (down**2 + across**2).sqrt()
        within, length = distance <= (self.radius or math.inf), distance.clamp(min=1)
        if self.form == "learned":
            return _Tables(self.query_table * within, self.key_table * within)
        angles = torch.arange(self.bins, device=like.device).to(distance)[:, None] * (
            math.pi / self.bins
        )
        along = (down * angles.cos() - across * angles.sin()).abs() / length * within
        return _Tables(self.gain[:, None, None] * self.bin_weights[:, None] * along.to(like))


def _offsets(reach: int, device: torch.device) -> tuple[Tensor, Tensor]:
    steps = torch.arange(-reach, reach + 1, device=device)
    return steps.repeat_interleave(2 * reach + 1), steps.repeat(2 * reach + 1)


def _shapes(reach: int, radius: int | None, dtype: torch.dtype, device: torch.device) -> Tensor:
    """(6, offsets): cos 2φ and sin 2φ, growing with the distance and not, and two round ones."""
    down, across = (
        s.to(torch.promote_types(dtype, torch.float32)) for s in _offsets(reach, device)
    )
    distance = (down**2 + across**2).sqrt()
    length = distance.clamp(min=1)
    turning = torch.stack([across**2 - down**2, 2 * across * down]) / length**2
    shapes = torch.cat([turning * length / 3, turning, distance[None] / 3, 1 / length[None]])
    return (_SMOOTH_GAIN * shapes * (distance <= (radius or math.inf))).to(dtype)


def _paired_shapes(
    side: int, radius: int | None, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """(queries, 6, keys)."""
    return by_pair(_shapes(side - 1, radius, dtype, device), side).transpose(0, 1).contiguous()


# Outside inference mode, or training could not use what inference had left here.
_kept_shapes = cache(torch.inference_mode(False)(_paired_shapes))


def guide_from_features(x: Tensor) -> Tensor:
    """A picture (B, 1, H, W) of features: their mean, unless a layer norm has made that flat."""
    x = ops.precise(x.detach())
    mean, half = x.mean(1, keepdim=True), x[:, : max(1, x.shape[1] // 2)].mean(1, keepdim=True)
    spreads = [plane.var((2, 3), correction=0, keepdim=True) for plane in (mean, half)]
    return torch.where(spreads[0] < 1e-3 * spreads[1], half, mean)
