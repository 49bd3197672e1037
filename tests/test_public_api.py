"""Everything public has a docstring and a result type. tests/static_types/ checks what those types are."""

import inspect
import typing

import numpy as np

import warpsimd as ws
from warpsimd import experimental, kernels


def public_objects():
    """Yields the exported functions and classes, and the classes of what the decorators return."""
    for module in (ws, ws.random, experimental, kernels):
        yield from (getattr(module, name) for name in module.__all__)
    yield type(ws.f32(0) < 1)
    yield from (type(decorate(lambda x: x)) for decorate in (ws.jit, ws.elementwise, ws.kernel, ws.graph))
    yield type(ws.autotune({"n": [1]})(lambda n: n))
    yield type(ws.explain(ws.elementwise(lambda x: x), np.zeros(1)))


def with_methods(exported):
    yield exported
    for name in dir(exported) if inspect.isclass(exported) else ():
        member = inspect.getattr_static(exported, name)
        function = getattr(member, "fget", getattr(member, "__func__", member))
        if inspect.isfunction(function) and function.__module__.startswith("warpsimd") and name[0] != "_":
            yield function


PUBLIC = {
    f"{x.__module__}.{x.__qualname__}": x
    for exported in public_objects()
    for x in with_methods(exported)
    if inspect.isfunction(x) or inspect.isclass(x)
}


def test_everything_public_has_a_docstring():
    assert len(PUBLIC) > 250
    assert [name for name, x in PUBLIC.items() if not x.__doc__] == []


def is_untyped(function):
    declarations = typing.get_overloads(function) or [function]
    return all(x.__annotations__.get("return", "Any") in ("Any", typing.Any) for x in declarations)


def test_no_public_result_is_untyped():
    # The library's operations get their result types from kernels/signatures.py.
    functions = [x for x in PUBLIC.values() if inspect.isfunction(x) and x not in vars(kernels).values()]
    assert [x.__qualname__ for x in functions if is_untyped(x)] == []
