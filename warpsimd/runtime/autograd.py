"""Makes up for what torch's autograd cannot see: a kernel that writes a tensor, or cuts off a gradient."""

import sys
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from types import FrameType
from typing import Any

from warpsimd.errors import Where
from warpsimd.reflection.array_types import is_tensor
from warpsimd.runtime import recording
from warpsimd.runtime.memory_owners import tensor_under

_NOT_THE_USERS = ("warpsimd", "torch", "contextlib")
# The lines that have had a warning, each with the `warnings.filters` of the time. `catch_warnings` replaces
# that list, so inside it a line warns again.
_warned: dict[Where, object] = {}


def version_bumper() -> Callable[[Iterable[Any]], None]:
    """The C function behind `torch.autograd.graph.increment_version`. It skips inference tensors."""
    return sys.modules["torch"]._C._increment_version


def mark_written(x: Any) -> None:
    """Bumps the version of any tensor under `x`, so that a backward pass that needs its old data raises."""
    if (tensor := tensor_under(x)) is not None:
        version_bumper()((tensor,))


def forward_mode() -> Any:
    """torch's module for forward-mode AD. Its `_current_level` is negative unless tangents can exist."""
    return sys.modules["torch"].autograd.forward_ad


def note_argument(x: Any) -> None:
    """Logs a tensor that a call is given, and warns if its gradient or its tangent will be lost."""
    if log := recording.current():
        log.tensors.append((weakref.ref(_base_of(x)), sys.modules["torch"].is_grad_enabled()))
    if x.requires_grad:
        warn_if_recording()
    if forward_mode()._current_level >= 0 and forward_mode().unpack_dual(x).tangent is not None:
        _warn(
            "a tensor has a forward-mode tangent, which this call drops, and warpsimd.torch.custom_op has "
            "only backward derivatives: detach() the tensor if that is meant"
        )


def warn_if_recording() -> None:
    """Warns that a tensor which requires a gradient will get none, if autograd is recording."""
    torch = sys.modules["torch"]
    # torch runs the body of a custom op with autograd's dispatch key excluded, even when grad mode is on.
    if torch.is_grad_enabled() and not torch._C._dispatch_tls_is_dispatch_key_excluded(
        torch._C.DispatchKey.AutogradFunctionality
    ):
        _warn(
            "a tensor requires a gradient, but none flows through this call: wrap the function with "
            "warpsimd.torch.custom_op, or if that is meant, detach() the tensor or use torch.no_grad()"
        )


def _warn(message: str) -> None:
    """Warns once for each of the user's lines."""
    frame, depth = sys._getframe(), 1
    while frame.f_back and _package(frame) in _NOT_THE_USERS:
        frame, depth = frame.f_back, depth + 1
    if _warned.get(where := Where.of(frame)) is not warnings.filters:
        warnings.warn(message, stacklevel=depth)
        _warned[where] = warnings.filters


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _base_of(x: Any) -> Any:
    """The base of a view, which outlives the view and shares its version counter."""
    return x if x._base is None else x._base


def _version(x: Any) -> int | None:
    try:
        return None if (tensor := tensor_under(x)) is None else tensor._version
    except RuntimeError:  # an inference tensor has none
        return None


def _tensors_in(x: Any) -> list[Any]:
    if isinstance(x, tuple | list | dict):
        return [y for item in (x.values() if isinstance(x, dict) else x) for y in _tensors_in(item)]
    return [] if (tensor := tensor_under(x)) is None else [tensor]


class GraphNotifier:
    """Tells autograd what each replay of a CUDA graph reads and writes.

    The arguments of a replay may be new tensors at the old addresses, so they are remembered by position.
    """

    def __init__(self, given: Sequence[Any]) -> None:
        """It must be made just before the capture."""
        self._versions = list(map(_version, given))
        self._had_grad_mode = "torch" in sys.modules and sys.modules["torch"].is_grad_enabled()

    def after_capture(
        self,
        run: recording.Recording,
        given: Sequence[Any],
        held: Sequence[Any],
        written: Sequence[Any],
        result: Any,
    ) -> bool:
        """Works out which tensors the graph touches, and returns whether there are any.

        `held` has an `Array` for each array that the graph uses, but neither allocates nor is given.
        `written` has those of them that its kernels write.
        """
        # Versions also show what torch's own operations wrote, which the recording does not.
        self._written_arguments = [i for i, x in enumerate(given) if _version(x) != self._versions[i]]
        # A result counts as written only if it is new. One that is an argument may have been left alone.
        older = {id(_base_of(x)) for x in _tensors_in([*given, *(x.owner for x in held)])}
        self._written_others = [x for x in _tensors_in(result) if id(_base_of(x)) not in older]
        self._written_others += _tensors_in([x.owner for x in written])
        # A function that turns grad mode off for itself means to have no gradient, and gets no warning.
        seen = (ref() for ref, grad_mode in run.tensors if grad_mode or not self._had_grad_mode)
        read = {id(x): x for x in seen if x is not None}
        tensors = {i: id(_base_of(x)) for i, x in enumerate(given) if is_tensor(x)}
        self._read_arguments = [i for i, key in tensors.items() if key in read]
        self._read_others = [weakref.ref(x) for key, x in read.items() if key not in tensors.values()]
        return any([self._written_arguments, self._written_others, self._read_arguments, self._read_others])

    def before_replay(self, given: Sequence[Any]) -> None:
        for position in self._read_arguments:
            if given[position].requires_grad:
                warn_if_recording()
        for ref in self._read_others:
            if (x := ref()) is not None and x.requires_grad:
                warn_if_recording()
        for position in self._written_arguments:
            mark_written(given[position])
        if self._written_others:
            version_bumper()(self._written_others)
