"""The kernels on PyTorch's threads, however many there are and whoever calls."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import randomised
from runs import python
from test_ops import needs_kernels

import unweather
from unweather import ops

pytestmark = needs_kernels

SORT = """
import os, torch
from unweather import ops
torch.set_num_threads(3)
keys = torch.randn(1, 7, 50)
def sort():
    with ops.fast_kernels():
        index = ops.Order.of(keys).index
    assert torch.equal(index.long(), keys.argsort(stable=True))
    print(index.dtype, flush=True)
sort()
"""

STRIPS = """
import torch
from unweather import layers, ops
layer, x = layers.DualAdaptiveBlock(6).requires_grad_(False), torch.randn(2, 6, 37, 20)
with ops.fast_kernels():
    results = [(torch.set_num_threads(count), layer(x))[1] for count in (1, 2, 5)]
print(*(torch.equal(result, results[0]) for result in results[1:]), torch.get_num_threads())
"""


@pytest.fixture(autouse=True)
def _threads_as_before():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


@torch.no_grad()
def convolved(x, weight):
    with ops.fast_kernels():
        return ops.convolve(x, weight, None)


@pytest.mark.parametrize("threads", [2, 3, 7, 40])
def test_any_number_of_threads_gives_the_same_bits_and_stays_set(threads):
    x, weight = torch.randn(2, 5, 11, 19), torch.randn(4, 5, 3, 3)
    torch.set_num_threads(1)
    alone = convolved(x, weight)
    torch.set_num_threads(threads)
    assert torch.equal(convolved(x, weight), alone)
    assert torch.get_num_threads() == threads


def test_several_callers_at_once_get_their_own_results():
    torch.set_num_threads(2)
    maps, weight = torch.randn(24, 1, 5, 40, 33), torch.randn(4, 5, 3, 3)
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(convolved, maps, [weight] * len(maps)))
    assert torch.equal(torch.cat(results), convolved(maps[:, 0], weight))


def test_fewer_threads_than_were_asked_for_do_all_the_work(monkeypatch):
    monkeypatch.setenv("OMP_THREAD_LIMIT", "2")
    done = python("-c", SORT)
    assert done.stdout.split() == ["torch.int32"], done.stderr


def test_a_thread_that_takes_over_the_rows_of_others_gives_the_same_bits(monkeypatch):
    monkeypatch.setenv("OMP_THREAD_LIMIT", "1")
    done = python("-c", STRIPS)
    assert done.stdout.split() == ["True", "True", "5"], done.stderr


@pytest.mark.parametrize("name", ["histoformer-small", "hogformer-small", "code-small"])
def test_a_network_gives_the_same_bits_whichever_thread_is_quicker(name):
    torch.set_num_threads(5)
    network, x = randomised(unweather.create_model(name)), torch.rand(1, 3, 96, 112)
    with torch.inference_mode(), ops.fast_kernels(), ops.int16_products():
        first, *others = (network(x) for _ in range(3))
    assert all(torch.equal(first, other) for other in others)


def test_a_forked_process_takes_the_plain_form():
    done = python("-c", SORT + "os.wait() if os.fork() else (torch.set_num_threads(1), sort())")
    assert done.stdout.split() == ["torch.int32", "torch.int64"], done.stderr
