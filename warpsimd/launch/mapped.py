"""`ws.jit` and `ws.elementwise`: functions from values to values, mapped over arrays."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, TypeVar, overload

from warpsimd.control.calls import callee
from warpsimd.control.elementwise import inline
from warpsimd.errors import CompileError
from warpsimd.interop.exchange import as_arrays
from warpsimd.interop.torch_tensors import call_uncompiled, is_being_compiled
from warpsimd.language.tracing import Options, current
from warpsimd.launch.annotations import local_shapes
from warpsimd.launch.arguments import RunTimeParameters, Signature
from warpsimd.launch.decorated import Decorated, decorate
from warpsimd.launch.dispatch import choose_backend
from warpsimd.launch.export.compiled import Compiled, CompiledForCpu
from warpsimd.launch.mapped_call import MappedCall
from warpsimd.launch.mapped_typing import MappedSignature, P, R_co
from warpsimd.launch.replay import Replayer
from warpsimd.launch.rows import RowFunction

_R = TypeVar("_R")


class Mapped(Decorated, MappedSignature[P, R_co]):
    """A function that `ws.jit` or `ws.elementwise` has decorated."""

    _is_elementwise: ClassVar[bool]

    def __init__(self, function: Callable[P, R_co], options: Options) -> None:
        super().__init__(function, options)
        parameters = inspect.signature(function).parameters
        if "out" in parameters:
            raise TypeError(f"{self._name}() cannot have a parameter `out`, which is where its results go")
        has_strings = any(isinstance(x.annotation, str) for x in parameters.values())
        self._local_shapes = local_shapes(function) if has_strings else {}

    @cached_property
    def _signature(self) -> Signature:
        return Signature(self._function, self._name, self._local_shapes)

    if not TYPE_CHECKING:  # type checkers see the overloads of `MappedSignature`

        def __call__(self, *args: Any, out: Any = None, **kwargs: Any) -> Any:
            """Runs the function over its arguments, into new arrays or into `out`, and returns those."""
            if is_being_compiled():
                return call_uncompiled(self.__call__, args, kwargs | {"out": out})
            if current():  # inside a kernel it is inlined, like any other function
                if out is not None:
                    raise CompileError(f"inside a kernel, {self._name}() returns values and takes no out=")
                if self._is_elementwise:
                    return inline(self._function, args, kwargs, is_alone=False)
                return callee(self._function)(*args, **kwargs)
            if out is not None:
                kwargs["out"] = out
            return self._replayer.call(args, kwargs)

    @cached_property
    def _replayer(self) -> Replayer:
        run_time = self._run_time

        def without_out(count: int, *keywords: str) -> RunTimeParameters:
            # `out` is always the last keyword, so leaving it out shifts no other position.
            return run_time(count, *(x for x in keywords if x != "out"))

        return Replayer(self._run, self._signature.names, without_out)

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        call = MappedCall(self, self._is_elementwise, args, kwargs)
        return choose_backend(call.user_arrays).run_mapped(call)

    @overload
    def compile(  # type: ignore[overload-overlap]
        self, *args: object, out: object = ..., arch: Literal["cpu"], **kwargs: object
    ) -> CompiledForCpu: ...
    @overload
    def compile(self, *args: object, out: object = ..., arch: str = ..., **kwargs: object) -> Compiled: ...
    def compile(
        self, *args: object, out: object = None, arch: str = "sm_90", **kwargs: object
    ) -> Compiled | CompiledForCpu:
        """Compiles for arguments with these types and layouts, and runs nothing. It needs NVRTC but no GPU.

        Without `out`, it assumes new outputs. It is a ValueError if NVRTC does not know `arch`, or that is
        older than sm_75. With `arch="cpu"` it needs llvmlite instead, and compiles as the "cpu" backend does.
        """
        args, kwargs = as_arrays(self._signature.names, args, {**kwargs, "out": out})
        return MappedCall(self, self._is_elementwise, args, kwargs).compile(arch)

    def _trace_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> RowFunction:
        """The trace for such a call. Making it reads no element and allocates nothing."""
        return MappedCall(self, self._is_elementwise, args, kwargs).trace()


class Jit(Mapped[P, R_co]):
    """A function of vectors, which a call maps over the rows of arrays."""

    _is_elementwise = False


class Elementwise(Mapped[P, R_co]):
    """A function that treats each element alone, which a call maps over arrays of any shape."""

    _is_elementwise = True


class _JitDecorator(Protocol):
    def __call__(self, function: Callable[P, _R]) -> Jit[P, _R]: ...


class _ElementwiseDecorator(Protocol):
    def __call__(self, function: Callable[P, _R]) -> Elementwise[P, _R]: ...


@overload
def jit(
    function: Callable[P, _R], *, fast_math: bool = ..., checked: bool = ..., dependent: bool = ...
) -> Jit[P, _R]: ...
@overload
def jit(*, fast_math: bool = ..., checked: bool = ..., dependent: bool = ...) -> _JitDecorator: ...
def jit(
    function: Any = ..., *, fast_math: bool = False, checked: bool = False, dependent: bool = False
) -> Any:
    """Maps a function of vectors over the rows of arrays. The options are those of `ws.kernel`.

    The last axis of each array is a vector of up to 2**20 elements. A parameter that is annotated with a 2-D
    type takes the last two axes, and one annotated as a scalar takes none. The other axes broadcast. A
    parameter that is annotated `ws.View` gets its whole array, read-only.

    The function returns a scalar, a vector, a mask or a flat tuple of them. A call gives a new array for
    each, with its axes last, or fills `out=`, which may overlap the inputs. With no rows, the results are
    empty. A call with no array to map over takes its rows from `out=`, and one with no arrays at all gives
    vectors and scalars. Inside a kernel, the function is inlined.
    """
    return decorate(Jit, function, fast_math, checked, dependent)


@overload
def elementwise(
    function: Callable[P, _R], *, fast_math: bool = ..., checked: bool = ..., dependent: bool = ...
) -> Elementwise[P, _R]: ...
@overload
def elementwise(
    *, fast_math: bool = ..., checked: bool = ..., dependent: bool = ...
) -> _ElementwiseDecorator: ...
def elementwise(
    function: Any = ..., *, fast_math: bool = False, checked: bool = False, dependent: bool = False
) -> Any:
    """Maps a function that treats each element alone over arrays of any shapes that broadcast.

    The function receives vectors of a width that warpsimd chooses, so it may neither name a width nor combine
    lanes. New results follow the memory order of the first array that is not broadcast. In all else it is
    like `ws.jit`, and the options are those of `ws.kernel`.
    """
    return decorate(Elementwise, function, fast_math, checked, dependent)
