"""What a call costs when its lengths or numbers are new, and that no memory is kept for them.

A length is new if the process has not seen it, though it has compiled the kernel that it needs.
"""

import gc
import itertools
import random
import resource
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

import warpsimd as ws
from benchmarks import triton_peers
from benchmarks.host_side import CALLS, ROUNDS, Call, Row, in_turn, require_close, row
from examples.saxpy import saxpy
from examples.softmax import softmax
from warpsimd import kernels
from warpsimd.experimental import as_array
from warpsimd.torch import custom_op

TIMED, FOR_COMPILING = (1 + ROUNDS) * CALLS, 200
SHORTEST, WIDTH = 256, 32
LONGEST = SHORTEST + TIMED + FOR_COMPILING
MANY_LENGTHS, MOST_GROWTH = 100_000, 2**20

add = ws.elementwise(lambda x, y: x + y)
Function = Callable[..., Any]


def _cycling(function: Function, calls: list[tuple[Any, ...]]) -> Call:
    """Makes the first calls, which compile, and returns a function that makes the next one."""
    for args in calls[:FOR_COMPILING]:
        function(*args)
    rest = itertools.cycle(calls[FOR_COMPILING:])
    return lambda: function(*next(rest))


def _as_cupy(x: Any) -> Any:
    """A copy in memory of CuPy's own."""
    return as_array(x).copy()


def _rows(
    name: str,
    ours: Function,
    peer: tuple[str, Function],
    target: float,
    arrays: tuple[Any, ...],
    vary: Callable[..., tuple[Any, ...]] = lambda n, *arrays: arrays,
    expected: Function | None = None,
) -> Iterator[Row]:
    """`vary(n, *arrays)` gives the arguments of a call, where n differs in each. They are made beforehand."""
    lengths = random.Random(0).sample(range(SHORTEST, LONGEST), LONGEST - SHORTEST)
    given = {"torch": arrays, "CuPy": tuple(map(_as_cupy, arrays))}
    calls = {library: [vary(n, *own) for n in lengths] for library, own in given.items()}
    contenders = {library: _cycling(ours, own) for library, own in calls.items()}
    seconds = in_turn(contenders | {"peer": _cycling(peer[1], calls["torch"])})
    for library, own in calls.items():
        require_close(name, ours(*own[-1]), (expected or peer[1])(*calls["torch"][-1]))
        yield row(f"{name}, {library} arrays", seconds[library], peer[0], seconds["peer"], target)


def _normal(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def same_call() -> Iterator[Row]:
    x = _normal(1024)
    for name, ours in ("`elementwise`", add), ("`kernels.add`", kernels.add):
        yield from _rows(f"{name} again", ours, ("torch", torch.add), 0.8, (x, _normal(1024)))


def _our_saxpy(x: Any, y: Any, out: Any) -> Any:
    saxpy[ws.cdiv(x.shape[0], 256)](2.0, x, y, out)
    return out


def _triton_saxpy(x: Any, y: Any, out: Any) -> Any:
    n = x.shape[0]
    triton_peers.saxpy_kernel[((n + 1023) // 1024,)](2.0, x, y, out, n, 1024)
    return out


def _first(n: int, *arrays: Any) -> tuple[Any, ...]:
    return tuple(x[:n] for x in arrays)


def new_lengths() -> Iterator[Row]:
    vectors, rows = tuple(_normal(LONGEST) for _ in range(3)), _normal(LONGEST, WIDTH)
    # Triton only launches, into an array that it is given, while `jit` and `elementwise` also allocate.
    launch = "Triton's launch", lambda *args: _triton_saxpy(*args[-3:])
    cases: list[tuple[str, Function, tuple[Any, ...], Function]] = [
        ("`kernel`", _our_saxpy, vectors, lambda x, y, out: 2 * x + y),
        ("`jit`", lambda x, *_: softmax(x), (rows, *vectors), lambda x, *_: x.softmax(-1)),
        ("`elementwise`", lambda x, y, _: add(x, y), vectors, lambda x, y, _: x + y),
    ]
    for name, ours, arrays, expected in cases:
        yield from _rows(f"{name}, new length", ours, launch, 0.9, arrays, _first, expected)

    peer = "torch", torch.mul
    yield from _rows("`multiply`, new number", kernels.multiply, peer, 0.7, (_normal(1024),), _with_number)
    peer = "torch", lambda x: x.softmax(-1)
    yield from _rows("`softmax`, new length", kernels.softmax, peer, 0.4, (rows,), _first)
    for dtype in torch.float32, torch.bfloat16:
        # Whole numbers make both products exact.
        operands = tuple(_normal(count, 64, dtype=dtype).round() for count in (LONGEST, 64))
        name, peer = f"`matmul` {str(dtype)[6:]}, new length", ("torch", torch.matmul)
        yield from _rows(name, kernels.matmul, peer, 0.6, operands, lambda n, a, b: (a[:n], b))


def _with_number(n: int, x: Any) -> tuple[Any, ...]:
    return x, n / 7


def sizes_from_the_data() -> Iterator[Row]:
    values, x = torch.randint(100, (LONGEST,), device="cuda"), _normal(LONGEST)
    yield from _rows("`bincount`", kernels.bincount, ("torch", torch.bincount), 0.8, (values,), _first)
    yield from _rows("`compress`", kernels.compress, ("torch", lambda m, y: y[m]), 0.8, (x > 0, x), _first)


def eager_custom_op() -> Iterator[Row]:
    def by_triton(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return _triton_saxpy(x, y, torch.empty_like(x))

    theirs = torch.library.custom_op("benchmarks::saxpy", by_triton, mutates_args=())
    # Both save their inputs, as most backward passes need.
    theirs.register_autograd(
        lambda context, gradient: (2 * gradient, gradient),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    ours: Any = custom_op(
        ws.elementwise(lambda x, y: 2 * x + y), backward=lambda gradient, x, y: (2 * gradient, gradient)
    )
    for name, needs_gradient in ("an eager `custom_op`", False), ("the same, recorded by autograd", True):
        x, y = _normal(1024).requires_grad_(needs_gradient), _normal(1024)
        seconds = in_turn({"ours": partial(ours, x, y), "theirs": partial(theirs, x, y)})
        require_close(name, ours(x, y).detach(), theirs(x, y).detach())
        yield row(name, seconds["ours"], "torch's, around Triton", seconds["theirs"], 1)


def memory_growth() -> Iterator[Row]:
    """Counts Python's blocks and the process's peak, after a tenth of the lengths and after all."""
    x, weight = (
        _normal(SHORTEST + MANY_LENGTHS, 16, dtype=torch.bfloat16),
        _normal(16, 16, dtype=torch.bfloat16),
    )
    lengths = random.Random(0).sample(range(SHORTEST, len(x)), MANY_LENGTHS)
    for library, (rows, b) in {"torch": (x, weight), "CuPy": (_as_cupy(x), _as_cupy(weight))}.items():
        used = []
        for part in lengths[: MANY_LENGTHS // 10], lengths[MANY_LENGTHS // 10 :]:
            for n in part:
                softmax(kernels.multiply(kernels.matmul(add(rows[:n], 1), b), 1 / n))
            ws.synchronize()
            gc.collect()
            used.append((sys.getallocatedblocks(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024))
        blocks, grown = (after - before for before, after in zip(*used, strict=True))
        yield {
            "Workload": f"{MANY_LENGTHS:,} lengths and numbers, {library} arrays",
            "Python objects gained": f"{blocks:,}",
            "Peak memory gained, KB": f"{grown // 1024:,}",
            "Target": f"{MOST_GROWTH // 1024:,} {'met' if grown <= MOST_GROWTH else 'MISSED'}",
        }


WORKLOADS = {
    "host side: the same call": same_call,
    "host side: new lengths and numbers": new_lengths,
    "host side: sizes from the data": sizes_from_the_data,
    "host side: eager custom_op": eager_custom_op,
}
MEMORY = "host side: memory over many lengths"
