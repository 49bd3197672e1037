"""A user's function for a reduction or a scan, kept as IR so that lowering can apply it in any layout."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from warpsimd.ir.dtypes import Data
from warpsimd.ir.function import Body
from warpsimd.ir.nodes import Constant, Value
from warpsimd.ir.ops import compute
from warpsimd.ir.semantics.folds import Fold

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class Combiner:
    """Lanewise ops on scalars, from the fields of two items, which are the parameters, to those of one."""

    body: Body

    def __repr__(self) -> str:
        return f"<{' '.join(op.name for op in self.body.ops)}>"

    def inline(
        self, emit: Callable[..., T], constant: Callable[[Constant], T], low: Sequence[T], high: Sequence[T]
    ) -> list[T]:
        """Passes each op to `emit`, with operands of the kind that `low`, `high` and `constant` give."""
        known: dict[Value, T] = dict(zip(self.body.params, [*low, *high], strict=True))

        def read(x: Value) -> T:
            return constant(x) if isinstance(x, Constant) else known[x]

        for op in self.body.ops:
            known[op.results[0]] = emit(op.name, *map(read, op.operands), **op.attrs)
        return [*map(read, self.body.results)]

    def compute(self, low: Sequence[Data], high: Sequence[Data]) -> list[Data]:
        def run(name: str, *operands: Data, **attrs: Any) -> Any:
            return compute(name, operands, attrs)[0]

        # The meanings of ops take data with two axes.
        flat_low, flat_high = ([x.reshape(1, -1) for x in fields] for fields in (low, high))
        results = self.inline(run, lambda x: x.data, flat_low, flat_high)
        return [np.broadcast_to(x, flat_low[0].shape).reshape(low[0].shape) for x in results]


def combine(
    fold: Fold, emit: Callable[..., Value], low: Sequence[Value], high: Sequence[Value]
) -> list[Value]:
    """Emits one step of a reduction or a scan, on the fields of two items."""
    if isinstance(fold, Combiner):
        return fold.inline(emit, lambda constant: constant, low, high)
    return [emit(fold, *low, *high)]
