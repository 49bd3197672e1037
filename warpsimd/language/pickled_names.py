"""The names under which pickles refer to the language's classes.

A pickle is often a stored file, so it must load after the source has moved. New pickles therefore name only
the package `warpsimd`, and the private names in older ones are kept alive by `_OLD_NAMES`.
"""

import re
import sys
from types import ModuleType
from typing import Any

from warpsimd.ir.dtypes import BOOL, NAMES, NUMBERS
from warpsimd.ir.nodes import Bounds, Constant, Type
from warpsimd.language.operands import SCALAR_CLASSES, class_of, constant_shape
from warpsimd.language.scalars import Bool
from warpsimd.language.simd import Mask, Simd
from warpsimd.language.untyped import Number
from warpsimd.language.views import View

_BOOL_CLASS = "Scalar[bool]"  # Bool is not exported, so it gets a name that no program can mean by accident
_DTYPES = {NAMES[dtype]: dtype for dtype in NUMBERS}
_VECTOR_CLASS = re.compile(r"(?:Mask\[|Simd\[(?P<element>\w+), )(?P<shape>\d+|\(\d+, \d+\))\]")


def unexported_class(name: str) -> type | None:
    """Returns the class that is pickled under a name such as "Simd[f32, 32]" or "Mask[(4, 8)]", or None."""
    if (match := _VECTOR_CLASS.fullmatch(name)) and match["element"] in (None, *_DTYPES):
        shape = constant_shape([int(size) for size in re.findall(r"\d+", match["shape"])])
        return class_of(Type.of(_DTYPES.get(match["element"], BOOL), shape))
    return Bool if name == _BOOL_CLASS else None


def _old_vector_class(name: str) -> type:
    if found := unexported_class(name):
        return found
    raise AttributeError(f"module 'warpsimd.simd' has no attribute {name!r}")


class _OldConstant(Constant):
    """Stands for `Constant` while an old pickle loads. Protocols 0 and 1 rebuild its type one field short."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, type=Type(*state["type"]))
        self.__class__ = Constant  # type: ignore[assignment]


# By module, the private names in pickles made by version 0.1.0. Such a pickle of a vector or a scalar also
# sets the attributes of its `Constant` directly.
_OLD_NAMES: dict[str, dict[str, Any]] = {
    "warpsimd.ir": {"Bounds": Bounds, "Constant": _OldConstant, "Type": Type},
    "warpsimd.scalars": {kind.__name__: kind for kind in SCALAR_CLASSES.values()},
    "warpsimd.simd": {"Mask": Mask, "Simd": Simd, "__getattr__": _old_vector_class},
    "warpsimd.untyped": {"Number": Number},
    "warpsimd.views": {"View": View},
}


def install() -> None:
    """Gives the classes their public names, and makes the old names importable.

    Importing `warpsimd.simd` runs the package's `__init__`, which calls this, and then looks in `sys.modules`
    before it looks for a file. So a process that has not imported warpsimd yet finds the old names too.
    """
    for kind in (Simd, Mask, View, *SCALAR_CLASSES.values()):
        kind.__module__ = "warpsimd"
    Bool.__qualname__ = _BOOL_CLASS
    for module, names in _OLD_NAMES.items():
        vars(sys.modules.setdefault(module, ModuleType(module))).update(names)
