"""Follows each NaN from the op that makes it to the store that lets it out.

Correct code makes NaNs and drops them, in padding lanes and on the side that `select` does not choose. So
only a stored one counts. A tag in the NaN's spare bits names the op that made it, and travels with it.
"""

from typing import Any

import numpy as np

from warpsimd.emulator.batches import Observer, only_active
from warpsimd.errors import KernelFault, Where
from warpsimd.ir.definitions import Kind
from warpsimd.ir.dtypes import BF16, F16, F32, F64, FLOATS, FP8, Data, unsigned
from warpsimd.ir.function import Op
from warpsimd.ir.nodes import Constant, Shared
from warpsimd.ir.ops import compute, footprints_of
from warpsimd.ir.semantics.tensor_cores import factor_dtype

# bf16 has room for a tag of six bits. The tags 0 and 63 are not used, since they are common in other NaNs.
MAX_TAG, _TAG_MASK = 62, 63
# Each is a quiet NaN with a pattern above the tag, so that other NaNs are not taken for tagged ones.
_MARKS = {F16: 0x7F40, BF16: 0x7FC0, F32: 0x7FD5_5A40, F64: 0x7FFA_AAAA_AAAA_5A40}


def _is_float(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype in FLOATS


def _has_nan(x: Any) -> bool:
    return _is_float(x) and bool((x != x).any())


def _tags(x: Data) -> Data:
    """Returns each element's tag, which is 0 for a number and for a NaN that the kernel was given."""
    if x.dtype in FP8:
        return np.zeros(x.shape, np.uint8)
    bits = x.view(unsigned(x.dtype)) << 1 >> 1  # This clears the sign.
    is_tagged = (bits >= _MARKS[x.dtype]) & (bits <= _MARKS[x.dtype] + MAX_TAG)
    return np.where(is_tagged, bits & _TAG_MASK, 0).astype(np.uint8)


def _tagged(x: Data, tags: Data | int) -> Data:
    """Returns `x` with a tag in each NaN. One of fp8 has no room for it."""
    if x.dtype in FP8:
        return x
    bits, sign_bit = x.view(unsigned(x.dtype)), 8 * x.itemsize - 1
    sign = bits >> sign_bit << sign_bit
    marked = sign | _MARKS[x.dtype] | np.asarray(tags, bits.dtype)
    return np.where(x != x, marked, bits).view(x.dtype)


def _payloads(op: Op, operands: list[Any]) -> list[Data]:
    """Returns the data that a store, a scatter or an atomic writes."""
    data = op.bind(operands)
    return [data.payload] if op.definition.strided else list(data.payloads)


def _highest_folded(fold: Op, x: Data) -> Data:
    """Returns, for each result of a reduction or a scan, the highest of the items that went into it."""
    highest: Data = compute(fold.name, [x, np.zeros_like(x[:, :1])], {**fold.attrs, "fold": "max"})[0]
    return highest


class NanFinder(Observer):
    """Tags and checks NaNs around another observer, which runs the ops."""

    def __init__(self, inner: Observer) -> None:
        self.inner, self.batch_share = inner, inner.batch_share
        # The tag and the op of each origin of NaNs, by its line and its description in the message.
        self.origins: dict[tuple[Where, str], tuple[int, Op]] = {}

    def start_batch(self, warp_ids: Data, values: dict[Any, Any]) -> None:
        self.warp_ids = warp_ids
        # The line and the operand of the last comparison that was given a NaN.
        self.compared: tuple[Where | None, Data] = None, np.zeros((1, 0))
        self.inner.start_batch(warp_ids, values)

    def barrier(self, active: Data) -> None:
        self.inner.barrier(active)

    def end_batch(self) -> None:
        self.inner.end_batch()

    def _tag(self, op: Op, how: str) -> int:
        return self.origins.setdefault((op.where, how), (min(len(self.origins) + 1, MAX_TAG), op))[0]

    def _constant(self, op: Op, constant: Data) -> Data:
        """Tags a constant NaN. A line that tests for a NaN and selects one, as `ln` does, keeps its tag."""
        (where, x), tag = self.compared, self._tag(op, "this line")
        if op.name == "select" and where == op.where and x.shape[1] == (op.results[0].type.width or 1):
            return _tagged(constant, np.where(x != x, _tags(x), tag))
        return _tagged(constant, tag)

    def run(self, op: Op, operands: list[Any], active: Data) -> tuple[Any, ...]:
        operands = list(operands)
        for position, (value, x) in enumerate(zip(op.operands, operands, strict=True)):
            if isinstance(value, Constant) and op.name != "atomic" and _has_nan(x):
                operands[position] = self._constant(op, x)
            elif op.definition.is_comparison and _has_nan(x):
                self.compared = op.where, x
        writes_an_array = op.target and not isinstance(op.target, Shared)
        if writes_an_array and (op.name == "copy" or any(map(_has_nan, _payloads(op, operands)))):
            self._require_no_tagged_nan(op, only_active(operands, active))
        results = self.inner.run(op, operands, active)
        if op.name == "atomic" and op.attrs["fold"] == "add" and _is_float(old := results[0]):
            enabled, buffer, offset, addend = only_active(operands, active)
            total = old + addend
            if (is_new := (total != total) & (old == old) & (addend == addend)).any():
                made = _tagged(np.where(is_new, total, old.dtype.type(0)), self._tag(op, "this atomic"))
                self._require_no_tagged_nan(op, [enabled, buffer, offset, made])
        return tuple(self._tag_result(op, operands, x) if _has_nan(x) else x for x in results)

    def _tag_result(self, op: Op, operands: list[Any], result: Data) -> Data:
        """Gives each NaN that arithmetic returns the tag of a NaN among its inputs, or else a new tag."""
        definition = op.definition
        if definition.copies_bits or not (definition.kind is Kind.LANEWISE or definition.combines_lanes):
            return result
        is_fold = op.name in ("reduce", "scan")
        inputs = list(filter(_is_float, op.bind(operands).sources if is_fold else operands))
        for footprint in footprints_of(op.name, operands, op.attrs):  # A matrix product also reads its tiles.
            elements = footprint.memory.as_type(factor_dtype(footprint.buffer, op.attrs)).elements
            inputs.append(np.zeros((len(result), footprint.starts.shape[1]), elements.dtype))
            inputs[-1][footprint.warps] = elements[footprint.starts // elements.itemsize]
        had_nan, tags = np.zeros(result.shape, bool), np.zeros(result.shape, np.uint8)
        for x in inputs:
            is_nan, theirs = x != x, _tags(x)
            if is_fold:
                is_nan, theirs = (_highest_folded(op, y) for y in (is_nan, theirs))
            elif definition.combines_lanes:
                is_nan, theirs = is_nan.any(axis=1, keepdims=True), theirs.max(axis=1, keepdims=True)
            had_nan, tags = had_nan | is_nan, np.where(tags, tags, theirs)
        if (is_new := (result != result) & ~had_nan).any():
            tags = np.where(is_new, self._tag(op, f"this line's `{op.attrs.get('function', op.name)}`"), tags)
        return _tagged(result, tags)

    def _require_no_tagged_nan(self, op: Op, operands: list[Any]) -> None:
        """Raises, at the line that made it, if an op is about to write a tagged NaN."""
        if op.name == "copy":
            source, target = footprints_of(op.name, operands, op.attrs)
            tile = source.memory.as_type(op.attrs["dtype"]).elements
            stored = [tile[np.where(target.inside, source.starts // tile.itemsize, 0)]]
        else:
            (target,) = footprints_of(op.name, operands, op.attrs)
            shape = len(self.warp_ids), target.starts.shape[1]
            stored = [np.broadcast_to(x, shape)[target.warps] for x in _payloads(op, operands)]
        for step, x in enumerate(filter(_is_float, stored)):
            tags = _tags(x) * target.inside
            for (_, how), (tag, origin) in self.origins.items():
                for row, column in np.argwhere(tags == tag)[:1]:
                    element = target.memory.describe(target.starts[row, column] + step * x.itemsize)
                    fault = KernelFault(f"{how} makes a NaN, which is stored in {element}", origin.where)
                    fault.other, fault._details = op.where, f"That is at {op.where}\n    {op.where.text}"
                    fault._lead = "It is stored by"
                    raise fault._at(self.warp_ids[target.warps[row]], target.lane(column))
