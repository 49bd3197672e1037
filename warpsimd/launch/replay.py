"""The short path of a compiled call: generated code that checks it, allocates its results and launches.

A call that no replay serves runs in full. Its function then has a dry run on symbols, which shows how the
sizes, grids and parameters follow from the arguments, and under which conditions. That becomes a replay.

The replay that was used last is inlined in the reader, so a typical call runs one generated function.
"""

from collections.abc import Callable, Container, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from warpsimd.interop.exchange import ArrayExchange
from warpsimd.launch.decorated import put_bounded
from warpsimd.launch.fingerprints import MAX_ARGUMENTS, Fingerprinter, Form, slots_of
from warpsimd.launch.replay_on_cpu import CpuReplayWriter
from warpsimd.launch.replay_on_gpu import GpuReplayWriter
from warpsimd.launch.replay_runs import DryRun, FullRun
from warpsimd.launch.replay_source import ReplayWriter
from warpsimd.reflection.function_builder import FunctionBuilder
from warpsimd.symbolic.paths import Unrepeatable

# The replays of one fingerprint are tried in turn, so they must be few.
MAX_REPLAYS = 128
# Recording takes several times as long as a full call. So once this many in a row have served no later call,
# ever more calls go unrecorded between them.
EAGER_ATTEMPTS, LONGEST_PAUSE = 16, 128

DOES_NOT_APPLY = object()


class Replay:
    """`run(args, kwargs, *values)` returns the result, or DOES_NOT_APPLY before it has done anything."""

    reader: Callable[..., Any] | None = None  # one with this replay inlined, once that is wanted

    def __init__(self, writer: ReplayWriter) -> None:
        self.guards, self.code = writer.guards, writer.write()
        code = FunctionBuilder(", ".join(["args", "kwargs", *writer.run.inputs]), sharing=self.code)
        self.add_to(code, "True")
        code.add("return {}", DOES_NOT_APPLY)
        self.run = code.function()

    def add_to(self, code: FunctionBuilder, condition: str) -> None:
        """Adds lines that return the call's result, or else `break` out of a loop that never repeats."""
        code.lines += f"while {condition}:", *(f" {line}" for line in self.code.lines)


@dataclass
class _Site:
    """The calls of one form."""

    form: Form
    variables: list[str]  # the names of the values that its reader gives
    replays: dict[Hashable, list[Replay]]  # by fingerprint, each list with the one used last at its front
    attempts: int = 0  # the recordings since a replay last served its first call
    pause: int = 0  # the calls that are yet to go unrecorded


class Replayer(Fingerprinter):
    """Calls one function, or replays it."""

    serves_cpu = True

    def __init__(
        self, function: Callable[..., Any], names: Sequence[str], run_time: Callable[..., Container[int]]
    ) -> None:
        """`names` are those of the function's parameters."""
        super().__init__(run_time)
        self.function, self.names = function, names

    def __reduce__(self) -> tuple[Any, ...]:
        """The replays are left out, since they hold kernels that are loaded in this process."""
        return Replayer, (self.function, self.names, self.run_time)

    def without_fingerprint(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return ArrayExchange(self.names, args, kwargs).call(self.function)

    def add_ending(self, code: FunctionBuilder, form: Form, values: str) -> None:
        self._add_search(code, _Site(form, values.replace(",", "").split(), {}), values)

    def _add_search(self, code: FunctionBuilder, site: _Site, values: str) -> None:
        code.add(f"return {{}}({{}}, args, kwargs, key, ({values}))", self._search, site)

    def _search(self, site: _Site, args: Any, kwargs: Any, key: Hashable, values: tuple[Any, ...]) -> Any:
        """Serves a call that its reader did not. A race between threads at worst loses a replay."""
        replays = site.replays.get(key, [])
        for replay in replays[:]:
            if (result := replay.run(args, kwargs, *values)) is not DOES_NOT_APPLY:
                if replay is not replays[0]:
                    replays[:] = replay, *[x for x in replays if x is not replay]
                if not replay.reader:
                    replay.reader, site.attempts, site.pause = self._inlined(replay, site, key), 0, 0
                self.call = self.readers[site.form] = replay.reader
                return result
        if site.pause > 0:
            site.pause -= 1
            return self.without_fingerprint(args, kwargs)

        exchange = ArrayExchange(self.names, args, kwargs)
        inputs = dict(zip(site.variables, values, strict=True))
        full = FullRun(exchange, slots_of(args, kwargs), inputs, site.form.is_for_cpu)
        result = exchange.call(partial(full.call, self.function))
        if not full.not_replayable_because and (made := self._replay_for(full)):
            kept = [made, *(x for x in replays if x.guards.may_hold_again())]
            put_bounded(site.replays, key, kept[:MAX_REPLAYS])
        site.attempts += 1
        site.pause = min(max(site.attempts - EAGER_ATTEMPTS, 0) ** 2, LONGEST_PAUSE)
        return result

    def _replay_for(self, full: FullRun) -> Replay | None:
        """A replay for any sizes and numbers that take this path, or else for exactly this call's."""
        # A user's function may do what only real arrays and numbers can.
        with suppress(Exception, Unrepeatable):
            if (run := DryRun(full)).repeats(self.function):
                return Replay(
                    CpuReplayWriter(run, self.without_fingerprint) if run.is_for_cpu else GpuReplayWriter(run)
                )
        # With no launch on a GPU, the function's work may have been CuPy's or NumPy's own.
        with suppress(Unrepeatable):
            if full.device is not None:
                return Replay(GpuReplayWriter(full.pinned()))
        return None

    def _inlined(self, replay: Replay, site: _Site, key: Hashable) -> Callable[..., Any]:
        code = FunctionBuilder("args, kwargs", sharing=replay.code)
        values = self.add_reading(code, site.form)
        replay.add_to(code, f"key == {code.name_for(key)}")
        self._add_search(code, site, values)
        return code.function()


def every_slot(count: int, *keywords: str) -> range:
    """Takes every argument as a run-time one. A dry run then pins those that turn out to be constants."""
    return range(MAX_ARGUMENTS)
