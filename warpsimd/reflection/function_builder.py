"""Generates straight-line Python functions, for the checks that run on every warm call.

There, a loop over a list of checks would cost more than the checks themselves.

    code = FunctionBuilder("x")
    code.add("if x is not {}: return False", expected)   -->   def generated(x):
    code.add("return True")                                        if x is not k0: return False
    check = code.function()                                        return True
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from warpsimd.user_code import scope_for_generated_code


class FunctionBuilder:
    def __init__(self, parameters: str) -> None:
        self._lines = [f"def generated({parameters}):"]
        self._objects: dict[int, tuple[str, object]] = {}

    def add(self, line: str, *objects: object) -> None:
        """Adds a line to the body, in which each `{}` stands for one of the objects.

        The objects become closure variables, so no text of the user's is ever compiled.
        """
        self._lines.append(line.format(*map(self.name_for, objects)))

    def name_for(self, x: object) -> str:
        """The name of a closure variable that holds the object."""
        return self._objects.setdefault(id(x), (f"k{len(self._objects)}", x))[0]

    def function(self) -> Callable[..., Any]:
        make = _closure_maker("\n  ".join(self._lines), len(self._objects))
        return make(*(x for _, x in self._objects.values()))


@lru_cache(maxsize=256)  # Many functions differ only in their objects.
def _closure_maker(source: str, count: int) -> Callable[..., Callable[..., Any]]:
    """Returns a function that takes `count` objects, and returns the generated function closed over them."""
    scope = scope_for_generated_code()
    parameters = ", ".join(f"k{i}" for i in range(count))
    exec(f"def make({parameters}):\n {source}\n return generated", scope)
    return scope["make"]
