"""Generates straight-line Python functions, for the checks that run on every warm call.

There, a loop over a list of checks would cost more than the checks themselves.

    code = FunctionBuilder("x")
    code.add("if x is not {}: return False", expected)   -->   def generated(x):
    code.add("return True")                                        if x is not k0: return False
    check = code.function()                                        return True
"""

from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from warpsimd.user_code import scope_for_generated_code


class FunctionBuilder:
    def __init__(self, parameters: str, sharing: "FunctionBuilder | None" = None) -> None:
        """With `sharing`, that builder's lines can be added to this one, as their names mean the same."""
        self._parameters = parameters
        self._objects: dict[int, tuple[str, object]] = sharing._objects.copy() if sharing else {}
        self.lines: list[str] = []

    def add(self, line: str, *objects: object) -> None:
        """Adds a line to the body, in which each `{}` stands for one of the objects.

        The objects become global variables, so no text of the user's is ever compiled.
        """
        self.lines.append(line.format(*map(self.name_for, objects)))

    def name_for(self, x: object) -> str:
        """The name of a global variable that holds the object."""
        return self._objects.setdefault(id(x), (f"k{len(self._objects)}", x))[0]

    def function(self) -> Callable[..., Any]:
        code = _compiled("\n ".join([f"def generated({self._parameters}):", *self.lines]))
        # Python specialises bytecode for the globals that it meets, so each function gets a copy.
        return FunctionType(code.replace(), scope_for_generated_code() | dict(self._objects.values()))


@lru_cache(maxsize=256)  # Many functions differ only in their objects.
def _compiled(definition: str) -> CodeType:
    exec(definition, scope := dict[str, Any]())
    return scope["generated"].__code__
