"""`ws.kernel`: a function that each warp of a grid runs."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NoReturn, overload

from warpsimd.errors import CompileError
from warpsimd.interop.exchange import as_arrays
from warpsimd.interop.torch_tensors import call_uncompiled, is_being_compiled
from warpsimd.language.tracing import current
from warpsimd.launch.decorated import Decorated, decorate
from warpsimd.launch.dispatch import choose_backend
from warpsimd.launch.export.compiled import Compiled, CompiledForCpu
from warpsimd.launch.grids import GridSpec, parse_grid
from warpsimd.launch.kernel_call import KernelCall
from warpsimd.launch.replay import Replayer

_GRID = "warps", "x", "y", "z"  # as `parse_grid` gives them


class Kernel(Decorated):
    """A function that `ws.kernel` has decorated. It needs a grid before it can be called or compiled."""

    @cached_property
    def _replayer(self) -> Replayer:
        run_time = self._run_time

        def slots(count: int, *keywords: str) -> set[int]:
            """The grid comes first. Of that, only the warps in a block are a constant."""
            return {1, 2, 3, *(len(_GRID) + x for x in run_time(count - len(_GRID), *keywords))}

        return Replayer(self._run, [*_GRID, *self._signature.names], slots)

    def _call(self, grid: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> KernelCall:
        warps_per_block, *blocks = grid
        return KernelCall(self, tuple(x for x in blocks if x is not None), warps_per_block, args, kwargs)

    def _run(self, /, *args: Any, **kwargs: Any) -> None:
        call = self._call(args[: len(_GRID)], args[len(_GRID) :], kwargs)
        backend = choose_backend(call.bound.arrays)
        if 0 not in call.blocks:
            backend.run_kernel(call)

    def __getitem__(self, grid: GridSpec) -> "Launch":
        """Takes `[warps]`, or `[blocks, warps_per_block]` where `blocks` is an int or a tuple of up to three.

        A grid with a size of 0 runs nothing. It is a ValueError if a size is negative or beyond CUDA's limit,
        if a block has fewer than 1 or more than 32 warps, or if there are more than 2**32 warps in all.
        """
        if current():
            raise CompileError("a kernel cannot launch another: call a plain function instead")
        return Launch(self, parse_grid(grid))

    if not TYPE_CHECKING:  # so that type checkers report these mistakes too

        def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
            raise TypeError(f"a kernel needs a grid, as in {self._name}[warps](...)")

        def compile(self, *args: Any, **kwargs: Any) -> NoReturn:
            """Always a TypeError: it is `kernel[grid]` that can be compiled."""
            raise TypeError(f"a kernel needs a grid, as in {self._name}[warps].compile(...)")


@overload
def kernel(
    function: Callable[..., object], *, fast_math: bool = ..., checked: bool = ..., dependent: bool = ...
) -> Kernel: ...
@overload
def kernel(
    *, fast_math: bool = ..., checked: bool = ..., dependent: bool = ...
) -> Callable[[Callable[..., object]], Kernel]: ...
def kernel(
    function: Any = ..., *, fast_math: bool = False, checked: bool = False, dependent: bool = False
) -> Any:
    """Makes `function[grid](*args)` run the function once in each warp of the grid.

    The function receives each array as a `View`, takes no vectors, and returns nothing. It is traced on the
    first call for each combination of dtypes, ranks, alignments and constants.

    `fast_math` makes the GPU's approximate instructions the default for math functions. The CPU backends give
    Hopper's bits for them. `checked` makes the GPU report faults as the CPU backends do, and each launch then
    waits for its end. `dependent` lets the kernel start while the one before it is finishing, on sm_90 and
    later.
    """
    return decorate(Kernel, function, fast_math, checked, dependent)


class Launch:
    """A kernel with its grid, as `kernel[grid]` gives it."""

    def __init__(self, kernel: Kernel, grid: tuple[Any, ...]) -> None:
        self._kernel = kernel
        self._grid = grid

    def __call__(self, *args: object, **kwargs: object) -> None:
        """Runs the kernel. On CuPy's and torch's GPU arrays it only enqueues it, on their current stream.

        The arguments are checked even if the grid is empty. Arrays may overlap one another.
        """
        if is_being_compiled():
            return call_uncompiled(self.__call__, args, kwargs)
        self._kernel._replayer.call(self._grid + args, kwargs)

    @overload
    def compile(self, *args: object, arch: Literal["cpu"], **kwargs: object) -> CompiledForCpu: ...  # type: ignore[overload-overlap]
    @overload
    def compile(self, *args: object, arch: str = ..., **kwargs: object) -> Compiled: ...
    def compile(self, *args: object, arch: str = "sm_90", **kwargs: object) -> Compiled | CompiledForCpu:
        """Compiles for arguments with these types and layouts, and runs nothing. It needs NVRTC but no GPU.

        Of the grid, only its rank and the warps in a block are compiled in. It is a ValueError if NVRTC does
        not know `arch`, or that is older than sm_75. With `arch="cpu"` it needs llvmlite instead, and
        compiles as the "cpu" backend does.
        """
        call = self._kernel._call(self._grid, *as_arrays(self._kernel._signature.names, args, kwargs))
        return call.program().compile(call.bound.arguments, arch)
