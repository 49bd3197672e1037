"""Reductions and scans with a user's function, which is given flat vectors as wide as the values.

A function that only computes is traced once, and becomes part of one op. Any other, and every function on the
"python" backend, is called for each step of a network of swizzles, which gives the same bits.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from warpsimd.errors import CompileError
from warpsimd.ir.builder import Builder
from warpsimd.ir.combiners import Combiner
from warpsimd.ir.definitions import Kind
from warpsimd.ir.dtypes import Data
from warpsimd.ir.nodes import Constant, Type, Value
from warpsimd.ir.semantics.values import next_power_of_two
from warpsimd.ir.type_rules import require_fits_a_warp
from warpsimd.language.library_calls import marked_like
from warpsimd.language.operands import constant_int, wrap
from warpsimd.language.swizzles import constant_vector, take
from warpsimd.language.tracing import current, require_in_scope

Fields = Sequence[Any]  # These are vectors and masks of one shape. Lane i of each is one field of item i.
Combine = Callable[[Fields, Fields], Fields]


def split_into_groups(width: int, group: int | None, block: bool = False) -> tuple[int, Data, Data]:
    """Checks `group=`. Returns the group size, and for each lane its group's start and its rank in it."""
    size = width if group is None else constant_int(group, "group=")
    if size < 1 or width % size:
        raise CompileError(f"group= must divide the {width} elements of the vector, but it is {size}")
    if group is not None and block:
        raise CompileError("group= and block=True cannot be combined")
    rank = np.arange(width) % size
    return size, np.arange(width) - rank, rank


def select_fields(condition: Any, if_true: Fields, if_false: Fields) -> list[Any]:
    mask = constant_vector(condition) if isinstance(condition, np.ndarray) else condition
    return [mask.select(a, b) for a, b in zip(if_true, if_false, strict=True)]


def as_combiner(combine: Combine, fields: Fields) -> tuple[Combiner, Fields] | None:
    """Traces a function, and returns it with the run-time scalars that it uses, which become further fields.

    It returns None unless the function is made of lanewise ops on its arguments and on scalars.
    """
    context, count = current(), len(fields)
    if not (context and context.builder) or fields[0].LEN == 1:
        return None
    params = [Value(Type(x._type.dtype, x.LEN)) for x in (*fields, *fields)]
    context.values.update(params)
    with context.builder.nested(*params) as body:
        results = [x._value for x in combine([*map(wrap, params[:count])], [*map(wrap, params[count:])])]
        require_in_scope(*results)
    own = {*params, *(x for op in body.ops for x in op.results)}
    outer = dict.fromkeys(x for x in (*(x for op in body.ops for x in op.operands), *results) if x not in own)
    captured = [x for x in outer if not (isinstance(x, Constant) and x.is_splat)]
    if any(op.definition.kind is not Kind.LANEWISE for op in body.ops) or any(x.type.width for x in captured):
        require_fits_a_warp(fields[0].LEN, "a fold whose function branches, may fault or uses other vectors")
        return None

    scalars = {x: Value(Type(x.type.dtype)) for x in (*params[:count], *captured, *params[count:])}
    scalar_params = (*scalars.values(), *(Value(x.type) for x in captured))
    builder = Builder(context.builder.where)

    def scalar(x: Value) -> Value:
        return x.element if isinstance(x, Constant) else scalars[x]

    for op in body.ops:
        operands = [*map(scalar, op.operands)]
        scalars[op.results[0]] = (
            operands[0] if op.name == "splat" else builder.emit(op.name, *operands, **op.attrs)
        )
    scalar_body = builder.finish([*map(scalar, (*results, *captured))])
    return Combiner(replace(scalar_body, params=scalar_params)), [*map(wrap, captured)]


def _take(vector: Any, indices: Data) -> Any:
    """Known elements are taken directly, as no swizzle may be as wide as the widest row."""
    if not isinstance(vector._value, Constant):
        return take(vector, indices)
    return marked_like(constant_vector(vector._value.data[0, indices]), [vector])


def _along_lines(fields: Fields, columns: int | None, axis: int) -> tuple[Fields, int]:
    """Returns flat fields in which each line is a group of consecutive lanes, and the length of a line."""
    length = fields[0].LEN // columns if columns and not axis else columns or fields[0].LEN
    return [(x if axis else x.T).reshape(-1) for x in fields], length


def reduce(
    combine: Combine,
    fields: Fields,
    identity: Fields,
    columns: int | None = None,
    axis: int = 1,
    repeats: bool = False,
) -> Fields:
    """The op `reduce`, as a butterfly. Both partners compute each step, so all lanes end with the result."""
    fields, length = _along_lines(fields, columns, axis)
    _, start, rank = split_into_groups(len(fields[0]), length)
    half = step = next_power_of_two(length) // 2
    while step:
        partner, is_upper = rank ^ step, (rank & step) != 0
        # A line is padded to a power of two. In the first step a partner in the padding gives the identity.
        # From then on it would hold the same as the lane `half` below it, which stands in for it.
        source = start + np.where(partner < length, partner, partner - half)
        theirs: Fields = [_take(x, source) for x in fields]
        if step == half:
            theirs = select_fields(partner < length, theirs, identity)
        fields = combine(select_fields(is_upper, theirs, fields), select_fields(is_upper, fields, theirs))
        step //= 2
    return fields if repeats else [_take(x, start[::length]) if columns else x[0] for x in fields]


def scan(
    combine: Combine,
    fields: Fields,
    identity: Fields,
    columns: int | None = None,
    axis: int = 1,
    exclusive: bool = False,
) -> Fields:
    """The op `scan`. A step joins neighbouring spans, adding the left one's total to all of the right."""
    shape = fields[0].shape
    fields, length = _along_lines(fields, columns, axis)
    _, start, rank = split_into_groups(len(fields[0]), length)
    for span in (2**bit for bit in range((length - 1).bit_length())):
        start_of_pair, is_right = rank - rank % (2 * span), (rank & span) != 0
        last_of_left = np.minimum(start_of_pair + span - 1, length - 1)
        left_totals = [_take(x, start + last_of_left) for x in fields]
        fields = select_fields(is_right, combine(left_totals, fields), fields)
    if exclusive:
        fields = select_fields(rank > 0, [_take(x, np.roll(start + rank, 1)) for x in fields], identity)
    return [x.reshape(shape) if axis else x.reshape(shape[::-1]).T for x in fields]
