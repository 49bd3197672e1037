"""Times calls on the GPU so that the host's overhead does not count."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch

SECONDS_PER_BATCH, MOST_CALLS_PER_BATCH = 0.002, 32
FEWEST_ROUNDS, MOST_ROUNDS = 3, 100
SPIN_CYCLES_PER_CALL = 200_000  # This is about 100 µs, in which the host can queue one call.
SLOWEST_CALL_CYCLES = 10_000_000  # A pass through autograd can take the host a few ms.

Call = Callable[[], Any]
Batch = Callable[[], list[Any]]  # It queues some calls, and returns the events before and after them.


def events_around(*calls: Call) -> list[Any]:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    events[0].record()
    for call in calls:
        call()
    events[1].record()
    return events


def seconds_between(event_pairs: Sequence[Sequence[Any]]) -> list[float]:
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1e3 for events in event_pairs for start, end in pairwise(events)]


def _repeats(call: Call) -> int:
    """Says how many calls make a batch. The calls here also load the kernels, which a capture cannot do."""
    # Without the spin, a call that is slow on the host would get too few repeats to hide a graph's launch.
    seconds = min(seconds_between([_behind_spin(call, 1, SLOWEST_CALL_CYCLES)() for _ in range(3)]))
    return min(math.ceil(SECONDS_PER_BATCH / seconds), MOST_CALLS_PER_BATCH)


def _in_graph(call: Call, repeats: int) -> Batch:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(repeats):
            call()
    return lambda: events_around(graph.replay)


def _behind_spin(call: Call, repeats: int, cycles_per_call: int = SPIN_CYCLES_PER_CALL) -> Batch:
    def batch() -> list[Any]:
        torch.cuda._sleep(cycles_per_call * repeats)
        return events_around(*[call] * repeats)

    return batch


def time_in_turn(captured: Mapping[str, Call], queued: Mapping[str, Call], budget: float) -> dict[str, float]:
    """Gives the median seconds per call. The contenders alternate for about `budget` seconds in all.

    Those in `captured` run in CUDA graphs. Those in `queued` cannot, so the host queues them while the GPU
    spins.
    """
    repeats = {name: _repeats(call) for name, call in {**captured, **queued}.items()}
    batches = [_in_graph(call, repeats[name]) for name, call in captured.items()]
    batches += [_behind_spin(call, repeats[name]) for name, call in queued.items()]
    # A graph's first replay also uploads it, so this round serves only to count the others.
    rounds = int(budget / sum(seconds_between([batch() for batch in batches])))
    seconds = seconds_between([batch() for batch in batches * min(max(rounds, FEWEST_ROUNDS), MOST_ROUNDS)])
    return {
        name: statistics.median(seconds[index :: len(batches)]) / count
        for index, (name, count) in enumerate(repeats.items())
    }
