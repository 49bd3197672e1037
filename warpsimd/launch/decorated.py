"""What the three decorators share: a function, its signature, and its traces."""

import functools
import inspect
import warnings
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple, Self, TypeVar

from warpsimd.captured.guards import Guards
from warpsimd.control.read_hooks import logging_reads
from warpsimd.errors import Where
from warpsimd.language.tracing import Options
from warpsimd.launch.arguments import BoundCall, RunTimeParameters, Signature
from warpsimd.reflection.objects import FunctionWrapper
from warpsimd.reflection.pickling import Sources, address_of, carrier_of, goes_by_name, new_empty
from warpsimd.runtime import recording
from warpsimd.symbolic.paths import Unrepeatable
from warpsimd.user_code import user_frame

_Traced = TypeVar("_Traced")

# The most entries in a cache of traces or replays. There is no natural limit, since a lambda that is made
# anew for each call is a new constant each time.
MAX_REMEMBERED = 512
# A function that has been traced again this many times gets a warning.
MANY_RETRACES = 20
# The traces kept for one cache key, each for other values of the Python state that the function reads.
# So switching a model between `train()` and `eval()` needs no new trace.
MAX_STATES = 4


class _Trace(NamedTuple):
    traced: Any
    guards: Guards


def put_bounded(cache: dict[Any, Any], key: object, entry: Any) -> None:
    """Stores an entry, and drops the oldest if the cache is full. Other threads may be doing the same."""
    cache[key] = entry
    if len(cache) > MAX_REMEMBERED:
        for oldest in list(cache)[:-MAX_REMEMBERED]:
            cache.pop(oldest, None)


def require_function(function: Any, verb: str, example: str) -> None:
    """Checks what `ws.graph` or `ws.autotune` is given. Neither would pass a method its `self`."""
    if not callable(function):
        raise TypeError(f"expected a function to {verb}, not {type(function).__name__}")
    if inspect.isfunction(function) and function.__code__.co_varnames[:1] == ("self",):
        raise TypeError(f"{function.__name__} is a method: bind it first, as in {example}(model.forward)")


class Decorated(FunctionWrapper):
    """A function under `ws.kernel`, `ws.jit` or `ws.elementwise`, with its cache of traces."""

    __name__: str
    __qualname__: str
    _is_traced = True

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        if not callable(function):
            raise TypeError(f"expected a function to decorate, not {type(function).__name__}")
        if isinstance(function, FunctionWrapper) and not isinstance(function, Decorated):
            raise TypeError("ws.autotune and ws.graph go above ws.kernel, ws.jit and ws.elementwise")
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        self._function = function
        self._options = options
        self._name: str = getattr(function, "__name__", type(function).__name__)
        code = getattr(inspect.unwrap(function), "__code__", None)
        self._where = Where(code.co_filename, code.co_firstlineno) if code else Where.of(user_frame())
        self._traces: dict[Hashable, list[_Trace]] = {}  # each list has the latest first
        self._retraces = 0

    @functools.cached_property
    def _signature(self) -> Signature:
        return Signature(self._function, self._name)

    @functools.cached_property
    def _run_time(self) -> Callable[..., RunTimeParameters]:
        """`Signature.run_time`, cached."""
        return functools.cache(self._signature.run_time)

    def _traced(self, call: BoundCall, key: Hashable, trace: Callable[[], _Traced]) -> _Traced:
        """The cached result of `trace` for this key, unless the Python state that it read has changed."""
        key = key, *call.names
        known = self._traces.get(key, [])
        entry = next((entry for entry in known if not entry.guards.changed()), None)
        if entry is None:
            if recording.log().is_dry:  # The full run has just made a trace, so every call needs a new one.
                raise Unrepeatable
            if known:
                self._note_retrace(known[0].guards.changed())
            entry = self._trace_with_guards([self._function, *call.constants], trace)
            kept = [x for x in known if x.guards.may_hold_again()]
            put_bounded(self._traces, key, [entry, *kept][:MAX_STATES])
        recording.log().guards.append(entry.guards)
        return entry.traced

    def _note_retrace(self, name: str | None) -> None:
        vars(self).pop("_replayer", None)  # Its guards may keep old state alive.
        self._retraces += 1
        if self._retraces == MANY_RETRACES:
            cause = f"`{name}` is rebound or changed"
            message = f"{self._name} keeps being traced again because {cause}: make it an argument"
            warnings.warn_explicit(message, UserWarning, *self._where)

    def _trace_with_guards(self, roots: list[Any], trace: Callable[[], Any]) -> _Trace:
        with logging_reads(roots) as scan:
            traced = trace()
        entry = _Trace(traced, scan.finish())
        scan.warn_of_unwatched(self._name)
        return entry

    @functools.cached_property
    def _carrier(self) -> Callable[[], tuple[Any, ...]]:
        """Carries the function through a pickle, and its signature too if it goes by value.

        cloudpickle drops globals that only annotations use, so the other process could not evaluate those.
        """

        def contents() -> tuple[Any, ...]:
            with suppress(TypeError):  # a function that is only ever inlined may have invalid annotations
                return self._function, self._signature if Sources.of(self._function).files else None
            return self._function, None

        return carrier_of(self, contents)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if goes_by_name(self):
            return self.__qualname__
        # The function may refer back to this object, and pickle allows such a cycle only through the state.
        state = self._carrier, self._options, self._where, Sources.of(self._function)
        return new_empty, (type(self), address_of(self)), state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._carrier, options, where, sources = state
        function, signature = self._carrier()
        type(self).__init__(self, function, options)
        self._where = where
        if signature:
            self._signature = signature
        sources.give_to(function)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """Refuses to act as a method, since `self` would not be passed."""
        if instance is not None and self._signature.names[:1] == ["self"]:
            raise TypeError(
                f"{self._name} is a method: decorate it once it is bound, as in `self.f = ws.jit(self.g)`"
            )
        return self

    def __repr__(self) -> str:
        return f"<warpsimd.{type(self).__name__.lower()} {self._name} at {self._where}>"


def decorate(kind: type[Decorated], function: Any, fast_math: bool, checked: bool, dependent: bool) -> Any:
    """Serves both `@decorator` and `@decorator(fast_math=True)`, for which `function` is `...`."""
    decorator = functools.partial(kind, options=Options(bool(fast_math), bool(checked), bool(dependent)))
    return decorator if function is ... else decorator(function)
