"""The ways that NumPy, torch and JAX name an element type."""

import sys
from collections.abc import Mapping, Set
from types import FrameType
from typing import Any

import numpy as np

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import BOOL, F64, I8, I64, NAMES, U8, U64, DType
from warpsimd.ir.nodes import Type
from warpsimd.language.operands import class_of
from warpsimd.language.tracing import current
from warpsimd.language.type_lookups import keys_searched
from warpsimd.user_code import user_frame

# warpsimd counts bits and NumPy counts bytes, so each of these names has two meanings: ours, then NumPy's.
_AMBIGUOUS = {"i8": (I8, I64), "u8": (U8, U64)}
_DTYPE_OF_STRING = {
    **{name: dtype for dtype, name in NAMES.items()},
    **{name: np.dtype(name) for name in np.sctypeDict if isinstance(name, str) and name != "a"},
    **{order + code: np.dtype(code) for order in ("", "<", "=", "|") for code in "?bBhHiIlLqQefd"},
    **{order + x.str[1:]: x for order in ("", "<", "=", "|") for x in NAMES if x.type.__module__ == "numpy"},
}
_DTYPE_OF_CLASS: dict[Any, DType] = {
    bool: BOOL,
    int: I64,
    float: F64,
    **{x: np.dtype(x) for x in np.sctypeDict.values()},
}


def is_torch_dtype(T: Any) -> bool:
    return type(T).__name__ == "dtype" and type(T).__module__ == "torch"


def dtype_named(T: Any) -> DType | None:
    """Returns the element type or the bool dtype that `T` names, or None if it names no supported type."""
    if isinstance(T, str):
        if T in _AMBIGUOUS:
            ours, theirs = _AMBIGUOUS[T]
            raise CompileError(
                f"{T!r} is not an element type, since it has 8 bits here and 8 bytes in NumPy: "
                f"write {ours.name!r} or {theirs.name!r}"
            )
        dtype = _DTYPE_OF_STRING.get(T)
    elif is_torch_dtype(T):
        dtype = _DTYPE_OF_STRING.get(str(T).removeprefix("torch."))
    elif isinstance(T, type):  # warpsimd's and JAX's scalar classes have a metaclass, and a `dtype`.
        dtype = _DTYPE_OF_CLASS.get(T) if type(T) is type else getattr(T, "dtype", None)
    else:
        dtype = BOOL if T is BOOL_TYPE else T
    return dtype if isinstance(dtype, np.dtype) and dtype in NAMES else None


def stands_for(T: Any, dtype: DType) -> bool:
    """Returns whether `T` is a name for `dtype`. This is how element types compare with `==`."""
    if isinstance(T, str) and dtype not in _AMBIGUOUS.get(T, [dtype]):
        return False  # Neither meaning of the ambiguous name matches.
    if isinstance(T, str) and T in _AMBIGUOUS and not current():
        return False  # An ambiguous name is an error only inside a kernel.
    if (T is int or T is float) and not {"type", "__class__"}.isdisjoint(user_frame().f_code.co_names):
        # `x.dtype == int` is true for i64, as in NumPy, but `type(x) == int` must keep its Python meaning.
        return False
    return (named := dtype_named(T)) is not None and named == dtype


def hash_of_type(dtype: DType, caller: FrameType) -> int:
    """Returns the dtype's hash, or that of its alias if `caller` searches a container with only an alias."""
    hashes = [hash(key) for key in keys_searched(caller) if stands_for(key, dtype)]
    return hash(dtype) if hash(dtype) in hashes or not hashes else hashes[0]


def key_in(container: Any, key: Any) -> Any:
    """Returns the alias under which a set or a dict holds the element type `key`, or else `key` itself.

    The tracer calls this before a lookup, since the alias has a different hash.
    """
    if (key is BOOL_TYPE or issubclass(type(key), type)) and isinstance(container, Set | Mapping):
        is_ours = key is BOOL_TYPE or hasattr(key, "_element")
        if is_ours and key not in container:
            return next((x for x in container if stands_for(x, key.dtype)), key)
    return key


class _BoolType:
    """A proxy for NumPy's bool dtype that also equals torch's. NumPy does not allow a subclass."""

    dtype = BOOL

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(BOOL)

    def __getattr__(self, name: str) -> Any:
        return getattr(BOOL, name)

    def __eq__(self, other: object) -> bool:
        return stands_for(other, BOOL)

    def __hash__(self) -> int:
        return hash_of_type(BOOL, sys._getframe(1))

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (class_of(Type(BOOL, 1)), "dtype")  # `Mask[1].dtype` needs no private name.

    def __str__(self) -> str:
        return str(BOOL)

    def __repr__(self) -> str:
        return repr(BOOL)


BOOL_TYPE: Any = _BoolType()
