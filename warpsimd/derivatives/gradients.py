"""A gradient on its way back through a function, and what a rule is given to pass it on."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from warpsimd.ir.definitions import Attrs
from warpsimd.ir.dtypes import F32, F64, FLOATS, DType
from warpsimd.ir.function import Body, Op
from warpsimd.ir.nodes import Value
from warpsimd.language.operands import wrap
from warpsimd.language.tracing import apply


class Gradient(NamedTuple):
    """The gradient of one value, in f32 or f64. A scalar stands for all the elements of a vector.

    Outside the mask `live`, no result depends on the value. Zero would not say that, since 0 * NaN is NaN.
    """

    value: Any
    live: Any = None  # With None, every element is live.
    is_zeroed: bool = False  # `value` is already zero outside `live`.

    @classmethod
    def of_moved(cls, value: Any, may_have_gaps: bool) -> "Gradient":
        """Takes what has crossed lanes. There a zero stands for a gap, which saves moving the mask too."""
        return cls(value, value != 0 if may_have_gaps else None, True)

    def zeroed(self, shape: tuple[int, ...] = ()) -> Any:
        """Returns the plain value, as a vector of `shape` if that is given."""
        value = self.value if self.live is None or self.is_zeroed else self.live.select(self.value, 0)
        return (
            wrap(apply("splat", value._value, shape=shape))
            if shape and not value._value.type.width
            else value
        )

    def within(self, mask: Any) -> "Gradient":
        return self if mask is None else Gradient(self.value, mask if self.live is None else self.live & mask)

    def plus(self, other: "Gradient") -> "Gradient":
        if self.live is None and other.live is not None:
            return other.plus(self)
        if other.live is None:
            total = self.value + other.value  # With the select last, the GPU makes it one predicated add.
            return Gradient(
                total if self.live is None or self.is_zeroed else self.live.select(total, other.value)
            )
        if self.live._value is other.live._value:
            return Gradient(self.value + other.value, self.live, self.is_zeroed and other.is_zeroed)
        return Gradient(self.zeroed() + other.zeroed(), self.live | other.live, True)


Gradients = Sequence[Gradient | None]
# Given a body, its arguments, the gradients of its results and which arguments want one, it returns theirs.
PullBack = Callable[[Body, Sequence[Value], Gradients, Sequence[bool]], Gradients]


class Step(NamedTuple):
    """One op, as its rule sees it. The operands and the results are scalars and vectors of the language."""

    op: Op
    operands: Sequence[Any]
    results: Sequence[Any]
    gradients: Gradients  # of the results
    active: set[Value]  # It holds the op's own operands and results, not their copies.
    pull_back: PullBack

    @property
    def attrs(self) -> Attrs:
        return self.op.attrs

    @property
    def gradient(self) -> Gradient:
        """That of the only result."""
        (gradient,) = self.gradients
        assert gradient
        return gradient

    @property
    def spread_gradient(self) -> Any:
        """The same as a plain value of the result's shape."""
        return self.gradient.zeroed(shape_of(self.results[0]))


def shape_of(x: Any) -> tuple[int, ...]:
    return tuple(x._value.type.shape)


def gradient_dtype(dtype: DType) -> DType:
    """Gradients are computed in f32 at least, so they are rounded to a narrower type only once."""
    return F64 if dtype == F64 else F32


def widened(x: Any) -> Any:
    dtype = x._value.type.dtype
    return x.cast(gradient_dtype(dtype)) if dtype in FLOATS else x
