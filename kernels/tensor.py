"""`Tensor`, a thin array type whose operators and methods are the library's operations."""

from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, Self, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from warpsimd.experimental import ArrayWrapper, as_array, empty, is_array, operation, to_gpu, to_host
from warpsimd.kernels import (
    activations,
    counting,
    creation,
    indexing,
    joining,
    movement,
    normalization,
    operators,
    ordering,
    pointwise,
    reductions,
    scans,
    scattering,
    searching,
    subscripts,
)
from warpsimd.kernels.arrays import (
    FLOATS,
    FP8,
    Array,
    DType,
    Shape,
    as_axis,
    as_bits,
    as_dtype,
    require_array,
    view_as,
)
from warpsimd.kernels.gemm.matmul import matmul
from warpsimd.kernels.signatures import AnyArray, DTypeLike, Int, NDArray, Number

if TYPE_CHECKING:
    from typing_extensions import CapsuleType

IndexEntry: TypeAlias = int | np.integer[Any] | slice | EllipsisType | AnyArray | list[Any] | range | None
Index: TypeAlias = IndexEntry | tuple[IndexEntry | tuple[Any, ...], ...]


def _unpacked(given: tuple[Any, ...]) -> tuple[int, ...]:
    """Lets a method take `(2, 3)` as one argument or as two."""
    return tuple(given[0]) if len(given) == 1 and isinstance(given[0], tuple | list) else given


# Inside an operation, another library's arrays are viewed, and its later work is ordered after ours.
_get_item_of_any, _set_item_of_any = operation(subscripts.get_item), operation(subscripts.set_item)


def _is_borrowed(x: object) -> bool:
    """Tells whether it is an array of a library other than NumPy and CuPy."""
    return not (subscripts.is_basic(x) or isinstance(x, Tensor)) and as_array(x) is not x


def _reflected(operation: Callable[..., Any]) -> Callable[["Tensor", AnyArray | Number], "Tensor"]:
    def reflected(self: "Tensor", other: AnyArray | Number) -> "Tensor":
        return operation(other, self)

    reflected.__doc__ = operation.__doc__
    return reflected


def _is_operand(x: object) -> bool:
    return isinstance(x, int | float | np.generic) or is_array(as_array(x))


class Tensor(ArrayWrapper):
    """A NumPy or CuPy array, held in `.array`, whose operators and methods run this library's kernels.

    Views share their memory. Operations make new tensors, so `t += x` rebinds `t`: to update in place, assign
    to `t[...]` or pass `out=`. There is no autograd. A tensor is not hashable, since `==` is elementwise.
    """

    __array_ufunc__ = None  # This makes a NumPy or CuPy array on the left of an operator defer to the tensor.

    def __init__(self, data: AnyArray | ArrayLike) -> None:
        """Shares the memory of any library's array, with no copy. Lists and numbers go through `np.asarray`.

        The elements must be bools, integers or real floats in native byte order, or else it is a TypeError.
        """
        if not is_array(array := as_array(data, "data")):
            array = np.asarray(array)
        require_array(array, "data", fp8=True)
        self.array = array

    @classmethod
    def zeros(cls, shape: Int | Sequence[Int], dtype: DTypeLike = float, *, device: str = "cpu") -> Self:
        """Returns a row-major tensor of zeros on "cpu" or "cuda". As in NumPy, the default dtype is f64."""
        return cls(creation.zeros(shape, dtype, device))

    @classmethod
    def arange(
        cls,
        start: Number,
        stop: Number | None = None,
        step: Number = 1,
        dtype: DTypeLike | None = None,
        *,
        device: str = "cpu",
    ) -> Self:
        """Returns the numbers from `start` to before `stop`, on "cpu" or "cuda", as `numpy.arange` does.

        One argument alone is the stop. The default dtype is i64 if all three are integers, and otherwise f64.
        A step of 0, or a range with no end, is a ValueError. Overflowing the default i64 is an OverflowError.
        """
        return cls(creation.arange(start, stop, step, dtype, device))

    @property
    def shape(self) -> Shape:
        """The length of each axis, which is `()` for a 0-d tensor."""
        return self.array.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.array.ndim

    @property
    def size(self) -> int:
        """The number of elements, as in NumPy and unlike torch. A 0-d tensor has one."""
        return self.array.size

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of the elements, also on the GPU. Those of bf16 and fp8 are from `ml_dtypes`."""
        return self.array.dtype

    @property
    def device(self) -> Literal["cpu", "cuda"]:
        """Where the memory is: "cpu" for a NumPy array, or "cuda" for a CuPy array on any GPU."""
        return "cpu" if isinstance(self.array, np.ndarray) else "cuda"

    # Each of these is the operation itself, so a method costs no more to call than the function.

    __add__, __radd__ = pointwise.add, _reflected(pointwise.add)
    __sub__, __rsub__ = pointwise.subtract, _reflected(pointwise.subtract)
    __mul__, __rmul__ = pointwise.multiply, _reflected(pointwise.multiply)
    __truediv__, __rtruediv__ = pointwise.divide, _reflected(pointwise.divide)
    __floordiv__, __rfloordiv__ = operators.floor_divide, _reflected(operators.floor_divide)
    __mod__, __rmod__ = operators.remainder, _reflected(operators.remainder)
    __pow__, __rpow__ = pointwise.power, _reflected(pointwise.power)
    __matmul__, __rmatmul__ = matmul, _reflected(matmul)
    __and__ = __rand__ = operators.bitwise_and
    __or__ = __ror__ = operators.bitwise_or
    __xor__ = __rxor__ = operators.bitwise_xor
    __lshift__, __rlshift__ = operators.left_shift, _reflected(operators.left_shift)
    __rshift__, __rrshift__ = operators.right_shift, _reflected(operators.right_shift)
    __neg__, __pos__, __abs__ = pointwise.negative, operators.positive, pointwise.abs
    __lt__, __le__ = pointwise.less, pointwise.less_equal
    __gt__, __ge__ = pointwise.greater, pointwise.greater_equal

    exp, log, sqrt, tanh = pointwise.exp, pointwise.log, pointwise.sqrt, pointwise.tanh
    abs, floor, isnan, power = pointwise.abs, pointwise.floor, pointwise.isnan, pointwise.power
    rsqrt, sin, cos = pointwise.rsqrt, pointwise.sin, pointwise.cos
    sigmoid, relu, gelu, silu = pointwise.sigmoid, pointwise.relu, activations.gelu, activations.silu
    maximum, minimum, clip = pointwise.maximum, pointwise.minimum, pointwise.clip
    masked_fill, astype = pointwise.masked_fill, pointwise.astype
    matmul = matmul
    contiguous, split = movement.contiguous, joining.split
    take, take_along_axis, scatter_add = indexing.take, indexing.take_along_axis, scattering.scatter_add
    nonzero, searchsorted = counting.nonzero, searching.searchsorted
    sum, mean, max, min = reductions.sum, reductions.mean, reductions.max, reductions.min
    prod, var, std = reductions.prod, reductions.var, reductions.std
    any, all = reductions.any, reductions.all
    argmax, argmin = reductions.argmax, reductions.argmin
    softmax, log_softmax = normalization.softmax, normalization.log_softmax
    layer_norm, rms_norm = normalization.layer_norm, normalization.rms_norm
    cumsum, bincount = scans.cumsum, counting.bincount
    sort, argsort, topk = ordering.sort, ordering.argsort, ordering.topk

    def __divmod__(self, other: AnyArray | Number) -> tuple["Tensor", "Tensor"]:
        """Returns `self // other` and `self % other`."""
        return self // other, self % other

    def __rdivmod__(self, other: AnyArray | Number) -> tuple["Tensor", "Tensor"]:
        """Returns `other // self` and `other % self`."""
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __invert__(self) -> "Tensor":
        """Flips the bits of integers, or negates bools. Floats are a TypeError."""
        if self.dtype in FLOATS | FP8:
            raise TypeError(f"`~` takes integers or bools, not {self.dtype}")
        all_ones = ~self.dtype.type(0)
        return self ^ all_ones

    def __eq__(self, other: object) -> "Tensor":  # type: ignore[override]
        """Returns `kernels.equal(self, other)`. With anything but an array or a number, `==` is False."""
        return pointwise.equal(self, other) if _is_operand(other) else NotImplemented

    def __ne__(self, other: object) -> "Tensor":  # type: ignore[override]
        """Returns `kernels.not_equal(self, other)`. With anything but an array or a number, `!=` is True."""
        return pointwise.not_equal(self, other) if _is_operand(other) else NotImplemented

    def __contains__(self, other: object) -> bool:
        """Returns `(self == other).any()` as NumPy does, after waiting for the GPU."""
        return _is_operand(other) and bool((self == other).any())

    # Views and indexing

    def reshape(self, *shape: Int | Sequence[Int]) -> "Tensor":
        """Returns the elements in a new shape: a view if the strides allow one, and otherwise a copy.

        The sizes are separate arguments, or one tuple or list. One of them may be -1, to be inferred. A shape
        with another number of elements is a ValueError.
        """
        try:
            # NumPy checks the shape and infers the -1, on a dummy array of a single element.
            sizes = np.broadcast_to(False, self.shape).reshape(_unpacked(shape)).shape
        except ValueError:
            raise ValueError(
                f"a tensor of shape {self.shape} cannot take the shape {_unpacked(shape)}"
            ) from None
        view = view_as(self.array, sizes)
        return Tensor(movement.contiguous(self.array).reshape(sizes) if view is None else view)

    def permute(self, *axes: Int | Sequence[Int]) -> "Tensor":
        """Returns a view whose axis i is `axes[i]` of this tensor.

        The axes are separate arguments, or one tuple or list. Negative ones count from the end. It is a
        ValueError unless each axis is named once.
        """
        order = [as_axis(axis, self.array) for axis in _unpacked(axes)]
        if sorted(order) != list(range(self.ndim)):
            raise ValueError(
                f"{_unpacked(axes)} does not name each axis of a tensor of shape {self.shape} once"
            )
        return Tensor(self.array.transpose(order))

    def transpose(self, first: Int, second: Int, /) -> "Tensor":
        """Returns a view with two axes swapped, as in torch but not NumPy. They may be negative or equal."""
        axes = as_axis(first, self.array), as_axis(second, self.array)
        return Tensor(self.array.swapaxes(*axes) if self.ndim else self.array)

    @property
    def T(self) -> "Tensor":
        """A view with all the axes reversed. For a batch of matrices, use `transpose(-2, -1)`."""
        return Tensor(self.array.T)

    def expand(self, *shape: Int | Sequence[Int]) -> "Tensor":
        """Returns a view that is broadcast to a shape by strides of 0, and so cannot be written to.

        Axes of length 1 may grow, and new axes may be added in front. -1 keeps the size of an existing axis.
        Any other change is a ValueError.
        """
        wanted = _unpacked(shape)
        own = (-1,) * (len(wanted) - self.ndim) + self.shape  # Here -1 marks a new axis.
        sizes = tuple(old if new == -1 else new for old, new in zip(own, wanted, strict=False))
        if len(own) > len(sizes) or any(
            new < 0 or old not in (-1, 1, new) for old, new in zip(own, sizes, strict=True)
        ):
            raise ValueError(f"a tensor of shape {self.shape} cannot expand to {wanted}")
        return Tensor(np.broadcast_to(self.array, sizes))

    def squeeze(self, axis: Int | tuple[Int, ...] | None = None) -> "Tensor":
        """Returns a view without these axes of length 1, or by default without any such axis.

        As in NumPy and unlike torch, naming an axis of another length is a ValueError.
        """
        if axis is None:
            return Tensor(self.array.squeeze())
        axes = [as_axis(one, self.array) for one in (axis if isinstance(axis, tuple) else [axis])]
        if len(set(axes)) < len(axes) or any((self.shape or (1,))[one] != 1 for one in axes):
            raise ValueError(f"{axis} does not name distinct axes of length 1 in the shape {self.shape}")
        return self[tuple(0 if one in axes else slice(None) for one in range(self.ndim))]

    def unsqueeze(self, axis: Int) -> "Tensor":
        """Returns a view with a new axis of length 1. `axis` is its place in the result, so -1 appends it."""
        return self[(slice(None),) * as_axis(axis, self.array, is_new=True) + (None,)]

    def __getitem__(self, key: Index) -> "Tensor":
        """Indexes as NumPy does. Integers, slices, None and `...` give a view, and a single element is 0-d.

        With arrays or lists of integers or bools in the key, the result is a copy. For a mask, the host waits
        for the GPU to count it. An integer out of range is an IndexError, but one in an array is treated as
        by `take`.
        """
        array, entries = as_array(self, "self"), key if isinstance(key, tuple) else (key,)
        if all(map(subscripts.is_basic, entries)):
            return Tensor(subscripts.view_of(array, entries))
        index: Array = as_array(key)
        if is_array(index) and index.dtype != bool and array.flags.c_contiguous:
            return indexing.take(self, key, 0)  # The commonest key needs no parsing.
        if any(map(_is_borrowed, entries)):
            return _get_item_of_any(self, entries)
        return type(self)(subscripts.get_item(array, tuple(map(as_array, entries))))

    def __setitem__(self, key: Index, value: AnyArray | ArrayLike) -> None:
        """Writes a number, a list or an array to the elements of `self[key]`, with broadcasting.

        An array or a NumPy scalar is converted as by `astype`, and may overlap this tensor. A Python number
        that an integer dtype cannot hold is an OverflowError. Of duplicate indices the last wins. On the GPU,
        an index out of range in an array writes nothing. The host waits to count a mask, unless that is the
        key's only array and the value is one number.
        """
        array, entries = as_array(self, "self"), key if isinstance(key, tuple) else (key,)
        if isinstance(value, list | tuple | range):
            dtype = np.dtype(float) if self.dtype in FP8 else self.dtype  # NumPy would not saturate.
            value = subscripts.beside(array, np.array(value, dtype))
        if any(map(_is_borrowed, (*entries, value))):
            return _set_item_of_any(self, entries, value)
        subscripts.set_item(array, tuple(map(as_array, entries)), as_array(value))

    def __len__(self) -> int:
        """Returns the length of the first axis. For a 0-d tensor it is a TypeError."""
        return len(self.array)

    def __iter__(self) -> Iterator["Tensor"]:
        """Yields a view for each index of the first axis. For a 0-d tensor it is a TypeError."""
        return (self[index] for index in range(len(self)))

    # Conversions

    def to(self, target: DTypeLike) -> "Tensor":
        """Returns a copy on "cpu" or "cuda", or in a dtype. If that changes nothing, it returns this tensor.

        "cuda" is the current GPU, and a copy to the CPU waits for the GPU. A dtype is NumPy's, torch's or
        warpsimd's, and converts as `astype` does.
        """
        if isinstance(target, str) and target in ("cpu", "cuda"):
            if target == self.device:
                return self
            if target == "cpu":
                return Tensor(to_host(movement.contiguous(self).array))
            return Tensor(to_gpu(as_array(self, "self")))
        try:
            dtype = as_dtype(target, fp8=True)
        except TypeError as error:
            raise TypeError(f'to() takes "cpu", "cuda" or a dtype, not {target!r}') from error
        return self if dtype == self.dtype else pointwise.astype(self, dtype)

    def copy(self) -> "Tensor":
        """Returns a row-major copy on the same device, with the same bits."""
        return movement.contiguous(self, out=Tensor(empty(self.array, self.shape, self.dtype)))

    def tolist(self) -> int | float | list[Any]:
        """Returns nested lists of Python numbers, or one number for a 0-d tensor. It waits for the GPU."""
        return self.numpy().tolist()

    def numpy(self) -> NDArray:
        """Returns a NumPy array: the same memory on the CPU, or a copy from the GPU, which waits for it."""
        return as_array(self.to("cpu"), "self")

    def item(self) -> int | float:
        """Returns the only element as a Python bool, int or float, after waiting for the GPU.

        The tensor may have any number of axes, but any size other than 1 is a ValueError.
        """
        if self.size != 1:
            raise ValueError(f"a tensor of shape {self.shape} is not one number")
        return self.numpy().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        """Lets `np.asarray` take a tensor, as `numpy()` does. On the GPU, `copy=False` is a ValueError."""
        if copy is False and self.device != "cpu":
            raise ValueError("a tensor on the GPU cannot become a NumPy array without a copy")
        return np.array(self.numpy(), dtype, copy=copy)

    def __bool__(self) -> bool:
        """Returns `bool(self.item())`, so it is a ValueError unless there is exactly one element."""
        return bool(self.item())

    def __int__(self) -> int:
        """Returns `int(self.item())`, which truncates a float, and refuses NaN and the infinities."""
        return int(self.item())

    def __float__(self) -> float:
        """Returns `float(self.item())`, so it is a ValueError unless there is exactly one element."""
        return float(self.item())

    def __dlpack__(self, **options: Any) -> "CapsuleType":
        """Exports the memory with no copy. It is a BufferError for fp8, and on the CPU for bf16."""
        if self.dtype in FP8:
            raise BufferError(f"NumPy and CuPy cannot export {self.dtype}: export `.array.view('u1')`")
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        """Returns DLPack's code for the kind of device, and the device's number."""
        return self.array.__dlpack_device__()

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickles and deep copies take fp8 on the GPU as bytes, since CuPy cannot copy it."""
        if self.dtype not in FP8 or self.device == "cpu":
            return super().__reduce_ex__(protocol)
        others = {name: x for name, x in vars(self).items() if name != "array"}
        return self._from_bits, (as_bits(self.array), self.dtype), others

    @classmethod
    def _from_bits(cls, bits: Array, dtype: DType) -> Self:
        """Pickles name this method, so it must stay."""
        return cls(bits.view(dtype))

    def __repr__(self) -> str:
        """Shows the elements, the dtype and the device. On the GPU this copies all of them to the host."""
        elements = np.array2string(self.numpy(), separator=", ", prefix="Tensor(")
        return f"Tensor({elements}, dtype={self.dtype}, device={self.device!r})"

    def __format__(self, spec: str) -> str:
        """Formats the only element, as in `f"{loss:.3f}"`. With an empty spec it gives the tensor's repr."""
        return format(self.item(), spec) if spec else repr(self)
