"""Runs a kernel that is compiled for the host, and shares its blocks among threads."""

import ctypes
import os
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, ClassVar

import numpy as np

from warpsimd.codegen.cpu import llvm
from warpsimd.codegen.cpu.frame import CACHE_LINE, in_lines
from warpsimd.codegen.cpu.host import HEADER_WORDS
from warpsimd.codegen.cpu.kernel import ENTRY, translate
from warpsimd.errors import KernelFault
from warpsimd.ir.dtypes import I64, U8
from warpsimd.ir.function import Function, Op
from warpsimd.runtime.backends import reader_of_variable

WORK_FOR_A_THREAD = 2**18  # Waking a thread takes about as long as this many ops on strips.
BATCHES_PER_THREAD = 16  # With several each, threads whose blocks are quick take over from the others.
MOST_THREADS = 1024
WORD_BYTES = 8  # A kernel's arguments take this many each.

# The kernel releases the GIL itself, so that an exception from its callback can come out of this call.
_Entry = ctypes.PYFUNCTYPE(
    None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.py_object, ctypes.c_int64, ctypes.c_int64
)
_threads_variable = reader_of_variable("WARPSIMD_THREADS")


def layout_of(formats: Sequence[str]) -> struct.Struct:
    """Packs a kernel's arguments, given the `struct` format of each."""
    return struct.Struct("".join(f"{x}{WORD_BYTES - struct.calcsize(x)}x" for x in formats))


def source_of_address(array: str, name_for: Callable[[object], str]) -> str:
    """An expression for generated code, which gives `array.ctypes.data` in a fraction of the time.

    In NumPy's ABI, that address is the first field after the header of the object.
    """
    return f"{name_for(ctypes.c_size_t.from_address)}(id({array}) + {object.__basicsize__}).value"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _thread_count(useful: int) -> int:
    text = _threads_variable()
    if text and not (text.isascii() and text.isdigit() and 1 <= int(text) <= MOST_THREADS):
        raise ValueError(f"WARPSIMD_THREADS is {text!r}, but it takes a number from 1 to {MOST_THREADS}")
    if useful <= 1:  # A small launch is spared the system call.
        return 1
    return min(int(text) if text else _cores(), useful)


class _Pool:
    """Threads that run jobs. Unlike an executor, it has no lock that a KeyboardInterrupt could leave held."""

    def __init__(self) -> None:
        self.jobs, self.size = SimpleQueue[Callable[[], None]](), 0

    def start(self, jobs: Sequence[Callable[[], None]]) -> None:
        while self.size < len(jobs):
            threading.Thread(target=self._serve, name="warpsimd", daemon=True).start()
            self.size += 1
        for job in jobs:
            self.jobs.put(job)

    def _serve(self) -> None:
        while True:
            self.jobs.get()()


@cache
def _pool(process: int) -> _Pool:
    """A forked process has none of its parent's threads, so it gets a pool of its own."""
    return _Pool()


class CpuKernel:
    def __init__(self, function: Function, may_alias: bool) -> None:
        target = llvm.host()
        self.translation = translate(function, target, may_alias)
        self._loaded = llvm.Loaded(self.translation.text, target, ENTRY)
        self._entry = _Entry(self._loaded.address)
        reporters = self.translation.reporters
        self.may_fault = any(op.name == "fault" for op in reporters)
        details = max((len(op.operands) for op in reporters), default=0)
        self._report_bytes = in_lines((HEADER_WORDS + details) * WORD_BYTES)

    def launch(self, blocks: int, arguments: bytes, arrays: object) -> None:
        """Waits for every thread. If that wait is interrupted too, the threads keep the `arrays` alive."""
        worth = 1 if self.translation.order_matters else blocks * self.translation.work // WORK_FOR_A_THREAD
        if (threads := _thread_count(min(blocks, worth))) > 1:
            _SharedLaunch(self, arguments, arrays, blocks, threads).run()
        elif fault := self.run_blocks(arguments, 0, blocks):
            raise fault

    def run_blocks(
        self, arguments: bytes, first: int, stop: int, check: Callable[[], None] | None = None
    ) -> KernelFault | None:
        """Runs blocks on this thread, up to the first fault. `check` is called at times, and may raise."""
        scratch = _Scratch.take(self._report_bytes + self.translation.scratch_bytes)
        report = scratch.words

        def attend() -> None:
            if check:
                check()
            if report[0]:
                op, values = self._take_report(report)
                print(op.attrs["text"].format(*values), end="")

        self._entry(arguments, scratch.address + self._report_bytes, scratch.address, attend, first, stop)
        if report[0]:
            (op, details), (_, warp_id, lane) = self._take_report(report), report[:HEADER_WORDS]
            fault = KernelFault(op.attrs["message"].format(*details), op.where)
            return fault._at(warp_id, None if lane < 0 else lane)
        _Scratch.idle.append(scratch)
        return None

    def _take_report(self, report: memoryview) -> tuple[Op, list[Any]]:
        op, report[0] = self.translation.reporters[report[0] - 1], 0
        words = np.asarray(report[HEADER_WORDS:])
        return op, [words[i : i + 1].view(x.type.dtype)[0] for i, x in enumerate(op.operands[1:])]


class _Scratch:
    """A thread's memory, which starts with its report. Later launches reuse it, as new pages are slow."""

    idle: ClassVar[list["_Scratch"]] = []

    def __init__(self, size: int) -> None:
        memory = np.zeros(size + CACHE_LINE, U8)
        self.size, self.address = size, in_lines(memory.ctypes.data)
        self.words = memory[self.address - memory.ctypes.data :][:size].view(I64).data

    @classmethod
    def take(cls, size: int) -> "_Scratch":
        try:
            return found if (found := cls.idle.pop()).size >= size else cls(size)
        except IndexError:
            return cls(size)


class _Abandoned(Exception):
    """Ends a batch whose results are no longer wanted."""


class _SharedLaunch:
    """After a fault, only earlier blocks go on. So any number of threads reports the same fault."""

    def __init__(
        self, kernel: CpuKernel, arguments: bytes, arrays: object, blocks: int, threads: int
    ) -> None:
        self.kernel, self.arguments, self.arrays, self.blocks = kernel, arguments, arrays, blocks
        self.size = -(-blocks // (threads * BATCHES_PER_THREAD))
        self.batches = iter(range(0, blocks, self.size))
        self.errors: dict[int, Exception] = {}  # A fault is under the first block of its batch.
        self.is_abandoned = False
        self.seats = [threading.RLock() for _ in range(threads - 1)]  # A helper holds one while it works.

    def run(self) -> None:
        try:
            _pool(os.getpid()).start([partial(self._help, seat) for seat in self.seats])
            self._work()
            self._take_seats()
        except BaseException:
            self.is_abandoned = True
            self._take_seats()
            raise
        if self.errors:
            raise self.errors[min(self.errors)]

    def _take_seats(self) -> None:
        """Waits for the helpers that are at work, and keeps the others from starting."""
        for seat in self.seats:
            while not seat.acquire(timeout=0.1):  # A signal that came just before the wait would not end it.
                pass

    def _help(self, seat: "threading.RLock") -> None:
        if seat.acquire(blocking=False):
            try:
                self._work()
            except Exception as error:  # There may be no memory for its frames.
                self.errors[-1] = error
            seat.release()

    def _work(self) -> None:
        def check() -> None:
            if self.is_abandoned or (self.errors and min(self.errors) < first):
                raise _Abandoned

        with suppress(_Abandoned):
            for first in self.batches:
                check()
                stop = min(first + self.size, self.blocks)
                if fault := self.kernel.run_blocks(self.arguments, first, stop, check):
                    self.errors[first] = fault
