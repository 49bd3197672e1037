"""The "cpu" backend shares a grid among threads, and nothing but its speed shows how many."""

import multiprocessing
import os
import signal
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import warpsimd as ws
from examples.softmax import softmax
from tests.support import assert_same_bits, raises_at
from warpsimd import Simd, f32, i32
from warpsimd.runtime import cpu

V = Simd[f32, 40]


@pytest.fixture(autouse=True, params=[1, 2, 7])
def threads(request, monkeypatch):
    monkeypatch.setenv("WARPSIMD_THREADS", str(request.param))
    monkeypatch.setattr(cpu, "WORK_FOR_A_THREAD", 1)  # Even a small launch then takes them all.
    with ws.backend("cpu"):
        yield request.param


@pytest.fixture
def workers(monkeypatch):
    """Grows with the number of threads that each launch asks for."""
    counts, choose = [], cpu._thread_count
    monkeypatch.setattr(cpu, "_thread_count", lambda useful: counts.append(choose(useful)) or counts[-1])
    return counts


def test_rows_have_the_emulators_bits(threads, workers):
    x = np.random.default_rng(0).standard_normal((1001, 77), np.float32)
    with ws.backend("emulator"):
        expected = softmax(x)
    assert_same_bits(softmax(x), expected)
    assert workers == [threads]


def test_subnormals_are_kept_in_a_thread_that_flushes_them(torch):
    def several(x):
        return x + x, x * 0.5, x.sqrt(), x.ln(), (x - 100).exp(), x.cast(ws.f64), x > 0

    x = np.arange(1, 50_001, dtype=np.int32).view(np.float32)
    with ws.backend("emulator"):
        expected = ws.elementwise(several)(x)
    ws.elementwise(several)(x)  # A thread that starts later would inherit the mode.
    assert torch.set_flush_denormal(True)
    try:
        with pytest.warns(RuntimeWarning, match="a trace's constants"):
            results, flushed = ws.elementwise(several)(x), x + x
    finally:
        torch.set_flush_denormal(False)
    assert_same_bits(results, expected)
    assert not flushed.any()


def test_whatever_numpy_computes_in_such_a_thread_warns(torch, interpreter):
    function, x = ws.elementwise(lambda x: x + x), np.ones(3)
    function(x)
    assert torch.set_flush_denormal(True)
    try:
        with pytest.warns(RuntimeWarning, match="flushes subnormal"):
            function(x)
    finally:
        torch.set_flush_denormal(False)


def test_each_block_has_its_own_shared_memory():
    @ws.kernel
    def swap(x):
        rows, mine = ws.shared(f32, (3, 40)), x[ws.block_id(1), ws.block_id(0), ws.warp_in_block()]
        V.load(mine).store(rows[ws.warp_in_block()])
        ws.barrier()
        V.load(rows[2 - ws.warp_in_block()]).store(mine)

    x = np.random.default_rng(0).standard_normal((9, 50, 3, 40), np.float32)
    expected = x[:, :, ::-1].copy()
    swap[(50, 9), 3](x)
    assert_same_bits(x, expected)


def test_atomics_that_commute_run_on_every_thread(threads, workers):
    @ws.kernel
    def count(x, counts, highest):
        v = Simd[i32, 40].load(x[ws.warp_id()])
        ws.atomic_add(counts, v % 3, 1)
        ws.atomic_max(highest, v % 3, v)

    x = np.random.default_rng(0).integers(0, 10**6, (20_001, 40), np.int32)
    count[len(x)](x, counts := np.zeros(3, np.int32), highest := np.zeros(3, np.int32))
    assert counts.tolist() == np.bincount(x.ravel() % 3).tolist()
    assert highest.tolist() == [x[x % 3 == i].max() for i in range(3)]
    assert workers == [threads]


def test_other_atomics_go_in_the_order_of_the_warps():
    x = np.random.default_rng(0).standard_normal(100_001, np.float32)
    total, tickets, state = np.zeros(1, np.float32), np.zeros(len(x), np.int32), np.zeros(2, np.int32)

    @ws.kernel
    def add(x, total):
        ws.atomic_add(total, 0, x[ws.warp_id()])

    @ws.kernel
    def queue(tickets, state):
        tickets[ws.warp_id()] = ws.atomic_add(state, 0, 1)

    @ws.kernel
    def mix(state):
        ws.atomic_xor(state, 1, i32(ws.warp_id()))
        ws.atomic_add(state, 1, 3)

    add[len(x)](x, total), queue[len(x)](tickets, state), mix[len(x)](state)
    mixed = 0
    for warp in range(len(x)):
        mixed = (mixed ^ warp) + 3
    assert total[0] == np.cumsum(x)[-1]
    assert tickets.tolist() == [*range(len(x))]
    assert state[1] == mixed


def test_a_warp_can_wait_for_a_later_one_of_its_block():
    @ws.kernel
    def relay(turns, order):
        while ws.atomic_load(turns, ws.block_id()) != 3 - ws.warp_in_block():
            pass
        order[ws.warp_id()] = ws.atomic_add(turns, ws.block_id(), 1)
        ws.barrier()
        order[ws.warp_id()] += 10 * turns[ws.block_id()]

    relay[5, 4](np.zeros(5, np.int32), order := np.zeros(20, np.int32))
    assert order.tolist() == [43, 42, 41, 40] * 5


def test_lines_are_printed_in_order(capsys):
    ws.kernel(lambda: print(ws.warp_id()))[300]()
    assert capsys.readouterr().out.split() == [*map(str, range(300))]


def test_a_failure_to_print_is_raised(monkeypatch):
    with open(os.devnull) as read_only:
        monkeypatch.setattr(sys, "stdout", read_only)
        with pytest.raises(OSError, match="not writable"):
            ws.kernel(lambda: print(ws.warp_id()))[300]()


def test_the_first_fault_is_reported_and_ends_later_blocks():
    @ws.kernel
    def faulty(steps):
        step = steps[ws.warp_id()]
        while step == 2:
            pass
        steps[ws.warp_id()] = 7 // step

    steps = np.ones(10_000, np.int32)
    steps[4321::100], steps[9000:] = 0, 2
    with raises_at(ws.KernelFault, r"(?s)by zero.*In warp 4321\.", "7 // step"):
        faulty[len(steps)](steps)


@contextmanager
def meanwhile(action):
    """Another thread repeats the action, which it can do only while the GIL is free."""

    def repeat():
        while not done.wait(0.05):
            action()

    done, thread = threading.Event(), threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.fixture
def interrupt():
    """Sends Ctrl-C. Only the launch heeds it, since Python would drop an exception in a finalizer."""

    def handle(number, frame):
        if frame.f_code.co_filename == cpu.__file__:
            raise KeyboardInterrupt

    usual = signal.signal(signal.SIGINT, handle)
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, usual)


@ws.kernel
def spins(x):
    while x[0] > 0:
        pass


@ws.kernel
def spins_at_a_barrier(x):
    while ws.atomic_load(x, 0) > 0:
        ws.barrier()


@ws.elementwise
def spins_in_one_element(x):
    while x > 0:
        x |= 1
    return x


@pytest.mark.parametrize(
    ("run", "place"), [(spins[9], 0), (spins_at_a_barrier[9, 2], 0), (spins_in_one_element, -1)]
)
def test_an_endless_kernel_can_be_interrupted(run, place, interrupt):
    x = np.zeros(1000, np.int32)
    x[place] = 1
    with pytest.raises(KeyboardInterrupt), meanwhile(interrupt):
        run(x)
    run(np.zeros(1000, np.int32))


def test_tensors_are_used_in_place(torch):
    x, seen = torch.zeros(2, dtype=torch.int32), []

    @ws.kernel
    def handshake(x):
        ws.atomic_store(x, 0, 1)
        while ws.atomic_load(x, 1) == 0:
            pass

    def answer():
        if x.tolist() == [1, 0]:
            seen.append(x.tolist())
            x[1] = 1

    with meanwhile(answer):
        handshake[1](x)
    assert seen == [[1, 0]]


def _exit_with_a_sum():
    sys.exit(int(softmax(np.zeros((64, 4), np.float32)).sum()))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_starts_threads_of_its_own():
    softmax(np.zeros((64, 4), np.float32))
    child = multiprocessing.get_context("fork").Process(target=_exit_with_a_sum)
    child.start()
    child.join()
    assert child.exitcode == 64


@pytest.mark.parametrize("threads", [1], indirect=True)
def test_the_number_of_threads(monkeypatch, workers):
    x = np.zeros((2000, 4), np.float32)
    for text in "0", "two", "-1", "1.5", "99999":
        monkeypatch.setenv("WARPSIMD_THREADS", text)
        with pytest.raises(ValueError, match=f"WARPSIMD_THREADS is '{text}', but it takes a number from 1"):
            softmax(x)
    monkeypatch.delenv("WARPSIMD_THREADS")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {1, 5, 6}, raising=False)
    softmax(x)
    assert workers == [3]
