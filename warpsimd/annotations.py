"""What a parameter's annotation asks for."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, Union, get_args, get_origin

import numpy as np

from warpsimd.dtypes import NAMES
from warpsimd.ir import Type
from warpsimd.scalars import ElementType
from warpsimd.simd import Vector

_T = TypeVar("_T")
_CONSTANT = "known while tracing"
Const: TypeAlias = Annotated[_T, _CONSTANT]

_NUMPY_SCALARS = {dtype.type for dtype in NAMES}


class Declared(NamedTuple):
    type: Type | None = None
    is_scalar: bool = False
    is_const: bool = False


def declared_by(parameter: inspect.Parameter, function: Callable[..., Any]) -> Declared:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        try:
            annotation = eval(annotation, _names_seen_by(function))
        except Exception as error:
            # Prose, or a type with a part that is out of reach, only loses a check. A bare name could be
            # a scalar type, which changes what the function receives.
            if annotation.isidentifier():
                raise TypeError(
                    f"the annotation of `{parameter.name}` cannot be evaluated ({error}): a string, as under "
                    "`from __future__ import annotations`, sees only globals and what the body uses"
                ) from error
    return _interpret(annotation)


def _names_seen_by(function: Callable[..., Any]) -> dict[str, Any]:
    """warpsimd's own names are included, since they may have been imported only for type checkers."""
    package, function = sys.modules["warpsimd"], inspect.unwrap(function)
    names = {**vars(package), "ws": package, **getattr(function, "__globals__", {})}
    with suppress(TypeError, ValueError):  # not a plain function, or a cell that is still empty
        names.update(inspect.getclosurevars(function).nonlocals)
    return names


def _interpret(annotation: Any) -> Declared:
    origin, parts = get_origin(annotation), [x for x in get_args(annotation) if x is not NoneType]
    if origin is Annotated:
        return Declared(is_const=True) if _CONSTANT in annotation.__metadata__ else _interpret(parts[0])
    if origin in (Union, UnionType) and len(parts) == 1:
        return _interpret(parts[0])
    is_class = isinstance(annotation, type)
    if isinstance(annotation, ElementType | np.dtype) or (is_class and annotation in _NUMPY_SCALARS):
        return Declared(Type(np.dtype(annotation)), is_scalar=True)
    if is_class and issubclass(annotation, Vector):
        return Declared(getattr(annotation, "_type", None))
    return Declared(is_scalar=is_class and annotation in (int, float, bool))
