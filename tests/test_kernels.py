"""Each kernel beside its op's plain form, which float64 always takes."""

import math
from contextlib import contextmanager
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from helpers import psnr, randomised
from hypothesis import given, settings
from hypothesis import strategies as st
from test_ops import needs_kernels
from torch.nn.modules.module import register_module_forward_hook
from torch.nn.utils import prune

import unweather
from unweather import layers, ops
from unweather.ops import memory

pytestmark = needs_kernels

SIDES = st.sampled_from([1, 2, 3, 7, 15, 16, 17, 32, 33, 49])
MAPS = st.tuples(st.integers(1, 2), st.integers(1, 13), SIDES, SIDES)


@pytest.fixture(autouse=True, scope="module")
def _two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def slices(attend, x, *parts):
    return attend(x, ops.Slicing(*parts))


def norm(gain, offset):
    return ops.Norm(len(gain), gain, offset, 0.1)


def attend(x, qkv, codes, *tables):
    return ops.attend_with_tables(qkv, x.mean((2, 3))[:, None] + codes, *tables)


def excite(x, table, *layers):
    filters = ops.Filters(table / table[0].numel(), torch.arange(x.shape[1]) % len(table))
    return ops.excite(F.pad(x, (0, 3, 0, 3)), filters, *(layer / 4 for layer in layers))


# Each is an op, and the shapes of its further arguments for a map of b, c, h and w.
CASES = {
    "pointwise": (ops.pointwise, lambda b, c, h, w: [(7, c, 1, 1), (7,)]),
    "convolve": (ops.convolve, lambda b, c, h, w: [(5, c, 3, 3), (5,)]),
    "convolve_to_few": (
        lambda x, *w: ops.convolve(x.repeat(1, 36, 1, 1), *w),
        lambda b, c, h, w: [(2, 36 * c, 3, 3), (2,)],
    ),
    "depthwise": (ops.depthwise, lambda b, c, h, w: [(c, 1, 3, 3)]),
    "norm": (lambda x, *affine: norm(*affine)(x), lambda b, c, h, w: [(c,), (c,)]),
    "normed_pointwise": (
        lambda x, *w: ops.normed_pointwise(x, norm(*w[:2]), *w[2:]),
        lambda b, c, h, w: [(c,), (c,), (7, c, 1, 1), (7,)],
    ),
    "add_pointwise": (
        lambda x, onto, *w: ops.add_pointwise(onto, x, *w),
        lambda b, c, h, w: [(b, 7, h, w), (7, c, 1, 1), (7,)],
    ),
    "mix_rows": (lambda x, w: ops.mix_rows(w, x.flatten(2)), lambda b, c, h, w: [(b, 8, c)]),
    "product_of_mixes": (
        lambda x, *weights: ops.product_of_mixes(*weights, x.flatten(2)),
        lambda b, c, h, w: [(b, c, c)] * 2,
    ),
    "product_of_mixes then": (
        lambda x, *weights: ops.product_of_mixes(*weights[:2], x.flatten(2), then=weights[2]),
        lambda b, c, h, w: [(b, c, c), (b, c, c), (c, c, 1, 1)],
    ),
    "cosines": (lambda x, y: ops.cosines(x.flatten(2), y), lambda b, c, h, w: [(b, 5, h * w)]),
    "affinities": (
        lambda x, y, heat: ops.affinities(3 * heat, x.flatten(2).repeat(2, 1, 1), y),
        lambda b, c, h, w: [(2 * b, c, h * w), (2, 1, 1)],
    ),
    "spread": (
        lambda x, front, *weights: ops.spread(front, x, *weights),
        lambda b, c, h, w: [(b, (c + 1) // 2, h, w), (5 * c, c, 1, 1), (5 * c, 1, 3, 3)],
    ),
    "compare_spread": (
        lambda x, front, *weights: torch.cat(ops.compare_spread(front, x, *weights), 2),
        lambda b, c, h, w: [*CASES["spread"][1](b, c, h, w), (1, 1, 1)],
    ),
    "gate_scales around": (
        lambda x, *w: ops.gate_scales(x, *w[:3], None, w[3], norm(*w[4:])),
        lambda b, c, h, w: [(24, c, 1, 1), (3, 1, 5, 5), (3, 1, 3, 3), (c, 12, 1, 1), (c,), (c,)],
    ),
    "gate_pairs around": (
        lambda x, *w: ops.gate_pairs(x, w[:2], w[2:4], w[4:6], norm(*w[6:])),
        lambda b, c, h, w: CASES["gate_pairs"][1](b, c, h, w) + [(c,)] * 2,
    ),
    "gate_scales": (
        lambda x, *w: ops.gate_scales(x, *w[:3], None, w[3]),
        lambda b, c, h, w: [(24, c, 1, 1), (3, 1, 5, 5), (3, 1, 3, 3), (c, 12, 1, 1)],
    ),
    "gate_scales with contrast": (
        lambda x, *w: ops.gate_scales(x, *w[:3], ops.Contrast(*w[3:6]), w[6]),
        lambda b, c, h, w: [
            (16, c, 1, 1), (2, 1, 5, 5), (2, 1, 3, 3), (1, 2, 1, 1), (1,), (1, 2, 1, 1),
            (c, 8, 1, 1),
        ],
    ),
    "gate_pairs": (
        lambda x, *w: ops.gate_pairs(x, w[:2], w[2:4], w[4:]),
        lambda b, c, h, w: [(c, c, 1, 1), (c,), (2 * c, 1, 7, 7), (2 * c,), (c, c, 1, 1), (c,)],
    ),
    "positions": (
        lambda x, *parts: slices(ops.attend_over_positions, x.flatten(2)[:, None, :, :400], *parts),
        lambda b, c, h, w: [(3, 2, 1, c), (3, 2, 1, c), (2, 1), (2, 1, c), (1, c)],
    ),
    "channels": (
        lambda x, *parts: slices(ops.attend_over_channels, x.transpose(1, 2), *parts),
        lambda b, c, h, w: [(3, 2, h, c), (3, 2, h, c), (2, h), (2, h, c), (h, c)],
    ),
    "unshuffled": (lambda x: ops.unshuffled(x.repeat(1, 1, 3, 3), 3), lambda b, c, h, w: []),
    "shuffled": (lambda *xs: ops.shuffled(ops.joined(*xs)), lambda b, c, h, w: [(b, 3 * c, h, w)]),
    "added": (ops.added, lambda b, c, h, w: [(b, c, h, w)]),
    "votes": (partial(ops.direction_votes, bins=9), lambda b, c, h, w: []),
    "direction": (ops.weighted_direction, lambda b, c, h, w: []),
    "add_enlarged": (
        lambda x, small: ops.add_enlarged(x + 0, small),
        lambda b, c, h, w: [(b, c, -(-h // 8), -(-w // 8))],
    ),
    "attend_with_tables": (
        attend, lambda b, c, h, w: [(b, 16, 96), (16, c), (16, c, 2, 16), (16, c, 2, 16)]
    ),
    "excite": (excite, lambda b, c, h, w: [(3, h + 3, w + 3), (h, c), (c, h)]),
}  # fmt: skip


# These need larger maps, or have a kernel only in int16.
CHANNELS_LAST = {
    "convolve_3x3": (
        lambda x, *w: ops.convolve_3x3(F.pad(x, (30, 1, 1, 30)), *w),
        lambda b, c, h, w: [(c + 9, c, 3, 3), (c + 9,)],
    ),
    "residual_block": (
        lambda x, lift, *w: ops.residual_block(F.conv2d(x, lift, padding=16), *w, overwrite=True),
        lambda b, c, h, w: [(48, c, 1, 1), *[(48, 48, 3, 3), (48,)] * 2],
    ),
    "convolve_squares": (
        lambda x, *w: ops.convolve_squares(x.repeat(1, 1, 2, 2), *w),
        lambda b, c, h, w: [(32, c, 2, 2), (32,)],
    ),
    "linear": (lambda x, *w: ops.linear(x.movedim(1, 3), *w), lambda b, c, h, w: [(16, c), (16,)]),
}
WITH_PRODUCTS = CASES | CHANNELS_LAST


@contextmanager
def in_int16():
    with torch.inference_mode(), ops.int16_products(), on_kernels():
        yield


@contextmanager
def on_kernels():
    """Every kernel's result comes from `memory`, or its work space does."""
    pool = memory.Pool()
    with ops.fast_kernels(), ops.reused_memory(pool):
        yield
    assert pool.mappings, "no kernel ran"


def assert_near(ours, theirs):
    assert ours.shape == theirs.shape
    assert (ours - theirs).norm() <= 3e-5 * theirs.norm() + 1e-5 * theirs.numel() ** 0.5


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=12)
@given(MAPS)
def test_a_kernel_equals_the_plain_form_forward_and_backward(name, shape):
    (op, shapes), random = CASES[name], torch.Generator().manual_seed(0)
    arguments = [torch.randn(each, generator=random) for each in (shape, *shapes(*shape))]
    wanted = op(*(argument.requires_grad_().double() for argument in arguments))
    with on_kernels(), torch.no_grad():
        assert_near(op(*arguments), wanted)
    if wanted.requires_grad:
        upstream = torch.randn(wanted.shape, generator=random)
        with ops.fast_kernels():
            gradients = torch.autograd.grad(op(*arguments), arguments, upstream)
        exact = torch.autograd.grad(wanted, arguments, upstream.double())
        for ours, theirs in zip(gradients, exact, strict=True):
            assert_near(ours, theirs)


@settings(max_examples=40)
@given(
    *map(st.integers, (1, 1, 1), (5, 4, 35), strict=True),
    st.sampled_from([16, 64, 144]),
    st.randoms(),
)
@torch.no_grad()
def test_attention_in_windows_equals_its_plain_form(windows, heads, depth, places, random):
    qkv = torch.randn(windows, places, 3 * heads * depth)
    bias = torch.randn(random.choice([1, windows]), heads, places, places)
    regions = random.choice([None, torch.randint(3, (windows, places), dtype=torch.int8)])
    factors = (
        torch.rand(windows, places, 3),
        torch.randn(heads, 3, 6),
        torch.rand(places, 6, places),
    )
    shaped = random.choice([None, ops.Shaped(*factors)])
    wanted = ops.attend_with_bias(qkv.double(), bias, regions, shaped)
    with on_kernels():
        assert_near(ops.attend_with_bias(qkv, bias, regions, shaped), wanted)
        qkv[0, 0, 0] = math.nan
        assert ops.attend_with_bias(qkv, bias, regions, shaped)[0, 0, 0].isnan()


@given(st.integers(1, 5), st.integers(1, 20), st.sampled_from([16, 64]))
@torch.no_grad()
def test_a_softmax_with_shapes_equals_its_plain_form(windows, heads, places):
    factors = (
        torch.rand(windows, places, 3),
        torch.randn(heads, 3, 6),
        torch.rand(places, 6, places),
    )
    scores = 30 * torch.randn(windows, heads, places, places).masked_fill(
        torch.eye(places, dtype=torch.bool), -torch.inf
    )
    wanted = (scores + torch.einsum("wik,hks,isj->whij", *factors)).softmax(-1)
    with on_kernels():
        assert_near(ops.softmax_with_shapes(scores, ops.Shaped(*factors), pytest.fail), wanted)


@pytest.mark.parametrize("name", WITH_PRODUCTS)
@settings(max_examples=10)
@given(MAPS)
def test_int16_products_are_close_to_the_plain_form(name, shape):
    (op, shapes), random = WITH_PRODUCTS[name], torch.Generator().manual_seed(0)
    arguments = [torch.randn(each, generator=random) for each in (shape, *shapes(*shape))]
    wanted = op(*(argument.double() for argument in arguments))
    with in_int16():
        ours = op(*arguments)
    # Winograd's transforms enlarge the rounding.
    share = {"convolve_3x3": 5e-3, "residual_block": 1e-2}.get(name, 1e-3)
    assert ours.shape == wanted.shape
    assert (ours - wanted).norm() <= share * wanted.norm() + 1e-4 * wanted.numel() ** 0.5


@pytest.mark.parametrize("name", ["pointwise", "convolve", "cosines", *CHANNELS_LAST])
@pytest.mark.parametrize("scale", [0, 1e-10, 1, 1e10])
@pytest.mark.parametrize("pattern", ["flat", "checks", "one"])
def test_int16_products_never_overflow(name, scale, pattern):
    op, shapes = WITH_PRODUCTS[name]
    x, others = torch.ones(1, 64, 8, 8), [torch.ones(each) for each in shapes(1, 64, 8, 8)]
    if pattern == "checks":  # the signs that Winograd's transform enlarges most
        signs = torch.tensor([1.0, -1, -1, 1, 1, -1, -1, 1])
        x = x * signs.outer(signs)
    elif pattern == "one":
        x[:, 1:] = 0
    wanted = op((x * scale).double(), *(each.double() for each in others))
    with in_int16():
        assert (op(x * scale, *others) - wanted).abs().max() <= 0.01 * wanted.abs().max() + 1e-12


@pytest.mark.parametrize("name", WITH_PRODUCTS)
def test_int16_products_pass_nan_on(name):
    op, shapes = WITH_PRODUCTS[name]
    x, *others = (torch.randn(each) for each in ((1, 4, 9, 9), *shapes(1, 4, 9, 9)))
    x[:, :, 4, 4] = math.nan
    with in_int16():
        assert op(x, *others).isnan().any()


@given(MAPS)
def test_a_pair_of_bfloat16_gives_the_affinities_of_its_halves(shape):
    x, others = (
        torch.randn(shape),
        [torch.randn(each) for each in CASES["compare_spread"][1](*shape)],
    )
    wanted = CASES["compare_spread"][0](x.double(), *(each.double() for each in others))
    with in_int16():
        *pairs, v = ops.spread_in_pairs(others[0], x, *others[1:3]).flatten(3).unbind(1)
        ours = [*(ops.affinities(others[3], pair) for pair in pairs), v]
    assert (torch.cat(ours, 2) - wanted).norm() <= 5e-3 * wanted.norm()


@given(MAPS, st.sampled_from([1, 3, 1000]))
def test_beside_int16_products_planes_are_sorted_by_their_first_22_bits(shape, levels):
    values = torch.cat([torch.tensor([0.0, -0.0]), torch.randn(levels).half().float()])
    keys = values[torch.randint(len(values), shape)]
    with in_int16():
        assert torch.equal(*(ops.Order.of_planes(k).index.long() for k in (keys, keys.double())))


@pytest.mark.parametrize("temperature", [-60, -1, 0, 1e-3, 5, 60])
def test_attention_over_positions_holds_in_fixed_point_at_any_temperature(temperature):
    op, shapes = CASES["positions"]
    x, *others = (torch.randn(each) for each in ((1, 8, 9, 9), *shapes(1, 8, 9, 9)))
    others[2].fill_(temperature)
    wanted = op(*(each.double() for each in (x, *others)))
    with in_int16():
        assert (op(x, *others) - wanted).norm() <= 1e-3 * wanted.norm()


def test_rounded_weights_follow_a_change_that_autograd_does_not_see():
    weight, x = torch.randn(16, 8), torch.rand(5, 8)
    with in_int16():
        before = ops.linear(x, weight, None)
    weight.data.neg_()
    with in_int16():
        assert torch.equal(ops.linear(x, weight, None), -before)


@pytest.mark.parametrize("count", [70, 5000])
def test_beside_int16_products_a_sort_still_tells_13_bits_apart(count):
    keys = torch.randn(2, 3, count)
    with in_int16():
        order = ops.Order.of(keys)
    assert torch.equal(order.index.sort().values, torch.arange(count).expand_as(keys).int())
    torch.testing.assert_close(order.apply(keys), keys.sort().values, rtol=2**-13, atol=0)


@pytest.mark.parametrize("count", [256, 257, 1024, 1025, 2**21, 2**21 + 1])
def test_sorts_are_right_on_each_side_of_where_their_items_widen(count):
    keys = torch.randn(1, 1, count).half().float()
    for kernels in (on_kernels, in_int16):
        with kernels():
            index = ops.Order.of(keys).index
        assert torch.equal(index.long(), keys.argsort(stable=True))


def test_a_long_side_compiles_no_further_sort():
    from unweather.ops._cpu import sorting

    for side in (8, 1100):
        keys = torch.randn(1, 1, 3, side).half().float()
        with in_int16():
            ops.Order.of(keys.flatten(2))
            index = ops.Order.of_planes(keys).index
        assert torch.equal(index.long(), ops.Order.of_planes(keys.double()).index)
    assert len(sorting._argsort.signatures) == len(sorting._argsort_planes.signatures) == 1


@pytest.mark.parametrize("name", CASES)
@torch.no_grad()
def test_a_kernel_passes_nan_on(name):
    op, shapes = CASES[name]
    x, *others = (torch.randn(each) for each in ((1, 4, 9, 9), *shapes(1, 4, 9, 9)))
    x[:, :, 4, 4] = math.nan
    with on_kernels():
        assert op(x, *others).isnan().any()


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name][1](1, 1, 1, 1)])
def test_shapes_that_do_not_fit_are_left_to_pytorch(name):
    op, shapes = CASES[name]
    with ops.fast_kernels(), pytest.raises((RuntimeError, ValueError)):
        op(torch.randn(2, 6, 9, 9), *map(torch.randn, shapes(3, 4, 17, 17)))


@given(MAPS, st.sampled_from([1, 3, 1000]))
def test_sorts_keep_ties_in_their_places(shape, levels):
    random = torch.Generator().manual_seed(0)
    special = torch.tensor([0.0, -0.0, math.inf, -math.inf, 1e-42, -1e-42, 3e38])
    values = torch.cat([special, torch.randn(levels, generator=random)])
    keys = values[torch.randint(len(values), shape, generator=random)]
    for sort in (ops.Order.of_planes, lambda keys: ops.Order.of(keys.flatten(2))):
        with on_kernels():
            assert torch.equal(sort(keys).index.long(), sort(keys.double()).index)


@given(MAPS, st.booleans(), st.booleans(), st.integers(1, 3))
def test_moving_equals_gathering_and_scattering(shape, shared, undo, piles):
    batch, channels, parts, count = *shape[:3], shape[3] * piles
    order = ops.Order.of(torch.rand(batch, 1 if shared else channels, count)).dealt(piles)
    move, x = order.undo if undo else order.apply, torch.rand(batch, parts, channels, count)
    wanted = move(x.requires_grad_())
    with on_kernels():
        assert torch.equal(*(torch.autograd.grad(y, x, x)[0] for y in (move(x), wanted)))
        with torch.no_grad():
            assert torch.equal(move(x.clone(), overwrite=True), wanted)


@given(MAPS, st.sampled_from([1, 3, 1000]))
@torch.no_grad()
def test_ranks_in_cells_equal_the_plain_form_on_ties_too(shape, levels):
    votes = torch.randint(levels, (*shape[:2], 8 * (shape[2] % 5 + 1), 8 * shape[3])) / 4
    wanted, exact = ops.rank_cells(votes.double())
    with on_kernels():
        order, means = ops.rank_cells(votes)
    assert torch.equal(order.index.long(), wanted.index)
    assert_near(means, exact)


def test_an_order_that_is_no_permutation_stays_in_bounds():
    order, x = ops.Order(torch.arange(-500, 500)[None, None] * 10**6), torch.rand(1, 1, 1000) + 1
    with on_kernels():
        assert torch.isin(order.apply(x), x).all()
        assert order.undo(x).max() <= x.max()


@pytest.mark.parametrize("name", ["HistogramAttention", "CondensedAttention", "GatedFeedForward"])
@torch.no_grad()
def test_a_pruned_layer_with_a_norm_around_it_follows_its_weights(name):
    layer, x, around = getattr(layers, name)(8), torch.randn(1, 8, 9, 7), ops.Norm(8, None, None, 1)
    for part in layer.modules():
        if isinstance(part, torch.nn.Conv2d):
            prune.l1_unstructured(part, "weight", 0.5).weight_orig.mul_(2)
    assert_near(layer(x, around=around), x + layer(around(x)))


def test_a_hook_keeps_what_a_layer_gave():
    block, x, kept = unweather.models.PRESETS["code"].block(0), torch.rand(1, 64, 16, 16), []
    block.attention.register_forward_hook(lambda _, __, out: kept.append((out, out.clone())))
    with on_kernels(), torch.no_grad():
        block(x)
    assert torch.equal(*kept[0])


@pytest.mark.parametrize("everywhere", [False, True])
def test_a_hook_keeps_what_a_block_of_priornet_gave(everywhere):
    network, kept = unweather.load_model("priornet").float(), []

    def keep(module, arguments, out):
        if isinstance(module, layers.ResidualBlock):
            kept.append((len(arguments), out, out.clone()))

    block = network.levels[1].encoder[0]
    hook = register_module_forward_hook if everywhere else block.register_forward_hook
    with hook(keep), on_kernels(), torch.no_grad():
        network.repair(torch.rand(1, 3, 128, 128))
    assert len(kept) == (8 if everywhere else 1)
    assert all(count == 1 and torch.equal(*pair) for count, *pair in kept)


def test_a_weight_that_is_nan_shows_in_int16_too():
    op, shapes = CASES["positions"]
    x, gains, *others = (torch.randn(each) for each in ((1, 4, 9, 9), *shapes(1, 4, 9, 9)))
    gains[0, 0, 0, 0] = math.nan
    with torch.inference_mode(), ops.int16_products(), ops.fast_kernels():
        assert op(x, gains, *others).isnan().any()


def test_another_default_type_changes_nothing():
    layer, x = layers.HogSortedAttention(8), torch.rand(1, 8, 16, 16, requires_grad=True)
    results = []
    for default in (torch.float64, torch.float32):
        torch.set_default_dtype(default)
        try:
            with on_kernels():
                results += torch.autograd.grad(layer(x).sum(), x)
        finally:
            torch.set_default_dtype(torch.float32)
    assert torch.equal(*results)


def test_gradients_along_the_axes_and_none_at_all_vote_as_in_pytorch():
    x = torch.randint(2, (1, 3, 12, 12)).repeat_interleave(3, 2).repeat_interleave(3, 3).float()
    for op in (CASES["votes"][0], ops.weighted_direction):
        with on_kernels():
            assert_near(op(x), op(x.double()))


@pytest.mark.parametrize("scale", [1e-20, 30, 1e6])
def test_gates_and_attention_hold_at_extremes(scale):
    for name in ("gate_scales", "gate_pairs", "positions", "channels", "affinities"):
        op, shapes = CASES[name]
        x, *others = (torch.randn(each) for each in ((1, 4, 9, 9), *shapes(1, 4, 9, 9)))
        if name in ("positions", "channels"):
            others[2].fill_(min(scale, 200.0))
        with ops.fast_kernels():
            assert_near(op(x * scale, *others), op(*(t.double() for t in (x * scale, *others))))


@pytest.mark.parametrize("name", ["histoformer-small", "hogformer-small", "code-small"])
def test_a_network_gives_the_same_picture_and_leaves_its_input(name):
    # Few keys, and none mirrored, so that rounding changes no order.
    network, x = randomised(unweather.create_model(name), 0.01), torch.rand(2, 3, 8, 16)
    before = x.clone()
    with on_kernels(), torch.no_grad():
        fast = network(x)
    assert torch.equal(x, before)
    assert psnr(fast, network.double()(x.double()).detach().float()) > 60


def test_large_maps_take_the_kernels_unasked_unless_something_watches():
    layer, x, pool = (
        layers.GatedFeedForward(8).requires_grad_(False),
        torch.rand(1, 8, 128, 128),
        memory.Pool(),
    )
    with ops.reused_memory(pool):
        with ops.fast_kernels(False):
            wanted = layer(x)
        assert_near(torch.vmap(layer)(x[None])[0], wanted)
        assert_near(torch.func.jvp(layer, (x,), (x,))[0], wanted)
        assert layer(x.clone().requires_grad_()).requires_grad
        assert not pool.mappings
        assert_near(layer(x), wanted)
        assert pool.mappings


@settings(max_examples=25)
@given(*map(st.integers, (1, 1, 4, 4, 1), (13, 150, 40, 40, 16), strict=True), st.booleans())
def test_frequency_attention_equals_its_plain_form(batch, channels, rows, columns, by, learnable):
    layer = layers.FrequencyAttention(channels, reduction=by, learnable=learnable)
    x, upstream = torch.randn(2, batch, channels, rows, columns)

    def results():
        out = layer(x.requires_grad_())
        return out, *torch.autograd.grad(out, [x, *layer.parameters()], upstream)

    with on_kernels():
        fast = results()
    with ops.fast_kernels(False):
        for ours, theirs in zip(fast, results(), strict=True):
            assert_near(ours, theirs)


def test_frequency_attention_follows_its_hooks_and_a_change_of_frequencies():
    layer, x, seen = layers.FrequencyAttention(32), torch.randn(1, 32, 64, 64), []
    with torch.inference_mode():
        layer(x)
    layer.channel_frequencies.data.zero_()
    gates = layer.expand(layer.reduce(7 * F.adaptive_avg_pool2d(x, 7).mean((2, 3))).relu())
    assert_near(layer(x), x * gates.sigmoid()[..., None, None])
    layer.expand.register_forward_hook(lambda *arguments: seen.append(arguments[2]))
    layer(x)
    assert_near(*seen, gates)


def test_frequency_attention_can_be_differentiated_twice():
    layer, x = layers.FrequencyAttention(32), torch.randn(1, 32, 64, 64, requires_grad=True)

    def curvature(x):
        (slope,) = torch.autograd.grad(layer(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)[0]

    fast = curvature(x)
    layer.double()
    assert_near(fast, curvature(x.double()))
