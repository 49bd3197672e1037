"""What `Simd` and `Mask` have in common: making them, and moving them to and from memory."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, Self, overload

import numpy as np

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import INTEGERS, Data
from warpsimd.ir.hardware import MAX_WIDTH
from warpsimd.ir.nodes import Constant, Type
from warpsimd.ir.type_rules import require_fits_a_warp
from warpsimd.language import access, windows
from warpsimd.language.elements import current_elements
from warpsimd.language.library_calls import marked_like, with_mark
from warpsimd.language.operands import Operand, adapt, wrap
from warpsimd.language.printing import placeholder, vector_text
from warpsimd.language.static_types import (
    Indices,
    Offset,
    PlainNumber,
    Predicate,
    Resized_co,
    Shape,
    T_co,
    ViewLike,
)
from warpsimd.language.swizzles import Swizzles
from warpsimd.language.tracing import apply, current, refuse, refuse_in_elementwise, refuse_wide_in_kernel
from warpsimd.language.views import as_view


def _counted(vector: Type) -> str:
    return " rows of ".join(map(str, vector.shape)) + " values"


def _items(values: Any, vector: Type, axis: int) -> Sequence[Any]:
    """Returns what `from_array` was given along one axis, after checking how many there are."""
    if not isinstance(values, Iterable):
        remedy = "pass a list of rows, or reshape() a 1-D vector" if axis else "splat() repeats a single one"
        raise CompileError(f"{vector} takes {_counted(vector)}: {remedy}")
    size = vector.shape[axis]
    most = max(size, MAX_WIDTH)
    given = list(islice(values, most + 1))  # The iterable may be endless.
    if len(given) != size:
        count = len(given) if len(given) <= most else f"more than {most}"
        found = f"a row of {count}" if axis else f"{count} rows" if vector.columns else count
        raise CompileError(f"{vector} takes {_counted(vector)}, not {found}")
    return given


class Vector(Swizzles[T_co, Resized_co]):
    """A vector of numbers or a mask."""

    LEN: ClassVar[int]
    """The number of elements: N, or rows times columns."""

    def __init__(self, values: Iterable[T_co | PlainNumber | Iterable[T_co | PlainNumber]]) -> None:
        """Makes a vector from exactly N numbers or scalars, as `from_array` does."""
        self._value = self.from_array(values)._value

    @classmethod
    def _type_and_width(cls) -> tuple[Type, int]:
        if not hasattr(cls, "_type"):
            example = "Mask[32]" if cls.__name__ == "Mask" else "Simd[f32, 32]"
            raise CompileError(f"{cls.__name__} needs its parameters here, as in {example}")
        assert cls._type.width
        refuse_wide_in_kernel(cls._type.width)
        return cls._type, cls._type.width

    @classmethod
    def splat(cls, scalar: T_co | PlainNumber) -> Self:
        """Makes a vector with `scalar` in every lane. A typed scalar must already have the element type."""
        shape = cls._type_and_width()[0].shape
        if current_elements() and isinstance(scalar, Operand) and scalar._value.type.shape == shape:
            value = adapt(scalar, cls._type.dtype)  # Each element has a scalar of its own.
            if value.type == cls._type:
                return with_mark(cls._of(value))
        splat = cls._of(apply("splat", cls._as_element(scalar), shape=shape))
        # An accumulator starts as a splat, and must count as a run-time value even if its loop is empty.
        return with_mark(splat) if current() else splat

    @classmethod
    def default(cls) -> Self:
        """Makes a vector with zero, or false, in every lane."""
        return cls.splat(False)

    @classmethod
    def from_array(cls, values: Iterable[T_co | PlainNumber | Iterable[T_co | PlainNumber]]) -> Self:
        """Makes a vector from exactly N numbers or scalars, which may be run-time values.

        With two axes, `values` holds the rows. NumPy's numbers take the element type here, as Python's do,
        and a constant that is out of its range is an error. To read a kernel's array argument, use `load`.
        """
        vector, width = cls._type_and_width()
        refuse_in_elementwise()
        if current():
            require_fits_a_warp(width, "from_array()", "Pass the array as an argument")
        if isinstance(values, np.ndarray) and values.shape != vector.shape:
            raise CompileError(f"{vector} takes {_counted(vector)}, not an array of shape {values.shape}")
        if isinstance(values, np.ndarray) and values.dtype == vector.dtype:
            return cls._of(Constant.vector(values.copy()))
        given = _items(values, vector, 0)
        if vector.columns:
            given = [x for row in given for x in _items(row, vector, 1)]
        scalars = [
            cls._as_element(x.item() if isinstance(x, np.generic) and x.dtype != vector.dtype else x)
            for x in given
        ]
        if (context := current()) and context.builder:
            context.count_work(width // 8)
        # The constants make one vector, and each run-time scalar is then selected into its lane.
        constants = [x.data[0, 0] if isinstance(x, Constant) else 0 for x in scalars]
        result = cls._of(Constant.vector(np.array(constants, vector.dtype).reshape(vector.shape)))
        for lane, scalar in enumerate(scalars):
            if not isinstance(scalar, Constant):
                result = (result._lane_ids() == lane).select(wrap(scalar), result)
        return marked_like(result, [wrap(x) for x in scalars if x.is_marked])

    def to_array(self) -> Data:
        """Copies the elements into a new NumPy array. While tracing, a run-time vector is an error."""
        return np.asarray(self)

    as_array = to_array

    def __bool__(self) -> bool:
        """In an elementwise function, tests each element for nonzero. Anywhere else it raises."""
        if elements := current_elements():
            return bool(elements.truth(self))
        raise CompileError(
            f"{self._type} holds one value per lane, so it is neither true nor false: choose per lane with "
            "mask.select(a, b), combine masks with & | ~, or ask mask.any() or mask.all(). "
            "For max(a, b) and min(a, b), write a.simd_max(b) and a.simd_min(b). "
            "For `if` and `while` on each element, call a function that has @ws.elementwise"
        )

    def _as_number(self) -> Any:
        """The element as a Python number. If code may call `math`, that would compute with other bits."""
        context, elements = current(), current_elements()
        if not (context and elements) or context.builder or context.may_call_math():
            raise TypeError(
                f"{self._type} is not one number: use its methods, such as x.exp() and x.cast(T). math's "
                "functions take it only in a call, in a plain function whose source can be found"
            )
        return elements.scalar(self).item()

    def __int__(self) -> int:
        """In an elementwise function, `int(x)` is an untyped int for each. Anywhere else it raises."""
        return int(self._as_number())

    def __float__(self) -> float:
        """In an elementwise function, `float(x)` is an untyped float for each. Anywhere else it raises."""
        return float(self._as_number())

    def __round__(self, digits: None = None) -> int:
        """In an elementwise function, `round(x)` is an untyped int for each. Anywhere else it raises."""
        if digits is not None:
            raise TypeError(f"round() takes no digits for {self._type}: write np.round(x, digits)")
        number: float = self._as_number()
        return round(number)

    if not TYPE_CHECKING:  # A checker that saw this would take a vector for a scalar index.

        def __index__(self) -> int:
            """In an elementwise function, lets each element be a bound of its own `range`."""
            if (elements := current_elements()) and self._type.dtype in INTEGERS:
                if (element := elements.scalar(self))._value.type.width:
                    raise refuse(
                        "each element has its own value here, so it cannot index a tuple, a list or a "
                        "captured array: pass the table as an argument, annotated with ws.View"
                    )
                return operator.index(element)
            raise TypeError(f"{self._type} cannot be interpreted as an integer")

    def __format__(self, spec: str) -> str:
        """Once an elementwise function has had a mask as a condition, it formats each element as a scalar."""
        if (elements := current_elements()) and elements.shape == self._type.shape:
            return elements.text(self, spec)
        return super().__format__(spec)

    def __repr__(self) -> str:
        """Shows the type and the elements. A run-time vector gives a placeholder, which `print` fills in."""
        if (elements := current_elements()) and elements.shape == self._type.shape:
            return elements.text(self, "")
        return vector_text(self) if isinstance(self._value, Constant) else placeholder(self)

    def _as_public_call(self, elements: Data) -> tuple[type[Self], tuple[Data]]:
        return type(self), (np.array(elements).reshape(self._type.shape),)

    # Memory

    @classmethod
    def load(
        cls,
        view: ViewLike,
        fill: Self | T_co | PlainNumber = False,
        mask: Predicate = None,
        *,
        at: Offset | None = None,
        shape: Shape | None = None,
        unchecked: bool = False,
    ) -> Self:
        """Loads the first N elements of a 1-D view, or with two axes the corner of a 2-D one.

        Lanes outside the view, or where `mask` is false, read nothing and take `fill`. The default, `False`,
        is zero in every type. The view must have this element type, since loads never convert.

        `at` is the index, or the pair of them, at which the load starts. It may be a run-time value, and may
        be negative: nothing wraps. With `shape`, a 1-D vector takes a row-major tile from a 2-D view.

        `unchecked=True` drops the GPU's range check. An enabled lane out of range is then a fault on the CPU
        backends, and reads other memory on the GPU.
        """
        return windows.load(as_view(view), cls._type_and_width()[0], fill, mask, at, shape, unchecked)

    def store(
        self,
        view: ViewLike,
        mask: Predicate = None,
        *,
        at: Offset | None = None,
        shape: Shape | None = None,
        unchecked: bool = False,
    ) -> None:
        """Stores to the first N elements of a 1-D view, or with two axes to the corner of a 2-D one.

        Lanes outside the view, or where `mask` is false, write nothing. The view must have this element type,
        since stores never convert. `at`, `shape` and `unchecked` are as for `load`.
        """
        windows.store(as_view(view), self._value, mask, at, shape, unchecked)

    @classmethod
    def from_slice(cls, view: ViewLike) -> Self:
        """Loads as `load` does, except that a view that is too short along any axis is a fault."""
        windows.require_room(as_view(view), cls._type_and_width()[0].shape)
        return cls.load(view)

    def copy_to_slice(self, view: ViewLike) -> None:
        """Stores as `store` does, except that a view that is too short along any axis is a fault."""
        windows.require_room(as_view(view), self.shape)
        self.store(view)

    @overload
    @classmethod
    def gather(
        cls,
        view: ViewLike,
        indices: Indices,
        fill: Self | T_co | PlainNumber = False,
        mask: Predicate = None,
        *,
        run: None = None,
        unchecked: bool = False,
    ) -> Self: ...
    @overload
    @classmethod
    def gather(
        cls,
        view: ViewLike,
        indices: Indices,
        fill: Self | T_co | PlainNumber = False,
        mask: Predicate = None,
        *,
        run: int,
        unchecked: bool = False,
    ) -> tuple[Self, ...]: ...
    @classmethod
    def gather(
        cls,
        view: ViewLike,
        indices: Indices,
        fill: Self | T_co | PlainNumber = False,
        mask: Predicate = None,
        *,
        run: int | None = None,
        unchecked: bool = False,
    ) -> Self | tuple[Self, ...]:
        """Loads `view[indices]` in each lane. `indices` has an integer vector or scalar for each axis.

        Lanes whose index is out of range, or where `mask` is false, take `fill`. A negative index is out of
        range: it does not count from the end. For a result with two axes, the indices, `fill` and `mask`
        broadcast to its shape. `unchecked` is as for `load`.

        With `run`, a constant from 1 to 64, it returns that many vectors. The j-th comes from `indices + j`
        along the last axis, and where alignment allows, a lane reads up to 16 bytes at once.
        """
        count = 1 if run is None else run
        source = as_view(view)
        vectors = access.gather(source, cls._type_and_width()[0], indices, fill, mask, count, unchecked)
        return vectors[0] if run is None else vectors

    def scatter(
        self,
        view: ViewLike,
        indices: Indices,
        mask: Predicate = None,
        unique: bool = False,
        *,
        unchecked: bool = False,
    ) -> None:
        """Stores each lane to `view[indices]`. `indices` has an integer vector or scalar for each axis.

        Lanes whose index is negative or too large, or where `mask` is false, write nothing. Of lanes with
        the same index, the highest wins. `unique=True` promises that there are no such lanes, which is
        faster; the "python" and "emulator" backends check it. `unchecked` is as for `load`.

        If any of the value, the indices and `mask` has two axes, they broadcast, and lanes count row-major.
        """
        access.scatter_run([self], view, indices, mask, unique, unchecked=unchecked)
