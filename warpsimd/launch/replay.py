"""The short path of a call on the GPU: generated code that checks it, allocates its results and launches.

A call that no replay serves runs in full. Its function then has a dry run on symbols, which shows how the
sizes, grids and parameters follow from the arguments, and under which conditions. That becomes a replay.
"""

from collections.abc import Callable, Container, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from warpsimd.interop.exchange import ArrayExchange
from warpsimd.launch.decorated import put_bounded
from warpsimd.launch.fingerprints import Fingerprinter, Reading, slots_of
from warpsimd.launch.replay_runs import DryRun, FullRun, Run
from warpsimd.launch.replay_source import DOES_NOT_APPLY, Replay, build_replay
from warpsimd.reflection.function_builder import FunctionBuilder
from warpsimd.symbolic.paths import Unrepeatable

# The replays of one fingerprint are tried in turn, so they must be few.
MAX_REPLAYS = 128
# Recording takes several times as long as a full call. So once it has gained nothing this many times in a
# row, it is tried only now and then.
EAGER_ATTEMPTS, MISSES_PER_ATTEMPT = 8, 128


class _Replays(list[Replay]):
    """Those of one fingerprint, with the one that was used last at the front."""

    misses = 0  # since one was last added without dropping another


class Replayer(Fingerprinter):
    """Calls one function, or replays it."""

    def __init__(
        self, replays: dict[Hashable, Any], names: Sequence[str], run_time: Callable[..., Container[int]]
    ) -> None:
        """`names` are those of the function's parameters."""
        super().__init__(run_time)
        self.replays, self.names = replays, names

    def __reduce__(self) -> tuple[Any, ...]:
        """The replays are left out, since they hold kernels that are loaded in this process."""
        return Replayer, ({}, self.names, self.run_time)

    def without_fingerprint(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return ArrayExchange(self.names, args, kwargs).call(function)

    def add_ending(self, code: FunctionBuilder, reading: Reading, slots: int) -> None:
        is_served = f"(result := replays[0]({reading.values})) is not {{}}"
        code.add(
            f"if (replays := {{}}(key)) and {is_served}: return result", self.replays.get, DOES_NOT_APPLY
        )
        names = reading.values.replace(",", "").split()
        code.add(f"return self.missed(function, args, kwargs, key, {{}}, ({reading.values}))", names)

    def missed(
        self, function: Any, args: Any, kwargs: Any, key: Hashable, names: list[str], values: tuple[Any, ...]
    ) -> Any:
        """Serves a call that the first replay did not. A race between threads at worst loses a replay."""
        if (replays := self.replays.get(key)) is None:
            put_bounded(self.replays, key, replays := _Replays())
        for replay in replays[1:]:
            if (result := replay(*values)) is not DOES_NOT_APPLY:
                with suppress(ValueError):
                    replays.remove(replay)
                replays.insert(0, replay)
                return result
        replays.misses += 1
        if replays.misses > EAGER_ATTEMPTS and replays.misses % MISSES_PER_ATTEMPT:
            return self.without_fingerprint(function, args, kwargs)

        exchange = ArrayExchange(self.names, args, kwargs)
        full = FullRun(exchange, slots_of(args, kwargs), dict(zip(names, values, strict=True)))
        result = exchange.call(partial(full.call, function))
        if not full.not_replayable_because and (made := _replay_for(full, function)):
            kept = [made, *(x for x in replays if vars(x)["guards"].may_hold_again())]
            replays[:] = kept[:MAX_REPLAYS]
            if len(kept) <= MAX_REPLAYS:
                replays.misses = 0
        return result


def _replay_for(full: FullRun, function: Callable[..., Any]) -> Replay | None:
    """A replay for any sizes and numbers that take this path, or else for exactly this call's."""
    run: Run
    with suppress(Exception, Unrepeatable):  # A user's function may do what only real arrays and numbers can.
        if (run := DryRun(full)).repeats(function):
            return build_replay(run)
    # With no launch, the function's work may have been CuPy's own.
    with suppress(Unrepeatable):
        if full.device is not None:
            return build_replay(full.pinned())
    return None
