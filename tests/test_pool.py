"""The memory that kernels take their results from."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
from hypothesis import given
from hypothesis import strategies as st
from test_ops import needs_kernels

import unweather
from unweather import ops
from unweather.ops import memory

pytestmark = needs_kernels


def test_memory_is_used_again_only_when_no_view_of_it_is_left():
    with ops.reused_memory():
        view = memory.empty(4, 100)[1]
        start, other = view.data_ptr() - 400, memory.empty(4, 100)
        assert other.data_ptr() != start
        del view
        assert memory.empty(400).data_ptr() == start


@given(st.lists(st.integers(-8, 70_000), max_size=40))
def test_a_pool_hands_out_no_place_twice_and_keeps_what_lives_on(steps):
    live = []
    with ops.reused_memory():
        for step in steps:
            if step >= 0:
                live.append((step, memory.empty(step).fill_(step)))
            elif live:
                del live[step % len(live)]
    assert all(tensor.eq(step).all() and tensor.data_ptr() % 64 == 0 for step, tensor in live)


def test_results_that_outlive_their_pool_hold_only_their_own_pages():
    def resident():
        return psutil.Process().memory_info().rss

    with ops.reused_memory():
        small, large = memory.empty(10).fill_(1), memory.empty(25_000_000).fill_(2)
        memory.empty(25_000_000).fill_(3)
        before = resident()
    assert 90e6 < before - resident() < 110e6
    del large
    assert before - resident() > 190e6
    assert small.sum() == 10


def test_a_pool_makes_do_where_addresses_are_limited():
    process = psutil.Process()
    limits = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 200_000_000, limits[1]))
    try:
        with ops.reused_memory():
            assert len(memory.empty(10_000_000)) == 10_000_000
    finally:
        process.rlimit(psutil.RLIMIT_AS, limits)


def test_work_inside_a_job_takes_the_jobs_pool_and_not_its_own():
    own = memory.Pool()
    with ops.reused_memory() as job, ops.reused_memory(own) as used:
        memory.empty(10)
        assert (used, len(job.mappings), own.mappings) == (job, 1, [])


def test_work_without_a_pool_reuses_memory_and_keeps_little_of_it():
    memory.lasting.release()
    first = memory.empty(1_000_000).data_ptr()
    kept = memory.empty(1_000_000).fill_(1)
    assert kept.data_ptr() == first
    before = psutil.Process().memory_info().rss
    memory.empty(100_000_000).fill_(2)
    assert psutil.Process().memory_info().rss - before < 20e6
    assert kept.sum() == 1_000_000


def test_threads_that_share_a_pool_have_their_own_scratch():
    pool = memory.Pool()
    ours = pool.scratch()
    with ThreadPoolExecutor(1) as other:
        assert not np.shares_memory(ours, other.submit(pool.scratch).result())
    assert pool.scratch() is ours


def test_a_restorers_memory_is_trimmed_when_its_work_ends_but_never_from_within_the_pool(photo):
    with ops.reused_memory(memory.lasting):
        memory.empty(100_000_000)
    with memory.lasting.lock:
        memory.trim()
    assert memory.lasting.mappings
    unweather.restore(photo)
    assert not memory.lasting.mappings
