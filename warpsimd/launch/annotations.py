"""Reads what a parameter's annotation asks for."""

import ast
import inspect
import sys
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from traceback import walk_stack
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeAlias, TypeVar, Union, get_args, get_origin

import numpy as np

from warpsimd.ir.nodes import Type
from warpsimd.language.simd import TWO_AXES, Mask, Simd
from warpsimd.language.type_names import dtype_named, is_torch_dtype
from warpsimd.language.vectors import Vector
from warpsimd.language.views import View

if TYPE_CHECKING:
    import typing_extensions

    _T = typing_extensions.TypeVar("_T", default=Any)  # The default allows a bare `Const`.
else:
    _T = TypeVar("_T")
_CONSTANT = "known while tracing"
Const: TypeAlias = Annotated[_T, _CONSTANT]
"""Marks a parameter as a compile-time constant, as in `n: Const[int]`. Each value gets its own trace."""


class Declared(NamedTuple):
    """The meaning of an annotation. One that means nothing to warpsimd gives the defaults."""

    type: Type | None = None  # of a scalar or vector, if the annotation gives all of it
    is_scalar: bool = False  # under `jit`, an array then supplies one element for each row
    is_const: bool = False
    is_matrix: bool = False  # It names a vector with two axes, even if their sizes are not known.
    is_view: bool = False  # Under `jit` and `elementwise`, the function gets the whole array.

    @property
    def rank(self) -> int:
        """Under `jit`, the number of an array's last axes that the parameter takes."""
        return 0 if self.is_scalar or self.is_view else 2 if self.is_matrix else 1


Shapes = Mapping[str, tuple[Any, ...]]


def local_shapes(function: Callable[..., Any]) -> Shapes:
    """The pairs of ints among the variables of the call that is defining the function, if that still runs.

    An annotation that is a string cannot see them later, and would take `Simd[f32, shape]` to have one axis.
    """
    function = inspect.unwrap(function)
    if not (inspect.isfunction(function) and function.__code__.co_flags & inspect.CO_NESTED):
        return {}
    for frame, _ in walk_stack(sys._getframe()):
        if any(x is function.__code__ for x in frame.f_code.co_consts):
            pairs = {name: x for name, x in frame.f_locals.items() if type(x) is tuple and len(x) == 2}
            return {name: x for name, x in pairs.items() if all(isinstance(n, int | np.integer) for n in x)}
    return {}


def declared_by(parameter: inspect.Parameter, function: Callable[..., Any], shapes: Shapes) -> Declared:
    annotation, text = parameter.annotation, ""
    try:
        for _ in range(2):  # a quoted annotation is quoted again by `from __future__ import annotations`
            if isinstance(annotation, str):
                text, annotation = annotation, _evaluate(annotation, _names_seen_by(function))
    except (NameError, AttributeError, TypeError) as error:
        # It cannot be ignored, because it might be a scalar type, which changes what the function receives.
        raise TypeError(
            f"the annotation of `{parameter.name}` cannot be evaluated ({error}): a string, as under "
            "`from __future__ import annotations`, sees only globals and what the body uses"
        ) from error
    declared = _interpret(annotation)
    if text and annotation is not None and declared == Declared():
        return Declared(is_matrix=_has_two_axes(text, {**_names_seen_by(function), **shapes}))
    return declared


def _evaluate(text: str, names: dict[str, Any]) -> Any:
    """Evaluates an annotation that is a string. Some can be understood even if a name in them is unknown."""
    try:
        return eval(text, names)
    except SyntaxError:  # the annotation is a remark, not a type
        return None
    except NameError:
        if "ndarray" in text.lower():
            return None
        # `f32` and `float32` name dtypes. So does `H` to NumPy, but that is more likely the user's variable.
        if any(map(str.isdigit, text)) and (dtype := dtype_named(text)) is not None:
            return dtype
        head = eval(text.partition("[")[0], names)
        if head in (Const, Simd, Mask):  # but for the number of axes, what is in brackets is only a check
            return head
        raise


def _has_two_axes(text: str, names: dict[str, Any]) -> bool:
    """Whether the text names a vector with a pair of sizes, although some name in its brackets is unknown."""

    def value_of(node: ast.expr) -> Any:
        with suppress(NameError):
            return eval(ast.unparse(node), names)

    nodes = ast.walk(ast.parse(text.strip(), mode="eval"))
    vector = next(
        (x for x in nodes if isinstance(x, ast.Subscript) and value_of(x.value) in (Simd, Mask)), None
    )
    size = vector and vector.slice
    if vector and value_of(vector.value) is Simd and isinstance(size, ast.Tuple):
        size = size.elts[-1]
    if isinstance(size, ast.Subscript) and value_of(size.value) is tuple:
        size = size.slice
    if isinstance(size, ast.Tuple | ast.List):
        return len(size.elts) == 2
    value = size and value_of(size)
    return len(value if isinstance(value, tuple | list) else get_args(value)) == 2


def _names_seen_by(function: Callable[..., Any]) -> dict[str, Any]:
    """The function's globals and closure, over the usual names in case only type checkers import those."""
    package, function = sys.modules["warpsimd"], inspect.unwrap(function)
    names = {**vars(typing), **vars(package), "ws": package, "warpsimd": package, "np": np, "numpy": np}
    names.update(getattr(function, "__globals__", {}))
    with suppress(TypeError, ValueError):  # not a plain function, or a cell that is still empty
        names.update(inspect.getclosurevars(function).nonlocals)
    return names


def _interpret(annotation: Any) -> Declared:
    origin, parts = get_origin(annotation), [x for x in get_args(annotation) if x is not NoneType]
    if origin is Annotated and TWO_AXES in annotation.__metadata__:
        return Declared(is_matrix=True)
    if origin is Annotated:
        return Declared(is_const=True) if _CONSTANT in annotation.__metadata__ else _interpret(parts[0])
    if origin in (Union, UnionType) and len(parts) == 1:
        return _interpret(parts[0])
    if annotation is View:
        return Declared(is_view=True)
    if any(annotation is x for x in (int, float, bool)):
        return Declared(is_scalar=True)
    if isinstance(annotation, type) and issubclass(annotation, Vector):
        vector = getattr(annotation, "_type", None)
        return Declared(vector, is_matrix=bool(vector and vector.columns))
    if not isinstance(annotation, str) and (dtype := dtype_named(annotation)) is not None:
        return Declared(Type(dtype), is_scalar=True)
    if isinstance(annotation, np.dtype) or is_torch_dtype(annotation):
        raise TypeError(f"a parameter cannot be annotated {annotation}, which is not an element type")
    return Declared()
