"""What mypy and pyright make of decorators and calls. Nothing here runs.

Under `mypy --strict`, a `type: ignore` that is not needed is an error, so each one asserts a mistake.
"""

from typing import Any, Literal, TypeAlias, TypeVar, assert_type

import numpy as np
from numpy.typing import NDArray

import warpsimd as ws
from warpsimd import Simd, View, f32, i32
from warpsimd.experimental import (
    ArrayWrapper,
    Card,
    as_array,
    card,
    empty,
    operation,
    replayed_operation,
    to_gpu,
    to_host,
)
from warpsimd.launch.export.compiled import Compiled
from warpsimd.runtime.array_typing import CuPyArray
from warpsimd.torch import custom_op

Row: TypeAlias = Simd[f32, Literal[32]]
Host: TypeAlias = NDArray[Any]
V = TypeVar("V", bound=Simd[Any, Any])


class Wrapped(ArrayWrapper): ...


class TorchTensor:
    """Stands in for `torch.Tensor`, which the project's mypy does not look into."""

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0

    def untyped_storage(self) -> object: ...


@ws.jit
def scaled(x: Row, scale: float = 1.0) -> Row:
    return x


@ws.jit(fast_math=True)
def both(scale: float, x: Row) -> tuple[Row, f32]:
    raise NotImplementedError


@ws.elementwise(checked=True)
def second(x: Row, y: Row) -> Row:
    return y


@ws.elementwise
def same(x: V) -> V:
    return x


@ws.jit
def unannotated(x: Any) -> Any:
    return x


@ws.kernel
def fill(x: View, value: float) -> None: ...


@ws.kernel(dependent=True)
def wait() -> None: ...


def options() -> None:
    ws.jit(fastmath=True)  # type: ignore[call-overload]
    ws.elementwise(abs, check=True)  # type: ignore[call-overload]
    ws.kernel(dependant=True)  # type: ignore[call-overload]
    ws.graph(dependant=True)  # type: ignore[call-overload]
    ws.autotune({"n": [1]}, keys=len)  # type: ignore[call-arg]
    custom_op(backwards=abs)  # type: ignore[call-overload]
    ws.jit(3)  # type: ignore[call-overload]


def on_vectors(row: Row, other: Simd[i32, Literal[4]]) -> None:
    assert_type(scaled(row), Row)
    assert_type(scaled(row, scale=2.0), Row)
    assert_type(both(2.0, row), tuple[Row, f32])
    assert_type(second(row, y=row), Row)
    assert_type(same(other), Simd[i32, Literal[4]])
    scaled(row, scael=2.0)  # type: ignore[call-overload]
    scaled(row, 2.0, 3.0)  # type: ignore[call-overload]
    scaled(other)  # type: ignore[arg-type]
    second(row)  # type: ignore[call-overload]


def on_arrays(x: NDArray[np.float32], gpu: CuPyArray, tensor: TorchTensor, own: Wrapped, row: Row) -> None:
    assert_type(scaled(x), Host)
    assert_type(scaled(x, scale=x), Host)
    assert_type(second(row, x), Host)
    assert_type(same(x), Host)
    assert_type(scaled(gpu, 2.0), CuPyArray)
    assert_type(scaled(tensor), TorchTensor)
    assert_type(second(x, tensor), TorchTensor)
    assert_type(scaled(own), Wrapped)
    assert_type(both(2.0, x), tuple[Host, ...])
    assert_type(both(2.0, tensor), tuple[TorchTensor, ...])
    assert_type(scaled(x, out=x), NDArray[np.float32])
    assert_type(both(2.0, x, out=(own, own)), tuple[Wrapped, Wrapped])
    assert_type(scaled(x, out=None), Host)

    # These are right, but the kind of their result cannot be told.
    assert_type(unannotated(x), Any)
    assert_type(scaled(x=x, scale=2.0), Any)
    assert_type(second(x, y=tensor), Any)


def kernels(x: Host, warps: np.int64) -> None:
    assert_type(fill[4](x, 1.0), None)
    assert_type(fill[warps, 8](x, value=1.0), None)
    assert_type(wait[(2, 3), 8](), None)
    fill(x, 1.0)  # type: ignore[operator]
    fill.compile(x, 1.0)  # type: ignore[attr-defined]
    fill[1.5]  # type: ignore[index]
    fill[1, 2, 3]  # type: ignore[index]


def compiling(x: Host) -> None:
    assert_type(scaled.compile(x, arch="sm_80"), Compiled)
    assert_type(scaled.compile(x, arch="cpu").assembly, str)
    assert_type(fill[4].compile(x, 1.0, arch="cpu").llvm, str)
    assert_type(fill[4].compile(x, 1.0).cuda, str)
    assert_type(fill[4].compile(x, 1.0).registers, int)
    scaled.compil(x)  # type: ignore[attr-defined]
    scaled.compile(x, arch=80)  # type: ignore[call-overload]
    scaled.compile(x).save("x.cu", nmae="run")  # type: ignore[call-arg]
    _ = scaled.compile(x).sass  # type: ignore[attr-defined]


def host_function(x: Host, *, times: int = 1) -> list[Host]:
    return [x] * times


def tuning(x: Host, row: Row) -> None:
    tune = ws.autotune({"times": [1, 2]})
    assert_type(tune(host_function)(x), list[Host])
    assert_type(tune(host_function).choice(x), dict[str, Any])
    assert_type(tune(scaled)(x), Host)
    assert_type(tune(scaled)(row), Row)
    assert_type(tune(fill)[4](x), None)
    assert_type(tune(fill)[lambda config: (config["times"], 4)].compile(x), Compiled)
    tune(fill)(times=2)  # type: ignore[call-arg]
    tune(fill).choose(x)  # type: ignore[attr-defined]


def wrappers(x: Host, tensor: TorchTensor) -> None:
    assert_type(ws.graph(host_function)(x, times=2), list[Host])
    assert_type(ws.graph(dependent=True)(host_function)(x), list[Host])
    assert_type(ws.graph(scaled)(x), Host)
    assert_type(ws.graph(fill[4])(x, 1.0), None)
    assert_type(operation(host_function)(x), list[Host])
    assert_type(replayed_operation(host_function)(x), list[Host])
    assert_type(custom_op(scaled, backward=second)(tensor), TorchTensor)
    assert_type(custom_op(fake=host_function)(host_function)(x), list[Host])
    assert_type(custom_op(scaled).opcheck(tensor), dict[str, str])
    ws.graph(host_function)(x, tims=2)  # type: ignore[call-arg]
    operation(host_function)(x, tims=2)  # type: ignore[call-arg]
    replayed_operation(host_function)(x, tims=2)  # type: ignore[call-arg]
    custom_op(host_function, mutates="x")(x, tims=2)  # type: ignore[call-arg]
    custom_op(scaled).op_check(tensor)  # type: ignore[attr-defined]


def as_callables(x: Host) -> None:
    for function in scaled, fill[4], ws.graph(host_function), ws.autotune({"times": [1]})(host_function):
        ws.explain(function, x)
    ws.compare(custom_op(scaled), x)


def settings() -> None:
    with ws.backend("emulator") as nothing, ws.focus(3, "fill", stop=False) as still_nothing:
        assert_type(nothing, None)
        assert_type(still_nothing, None)
    ws.focus(3, halt=False)  # type: ignore[call-arg]
    ws.backend(0)  # type: ignore[arg-type]


def arrays(x: Host, tensor: TorchTensor) -> None:
    assert_type(empty(x, (2, 3), f32), Host)
    assert_type(empty(to_gpu(x), (2, 3), np.int32, zeroed=True), CuPyArray)
    assert_type(to_gpu(x).shape, tuple[int, ...])
    assert_type(to_host(to_gpu(x)), Host)
    assert_type(as_array(x), Host)
    assert_type(as_array(tensor), Host | CuPyArray)
    assert_type(as_array("no array"), str)
    assert_type(card(tensor), Card)
    assert_type(card(x).multiprocessors, int)
    _ = card(x).capabilty  # type: ignore[attr-defined]
    to_gpu(tensor)  # type: ignore[arg-type]
