"""Moving the elements of a vector or a mask between lanes."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, overload

import numpy as np

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import BOOL, I32, I64, INTEGERS, Data
from warpsimd.ir.hardware import MAX_WIDTH
from warpsimd.ir.nodes import Constant, Type
from warpsimd.ir.type_rules import common_type, require_fits_a_warp
from warpsimd.language.operands import Operand, constant_int, constant_width, wrap
from warpsimd.language.shapes import Shaped, require_one_axis
from warpsimd.language.static_types import ElementT, PlainNumber, Resized_co, T_co
from warpsimd.language.tracing import apply

if TYPE_CHECKING:
    from warpsimd.language.simd import Mask, Simd


def take(vector: Any, indices: Data) -> Any:
    """Swizzles by a NumPy array of indices, skipping the checks that a user's indices get."""
    return wrap(apply("swizzle", vector._value, indices=tuple(indices.tolist())))


def constant_vector(elements: Data) -> Any:
    return wrap(Constant.vector(elements))


class Swizzles(Shaped[T_co, Resized_co]):
    """The methods that rearrange the lanes of a 1-D vector or mask, which must fit one warp."""

    def _lanes_for(self, method: str) -> int:
        """Returns N, after checking on behalf of `method` that the lanes can be rearranged."""
        require_one_axis(self._type, f"{method}()")
        require_fits_a_warp(width := len(self), f"{method}()")
        return width

    def swizzle(self, indices: Iterable[SupportsIndex]) -> Resized_co:
        """Returns a vector whose element i is element `indices[i]`, so it is as wide as `indices` is long.

        The indices are constants from 0 to N - 1, and may repeat. Any other index is an error.
        """
        self._lanes_for("swizzle")
        return _swizzle(indices, self)

    def swizzle_dyn(self, indices: Simd) -> Resized_co:
        """Returns a vector whose element i is element `indices[i]`, for a run-time vector of integers.

        The result has the shape of `indices`. An index that is negative or too large gives 0, or false.
        """
        if not (isinstance(indices, Swizzles) and indices._type.dtype in INTEGERS):
            raise CompileError("swizzle_dyn takes a vector of integers: constant indices go to swizzle()")
        width = self._lanes_for("swizzle_dyn")
        wide = indices._flat().cast(I64 if indices._type.dtype.itemsize == 8 else I32)
        inside = wide.to_bits() < width  # As unsigned, a negative index is too large.
        return self._lookup(wide, inside).reshape(indices.shape)

    def reverse(self) -> Self:
        """Returns a vector whose element i is element `N - 1 - i`."""
        return _swizzle(np.arange(self._lanes_for("reverse"))[::-1], self)

    def rotate_elements_left(self, offset: int) -> Self:
        """Returns a vector whose element i is element `(i + offset) % N`, for any constant `offset`."""
        return self._rotated("rotate_elements_left", constant_int(offset, "an offset"))

    def rotate_elements_right(self, offset: int) -> Self:
        """Returns a vector whose element i is element `(i - offset) % N`, for any constant `offset`."""
        return self._rotated("rotate_elements_right", -constant_int(offset, "an offset"))

    def _rotated(self, method: str, offset: int) -> Any:
        width = self._lanes_for(method)
        return _swizzle((np.arange(width) + offset % width) % width, self)

    def shift_elements_left(self, offset: int, padding: T_co | PlainNumber) -> Self:
        """Returns a vector whose element i is element `i + offset`, or `padding` if there is no such element.

        `offset` is a constant, which may be negative or larger than N.
        """
        width = self._lanes_for("shift_elements_left")
        return self._window(constant_int(offset, "an offset"), width, padding)

    def shift_elements_right(self, offset: int, padding: T_co | PlainNumber) -> Self:
        """Returns a vector whose element i is element `i - offset`, or `padding` if there is no such element.

        `offset` is a constant, which may be negative or larger than N.
        """
        width = self._lanes_for("shift_elements_right")
        return self._window(-constant_int(offset, "an offset"), width, padding)

    def resize(self, length: int, padding: T_co | PlainNumber) -> Resized_co:
        """Returns the first `length` elements, with `padding` after the N-th. `length` is a constant."""
        self._lanes_for("resize")
        require_fits_a_warp(length := constant_width(length), "resize()")
        return self._window(0, length, padding)

    def _window(self, start: int, length: int, padding: Any) -> Any:
        """Takes `length` elements from `start` on, with `padding` for those outside the vector."""
        lanes = np.arange(length) + min(max(start, -length), len(self))
        inside = Constant.vector((lanes >= 0) & (lanes < len(self)))
        moved = _swizzle(lanes % len(self), self)
        return wrap(apply("select", inside, moved._value, self._as_element(padding)))

    def extract(self, start: int, length: int) -> Resized_co:
        """Returns `length` elements from `start` on. Both are constants, and all of them must exist."""
        self._lanes_for("extract")
        start = constant_int(start, "a start")
        require_fits_a_warp(length := constant_width(length), "extract()")
        return _swizzle(range(start, start + length), self)

    def interleave(self, other: Self) -> tuple[Self, Self]:
        """Returns the sequence `self[0], other[0], self[1], other[1], ...`, cut into two vectors of N."""
        order = np.arange(2 * self._lanes_for("interleave")).reshape(2, -1).T.reshape(2, -1)
        return _swizzle(order[0], self, other), _swizzle(order[1], self, other)

    def deinterleave(self, other: Self) -> tuple[Self, Self]:
        """Returns the even and the odd elements of `self` followed by `other`. It undoes `interleave`."""
        evens, odds = (range(first, 2 * self._lanes_for("deinterleave"), 2) for first in (0, 1))
        return _swizzle(evens, self, other), _swizzle(odds, self, other)

    def shuffle_xor(self, distance: int) -> Self:
        """Returns a vector whose element i is element `i ^ distance`, as in a butterfly shuffle.

        `distance` is a constant of 0 or more. An element whose partner would be past the end keeps its value.
        """
        if (distance := constant_int(distance, "a distance")) < 0:
            raise CompileError(f"shuffle_xor takes a distance of 0 or more, not {distance}")
        lanes = range(self._lanes_for("shuffle_xor"))
        return _swizzle((lane ^ distance if lane ^ distance in lanes else lane for lane in lanes), self)

    def _checked_mask(self, method: str, mask: Any) -> Any:
        wanted = Type(BOOL, self._lanes_for(method))
        if not (isinstance(mask, Swizzles) and mask._type == wanted):
            raise CompileError(f"compress and expand take a {wanted} for {self._type}")
        return mask

    def compress(self, mask: Mask, fill: Self | T_co | PlainNumber = False) -> Self:
        """Packs the elements where `mask` is true into the low lanes, in order.

        The other lanes take `fill`, so a mask with no true lane gives only that. The default, `False`, is
        zero in every type.
        """
        checked = self._checked_mask("compress", mask)
        _require_flat_fill(fill)
        packed = wrap(apply("compress", self._value, checked._value))
        return packed if fill is False else type(checked).first_n(checked.count()).select(packed, fill)

    def expand(self, mask: Mask, fill: Self | T_co | PlainNumber = False) -> Self:
        """Spreads the low elements, in order, to the lanes where `mask` is true. It undoes `compress`.

        The other lanes take `fill`, so a mask with no true lane gives only that. The default, `False`, is
        zero in every type.
        """
        checked = self._checked_mask("expand", mask)
        _require_flat_fill(fill)
        spread = self._lookup(wrap(apply("rank", checked._value)), checked)
        return checked.select(spread, fill)


def _require_flat_fill(fill: Any) -> None:
    if isinstance(fill, Shaped):
        require_one_axis(fill._type, "fill=")


def _swizzle(indices: Iterable[Any], *sources: Any) -> Any:
    """Checks a user's constant indices, and picks those elements from the sources laid end to end."""
    if not all(isinstance(source, Swizzles) for source in sources):
        raise CompileError("a swizzle takes vectors or masks")
    for source in sources:
        require_one_axis(source._type, "a swizzle")
    require_fits_a_warp(common_type(*(source._type for source in sources)).width, "a swizzle")
    if isinstance(indices, Operand) or not isinstance(indices, Iterable):
        raise CompileError("swizzle indices are a sequence of constant ints, such as a list or a range")
    if isinstance(indices, np.ndarray) and indices.ndim == 1 and indices.dtype in INTEGERS:
        lanes = tuple(indices[: MAX_WIDTH + 1].tolist())
    else:
        lanes = tuple(islice(indices, MAX_WIDTH + 1))  # The iterable may be endless.
        if {*map(type, lanes)} != {int}:
            lanes = tuple(constant_int(index, "a swizzle index") for index in lanes)
    require_fits_a_warp(constant_width(len(lanes)), "a swizzle")
    return wrap(apply("swizzle", *(source._value for source in sources), indices=lanes))


@overload
def concat_swizzle(
    a: Simd[ElementT, Any], b: Simd[ElementT, Any], indices: Iterable[SupportsIndex]
) -> Simd[ElementT, Any]: ...
@overload
def concat_swizzle(a: Mask, b: Mask, indices: Iterable[SupportsIndex]) -> Mask: ...
def concat_swizzle(a: Swizzles, b: Swizzles, indices: Iterable[SupportsIndex]) -> Simd | Mask:
    """Returns a vector whose element i is element `indices[i]` of `a` followed by `b`.

    The two have the same type and width N. The indices are constants from 0 to 2N - 1, and may repeat. Any
    other index is an error.
    """
    return _swizzle(indices, a, b)
