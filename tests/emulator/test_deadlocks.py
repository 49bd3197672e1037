"""Loops that never end are faults, and loops that only look like them run to their end."""

import numpy as np
import pytest

import warpsimd as ws
from tests.support import raises_at
from warpsimd import Simd, i32
from warpsimd.experimental import mbarrier

V = Simd[i32, 32]
LONG = 1200  # This is more iterations than it takes to find an endless loop.


def polls_between_barriers(flag, out):
    while ws.atomic_load(flag, 0) == 0:
        ws.barrier()


def loads_between_barriers(flag, out):
    while flag[0] == 0:
        ws.barrier()


def votes_across_the_block(flag, out):
    while (V.load(flag) == 0).any(block=True):
        pass


def stores_the_same_again(flag, out):
    while ws.atomic_load(flag, 0) == 0:
        ws.atomic_store(flag, 0, 0)


def counts_its_tries(flag, out):
    tries = 0
    while ws.atomic_load(flag, 0) == 0:
        tries += 1
        ws.barrier()
    if tries > 5:
        out[ws.warp_id()] = tries


def stores_its_count(flag, out):
    tries = i32(0)
    while flag[0] == 0:
        tries += 1
        out[ws.warp_id()] = tries


def counts_in_memory(flag, out):
    while ws.atomic_load(flag, 0) == 0:
        ws.atomic_add(out, 0, 1)


def sets_and_clears_a_flag(flag, out):
    busy = ws.shared(i32, 1)
    while True:
        if ws.warp_in_block() == 0:
            busy[0] = 0
        ws.barrier()
        if ws.warp_in_block() == 1 and flag[0] == 0:
            busy[0] = 1
        ws.barrier()
        if busy[0] == 0:
            break
        ws.barrier()


def meets_at_an_mbarrier(flag, out):
    met, phase = mbarrier(2), 0
    while ws.atomic_load(flag, 0) == 0:
        met.arrive()
        met.wait(phase)
        phase += 1
        ws.barrier()


def waits_inside_another_loop(flag, out):
    for row in ws.range(3):
        while ws.atomic_load(flag, 0) < row:
            ws.barrier()


def one_block_never_ends(flag, out):
    while flag[0] < ws.block_id():
        ws.barrier()


ENDLESS = [
    polls_between_barriers,
    loads_between_barriers,
    votes_across_the_block,
    stores_the_same_again,
    counts_its_tries,
    stores_its_count,
    counts_in_memory,
    sets_and_clears_a_flag,
    meets_at_an_mbarrier,
    waits_inside_another_loop,
    one_block_never_ends,
]


@pytest.mark.parametrize("body", ENDLESS)
def test_a_loop_that_never_ends_is_a_fault(interpreter, body):
    with raises_at(ws.KernelFault, "deadlock", "while "):
        ws.kernel(body)[2, 2](np.zeros(2, np.int32), np.zeros(4, np.int32))


@pytest.mark.parametrize("body", ENDLESS)
def test_the_sanitizer_reports_it_too(body):
    with ws.sanitize(), raises_at(ws.KernelFault, "deadlock", "while "):
        ws.kernel(body)[2, 2](np.zeros(2, np.int32), np.zeros(4, np.int32))


@pytest.mark.parametrize("name", ["emulator", "lowered"])
def test_a_count_beside_the_flag_is_no_progress(name):
    @ws.kernel
    def wait(state):
        while ws.atomic_load(state, 0) == 0:
            ws.atomic_add(state, 1, 1)

    with ws.backend(name), raises_at(ws.KernelFault, "deadlock", "while "):
        wait[1, 2](np.zeros(2, np.int32))


def gives_up(flag, alias, out):
    tries = 0
    while ws.atomic_load(flag, 0) == 0 and tries < LONG:
        tries += 1
        ws.barrier()
    out[0] = tries


def has_a_range(flag, alias, out):
    tries = 0
    for _ in ws.range(LONG):
        if ws.atomic_load(flag, 0):
            break
        tries += 1
        ws.barrier()
    out[0] = tries


def ends_its_own_wait(flag, alias, out):
    tries = 0
    while flag[0] == 0:
        ws.barrier()
        tries += 1
        if tries == LONG and ws.warp_in_block() == 0:
            flag[0] = 1
        ws.barrier()
    out[0] = tries


def counts_only_in_memory(flag, alias, out):
    while flag[0] < LONG:
        ws.barrier()
        if ws.warp_in_block() == 1:
            ws.atomic_add(flag, 0, 1)
        ws.barrier()
    out[0] = flag[0]


def stores_through_another_name(flag, alias, out):
    tries = 0
    while ws.warp_in_block() == 0 and ws.atomic_load(flag, 0) == 0:
        tries += 1
        ws.atomic_store(alias, 0, tries // LONG)
    ws.atomic_max(out, 0, tries)


def waits_for_a_slow_warp(flag, alias, out):
    if ws.warp_in_block() == 1:
        for _ in ws.range(LONG):
            ws.atomic_add(out, 0, 1)
        ws.atomic_store(flag, 0, 1)
    while ws.atomic_load(flag, 0) == 0:
        pass


def watches_a_high_bit(flag, alias, out):
    tries = 2048 - LONG
    while flag[0] + (tries & 2048) == 0:
        tries += 1
    out[0] = tries - (2048 - LONG)


@pytest.mark.parametrize(
    "body",
    [
        gives_up,
        has_a_range,
        ends_its_own_wait,
        counts_only_in_memory,
        stores_through_another_name,
        waits_for_a_slow_warp,
        watches_a_high_bit,
    ],
)
def test_a_long_wait_that_ends_is_no_fault(backend, body):
    flag, out = np.zeros(1, np.int32), np.zeros(1, np.int32)
    ws.kernel(body)[1, 2](flag, flag[:], out)
    assert out[0] == LONG


def test_a_timeout_is_reported_as_itself(cpu_backend):
    @ws.kernel
    def wait(flag):
        tries = 0
        while ws.atomic_load(flag, 0) == 0:
            tries += 1
            assert tries < LONG, "timed out"
            ws.barrier()

    with raises_at(ws.KernelFault, "timed out", "assert "):
        wait[1, 2](np.zeros(1, np.int32))


def test_a_loop_that_a_closure_ends_is_no_deadlock():
    def countdown(left):
        def goes_on():
            nonlocal left
            left -= 1
            return left >= 0

        return goes_on

    @ws.kernel
    def count(out):
        goes_on = countdown(2000)
        while goes_on():
            out[0] += 1

    with ws.backend("python"):
        count[1](out := np.zeros(1, np.int32))
    assert out[0] == 2000
