"""Calls an elementwise function, so that each element takes its own path. See `language/elements.py`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any, TypeVar

import numpy as np

from warpsimd.control.calls import callee
from warpsimd.control.flow import current_flow
from warpsimd.control.regions import settle_regions
from warpsimd.control.tracer import trace
from warpsimd.errors import CompileError, Where
from warpsimd.ir.builder import Builder
from warpsimd.ir.dtypes import F64, I64, DType
from warpsimd.ir.nodes import Constant, Type, Value
from warpsimd.ir.type_rules import Shape
from warpsimd.language.broadcasting import broadcast_to, broadcasts_to
from warpsimd.language.elements import Elements, Run, run_each_path
from warpsimd.language.library_calls import with_mark
from warpsimd.language.operands import Operand, adapt, typed_value, unify, wrap
from warpsimd.language.origins import marked
from warpsimd.language.tracing import Context, apply, current, refuse
from warpsimd.language.untyped import Number
from warpsimd.user_code import user_frame

_Result = TypeVar("_Result")


def call_elementwise(
    call: Callable[[], Any],
    arguments: Sequence[Type],
    is_alone: bool,
    traced_dtypes: Callable[[], Sequence[DType]],
    only: int | None = None,
) -> Any:
    """If a mask was a condition, each number in the result becomes a vector.

    On the "python" backend, a result may be a Python number for all these elements, though other paths give
    it a type. `traced_dtypes` then tells, for each number in turn. `only` runs just one element's path.
    """
    context = current()
    assert context
    if context.builder:
        return _traced(context, call, Elements(arguments, is_alone))
    runs = run_each_path(call, arguments, is_alone, only, partial(_can_be_traced, traced_dtypes))
    results, shape = [result for _, result in runs], runs[0][0].shape
    if not (shape or (context.lanewise_only and context.has_branched)):
        return results[0]
    columns = [*zip(*map(_numbers_in, results), strict=False)]
    dtypes: Iterator[DType | None] = repeat(None)
    may_be_wide = bool(shape) or runs[0][0].has_widened
    if not all(_has_a_sure_type(column, may_be_wide) for column in columns):
        with suppress(CompileError):  # This backend also runs what cannot be traced.
            dtypes = iter(traced_dtypes())
    shape = shape or arguments[0].shape
    return _map_numbers(
        lambda *column: _joined(column, [run for run, _ in runs], shape, next(dtypes)), *results
    )


def _can_be_traced(traced_dtypes: Callable[[], Sequence[DType]]) -> bool:
    with suppress(CompileError):
        traced_dtypes()
        return True
    return False


def _traced(context: Context, call: Callable[[], Any], elements: Elements) -> Any:
    assert context.builder
    body, flow, where = context.builder.body, current_flow(), Where.of(user_frame())
    start, before = len(body.ops), flow and flow.variables.snapshot()
    outer, context.elements = context.elements, elements
    try:
        result = call()
    finally:
        context.elements = outer
    if not elements.shape:
        return result
    if flow and before and flow.variables.have_changed_since(before):
        raise refuse(
            "this elementwise function has a mask as a condition, so it cannot change its caller's variables "
            "or containers: return the new values",
            where,
        )
    settle_regions(body, start, elements.shape)
    return _map_numbers(partial(_as_vector, elements.shape), result)


def _as_vector(shape: Shape, number: Any) -> Any:
    (value,) = unify(number)
    if not value.type.width:
        value = apply("splat", value, shape=shape)
    return (
        with_mark(wrap(broadcast_to(apply, value, shape)))
        if broadcasts_to(value.type, shape)
        else wrap(value)
    )


def _has_a_sure_type(column: Sequence[Any], may_be_wide: bool) -> bool:
    """NumPy and `select` give 64 bits for Python numbers, which a trace may have merged with another type."""
    typed = [(x, value.type.dtype) for x in column if (value := typed_value(x))]
    return bool(typed) and not any(
        dtype in (F64, I64) and (may_be_wide or isinstance(x, np.generic)) for x, dtype in typed
    )


def _narrowed(x: Any, dtype: DType) -> Value:
    value = typed_value(x)
    return adapt(Number._of(value) if value and value.type.dtype in (F64, I64) else x, dtype)


def _joined(column: Sequence[Any], runs: Sequence[Run], shape: Shape, traced: DType | None) -> Any:
    """Puts one result together from what each run gave for it."""
    values: Any = unify(*column) if traced is None else [_narrowed(x, traced) for x in column]
    if other := next((x for x in values if x.type.dtype != values[0].type.dtype), None):
        raise refuse(f"the result is {values[0].type} on one path and {other.type} on another: cast one")
    if not all(broadcasts_to(x.type, shape) for x in values):
        return column[0]
    spread = [np.broadcast_to(x.data.reshape(x.type.shape), shape) for x in values]
    data = spread[0].copy()
    for run, elements in zip(runs[1:], spread[1:], strict=True):
        np.copyto(data, elements, where=run.active.reshape(shape))
    joined, context = marked(Constant.vector(data)), current()
    if context and context.lanewise_only:
        context.values.add(joined)
    return wrap(joined)


def _map_numbers(change: Callable[..., Any], *results: Any) -> Any:
    """Goes through results of one form together, and through the tuples, lists and dicts in them."""
    first = results[0]
    if all(isinstance(x, Operand | int | float | np.generic) for x in results):
        return change(*results)
    has_items = isinstance(first, tuple | list | dict)
    if any(type(x) is not type(first) or (has_items and len(x) != len(first)) for x in results):
        raise refuse("an elementwise function must return the same kinds of value on every path")
    if type(first) is dict:
        return {key: _map_numbers(change, *(x[key] for x in results)) for key in first}
    if isinstance(first, tuple | list):
        items = [_map_numbers(change, *column) for column in zip(*results, strict=True)]
        return tuple.__new__(type(first), items) if isinstance(first, tuple) else items
    if first is not None:
        raise refuse(
            "an elementwise function that has a mask as a condition returns numbers, vectors and masks, or "
            f"tuples, lists and dicts of them, not {type(first).__name__}"
        )
    return None


def _numbers_in(result: Any) -> list[Any]:
    numbers: list[Any] = []
    _map_numbers(numbers.append, result)
    return numbers


def inline(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], is_alone: bool) -> Any:
    """Calls an elementwise function from a kernel, or from another mapped function."""
    context, given = current(), [*args, *kwargs.values()]
    assert context
    # In another elementwise function it is a plain helper, but `per_element` must still give vectors.
    if (elements := context.elements) and (elements.shape or not is_alone):
        was_alone, elements.is_alone = elements.is_alone, elements.is_alone or is_alone
        try:
            return callee(function)(*args, **kwargs)
        finally:
            elements.is_alone = was_alone

    def traced_dtypes() -> list[DType]:
        unknown = {id(x): x._of(marked(Value(x._value.type))) for x in given if isinstance(x, Operand)}
        scratch = Context(Builder(Where.of(user_frame())), context.grid, context.options)
        scratch.values.update(x._value for x in unknown.values())
        new_args, new_kwargs = (
            [unknown.get(id(x), x) for x in args],
            {k: unknown.get(id(x), x) for k, x in kwargs.items()},
        )
        with scratch.entered():
            result = trace(
                function,
                (),
                lambda _: inline(function, new_args, new_kwargs, is_alone),
                context.may_call_math,
            )
            return [unify(x)[0].type.dtype for x in _numbers_in(result)]

    types = [x._value.type for x in given if isinstance(x, Operand)]
    return call_elementwise(lambda: callee(function)(*args, **kwargs), types, is_alone, traced_dtypes)


def per_element(function: Callable[..., _Result], *args: object) -> _Result:
    """Calls a function of vectors inside a kernel, with the meaning that `ws.elementwise` gives it on arrays.

    A mask is a condition for each element, and `any()` and `all()` see that element alone. So the result does
    not depend on which elements share a vector, provided that the function has no other op across lanes.
    """
    result: _Result = inline(function, args, {}, is_alone=True) if current() else function(*args)
    return result
