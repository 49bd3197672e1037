"""Stands in for a NumPy array, so that the intricate meanings in `ir/semantics/` emit code as they run.

Those compute in i64, at which vector units are slow. So an integer is held in 32 bits while its bounds fit.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from warpsimd.ir.bounds import bounds_of
from warpsimd.ir.dtypes import BOOL, F64, I32, I64, U32, Data, DType
from warpsimd.ir.math.constants import bits_of, rounding_magic
from warpsimd.ir.math.terms import Term
from warpsimd.ir.nodes import Bounds, Constant, Type, Value
from warpsimd.ir.ops import OPS

_OPS: dict[np.ufunc, str] = {
    np.add: "add",
    np.subtract: "sub",
    np.multiply: "mul",
    np.absolute: "abs",
    np.minimum: "min",
    np.maximum: "max",
    np.bitwise_and: "and",
    np.bitwise_or: "or",
    np.bitwise_xor: "xor",
    np.invert: "not",
    np.left_shift: "shl",
    np.right_shift: "shr",
    np.less: "lt",
    np.less_equal: "le",
    np.equal: "eq",
    np.not_equal: "ne",
}
_COMPOSED: dict[np.ufunc, Callable[..., Any]] = {
    np.greater: lambda a, b: np.less(b, a),
    np.greater_equal: lambda a, b: np.less_equal(b, a),
    np.negative: lambda a: a * -1,
    np.remainder: lambda a, power_of_two: a & (power_of_two - 1),
}


class Emitted(NDArrayOperatorsMixin):
    """A term with NumPy's operators and promotions, as far as those meanings use them."""

    def __init__(self, term: Term, dtype: DType | None = None, bounds: Bounds | None = None) -> None:
        self.term, self.dtype = term, dtype or term.dtype
        self.itemsize, self.bounds = self.dtype.itemsize, bounds or term.value.bounds

    def astype(self, dtype: DType) -> "Emitted":
        if dtype == self.dtype:
            return self
        if dtype == I64 and (self.dtype.kind in "biu" and self.bounds.fit(I64)):
            return Emitted(self.term, I64, self.bounds)
        if (self.dtype, dtype) == (I64, F64) and max(-self.bounds.low, self.bounds.high) < 2**51:
            magic = self.term.constant(
                rounding_magic(F64), F64
            )  # Before AVX-512, x86 has no such conversion.
            return Emitted(magic.with_bits(self.term.cast(I64) + bits_of(rounding_magic(F64), F64)) - magic)
        return Emitted(self.term.cast(dtype))

    def view(self, dtype: DType) -> "Emitted":
        return Emitted(self.term.apply("bitcast", self.term.cast(self.dtype), dtype=dtype))

    def _operand(self, x: Any, dtype: DType) -> "Emitted":
        return x.astype(dtype) if isinstance(x, Emitted) else Emitted(self.term.constant(x, dtype))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, dtype: Any = None) -> "Emitted":
        if ufunc in _COMPOSED:
            return _COMPOSED[ufunc](*inputs)
        given = [dtype or (x.dtype if isinstance(x, Emitted) else type(x)) for x in inputs]
        *dtypes, result = ufunc.resolve_dtypes((*given, None))
        return _apply(_OPS[ufunc], [*map(self._operand, inputs, dtypes)], result)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.zeros_like:
            return self._operand(0, self.dtype)
        if function is np.clip:
            return np.minimum(np.maximum(args[0], args[1]), args[2])
        assert function is np.where
        dtype = np.result_type(*(x.dtype if isinstance(x, Emitted) else x for x in args[1:]))
        return _apply("select", [*map(self._operand, args, (BOOL, dtype, dtype))], dtype)


def _apply(name: str, operands: list[Emitted], dtype: DType) -> Emitted:
    bounds = bounds_of(name, [Value(Type(x.dtype), bounds=x.bounds) for x in operands], {}, dtype)
    working = operands[-1].dtype
    if working == I64:
        needed = [bounds] if OPS[name].keeps_low_bits else [bounds, *(x.bounds for x in operands)]
        is_far_shift = name in ("shl", "shr") and operands[1].bounds.high >= 32
        working = next((x for x in (I32, U32) if all(y.fit(x) for y in needed) and not is_far_shift), I64)
    terms = [x.term if x.dtype == BOOL else _held_in(x.term, working) for x in operands]
    return Emitted(terms[0].apply(name, *terms), dtype, bounds)


def _held_in(x: Term, dtype: DType) -> Term:
    return x.constant(x.value.data.astype(dtype), dtype) if isinstance(x.value, Constant) else x.cast(dtype)


def emit_meaning(meaning: Callable[..., Data], *terms: Term) -> Term:
    result = cast(Emitted, meaning(*map(Emitted, terms)))
    return result.term.cast(result.dtype)
