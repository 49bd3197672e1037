"""What the rules of reductions and scans share."""

from typing import Any

from warpsimd.derivatives.gradients import Gradient, Step, shape_of
from warpsimd.ir.semantics.folds import identity
from warpsimd.language.folding import apply_fold
from warpsimd.language.operands import wrap
from warpsimd.language.tracing import apply


class FoldedLines:
    """The lines along which an op folds, and further folds along them."""

    def __init__(self, step: Step) -> None:
        self.step, self.count = step, len(step.results)
        self.sources, self.identities = step.operands[: self.count], step.operands[self.count :]
        self.attrs = {name: step.attrs[name] for name in ("columns", "axis") if name in step.attrs}
        self.shape, self.width = shape_of(self.sources[0]), self.sources[0].LEN
        self.columns, self.axis = self.attrs.get("columns", self.width), self.attrs.get("axis", 1)

    def total(self, fold: str, x: Any) -> Any:
        """Returns each element's line, reduced. For a single line that is a scalar."""
        attrs = self.attrs and self.attrs | {"repeats": True}
        return apply_fold("reduce", fold, [x], [x.dtype(identity(fold, x._dtype))], **attrs)[0]

    def spread(self, result: Any) -> Any:
        """Repeats a reduction's result along its line."""
        if self.step.attrs.get("repeats") or not shape_of(result):
            return result
        matrix = self.width // self.columns, self.columns
        return wrap(apply("broadcast", result._value, shape=matrix, axis=self.axis)).reshape(self.shape)

    def spread_gradient(self) -> Gradient:
        value, live, is_zeroed = self.step.gradient
        if self.step.attrs.get("repeats"):
            return Gradient.of_moved(self.total("add", self.step.spread_gradient), live is not None)
        return Gradient(self.spread(value), None if live is None else self.spread(live), is_zeroed)

    def starts(self) -> Any:
        """Returns the mask of each line's first element."""
        index = self.sources[0]._flat()._lane_ids()
        return (index % self.columns == 0 if self.axis else index < self.columns).reshape(self.shape)
