"""Stands in for a NumPy array, so that the intricate meanings in `ir/semantics/` emit code as they run."""

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from warpsimd.codegen.cpu.code import Code
from warpsimd.ir.dtypes import BOOL, Data, DType
from warpsimd.ir.math.terms import Term


def _remainder(a: Term, b: Term) -> Term:
    divisor = b.value.bounds
    assert divisor.low == divisor.high == divisor.multiple, "only a constant power of two is supported"
    return a & (divisor.low - 1)


_UFUNCS: dict[np.ufunc, Callable[..., Term]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.remainder: _remainder,
    np.negative: operator.neg,
    np.absolute: Term.abs,
    np.minimum: Term.minimum,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.invert: operator.invert,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
    np.less: operator.lt,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: Term.equals,
    np.not_equal: lambda a, b: ~a.equals(b),
}


class Emitted(NDArrayOperatorsMixin):
    """A term with NumPy's operators and promotions, as far as those meanings use them."""

    def __init__(self, term: Term) -> None:
        self.term, self.dtype, self.itemsize = term, term.dtype, term.dtype.itemsize

    def astype(self, dtype: DType) -> "Emitted":
        return Emitted(self.term.cast(dtype))

    def view(self, dtype: DType) -> "Emitted":
        return Emitted(self.term.apply("bitcast", self.term, dtype=dtype))

    def _term(self, x: Any, dtype: DType) -> Term:
        return x.term.cast(dtype) if isinstance(x, Emitted) else self.term.constant(x, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, dtype: Any = None) -> "Emitted":
        given = [dtype or (x.dtype if isinstance(x, Emitted) else type(x)) for x in inputs]
        return Emitted(_UFUNCS[ufunc](*map(self._term, inputs, ufunc.resolve_dtypes((*given, None)))))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> "Emitted":
        if function is np.zeros_like:
            return Emitted(self.term.constant(0))
        if function is np.clip:
            return Emitted(self.term.maximum(args[1]).minimum(args[2]))
        assert function is np.where
        condition, *sides = args
        dtype = np.result_type(*(x.dtype if isinstance(x, Emitted) else x for x in sides))
        return Emitted(self._term(condition, BOOL).select(*(self._term(x, dtype) for x in sides)))


class Table:
    """A constant array of integers that an `Emitted` can index. It is kept in the narrowest type."""

    def __init__(self, code: Code, numbers: Data) -> None:
        self.code, self.dtype = code, numbers.dtype
        self.numbers = numbers.astype(
            np.result_type(*map(np.min_scalar_type, (numbers.min(), numbers.max())))
        )

    def __getitem__(self, index: Emitted) -> Emitted:
        found = self.code.gather(self.code.table(self.numbers), self.numbers.dtype, index.term)
        return Emitted(found.cast(self.dtype))


def emit_meaning(meaning: Callable[..., Data], *terms: Term) -> Term:
    return cast(Emitted, meaning(*map(Emitted, terms))).term
