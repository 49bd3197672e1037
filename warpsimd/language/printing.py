"""Run-time values in text, for `print` and the messages of faults.

While tracing, such a value formats itself as a placeholder. So f-strings, `format` and the `repr` of a list
all work, and the placeholders become operands when the text is printed.
"""

import re
import sys
from collections.abc import Callable
from typing import Any

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import F64, FLOATS
from warpsimd.ir.nodes import ALWAYS, Constant, Value
from warpsimd.language.tracing import apply, apply_all, current, refuse, why_not_rewritten
from warpsimd.user_code import user_frame

# A vector that is wider than MAX_SHOWN prints only the first and last few along each axis.
MAX_SHOWN, SHOWN_AT_EACH_END = 128, 3
_PLACEHOLDER = re.compile(r"<traced (\d+)>")
_PRINTF_SPEC = re.compile(r"[<>]?[+ ]?#?0?\d*(\.\d+)?[deEfgGoxX]?")  # The GPU's printf has these formats.


def placeholder(value: Any, spec: str = "") -> str:
    """Returns the text that stands for a run-time value, and remembers the value and its format spec."""
    context = current()
    if not (context and context.builder):
        return "<traced>"
    if user_frame().f_code in context.not_rewritten:
        raise refuse(f"this value has no text until the kernel runs, but {why_not_rewritten()}")
    context.placeholders.append((value, spec))
    return f"<traced {len(context.placeholders) - 1}>"


def has_placeholder(x: Any) -> bool:
    return issubclass(type(x), str) and bool(_PLACEHOLDER.search(x))


def unknown_text() -> CompileError:
    """Returns the error for code that inspects a string with a placeholder in it."""
    return refuse(
        "this text is known only when the kernel runs, so it can only be joined to others and printed: "
        'compute with the numbers, and pad them with a format, as in f"{n:5d}"'
    )


def require_known_text(*objects: Any) -> None:
    if any(map(has_placeholder, objects)):
        raise unknown_text()


def vector_text(vector: Any) -> str:
    """Returns text such as `Simd[i32, 2]([0, 1])`, with a placeholder for each run-time element.

    With two axes, each row has a line of its own.
    """
    if (context := current()) and context.lanewise_only:
        # An elementwise function may read single lanes here, since printing them changes no result.
        context.lanewise_only = False
        try:
            return vector_text(vector)
        finally:
            context.lanewise_only = True
    type, flat = vector._type, vector._flat()
    elements = flat._value.data[0] if isinstance(flat._value, Constant) else flat

    def along(axis: int, text: Callable[[int], str]) -> list[str]:
        places, ends = range(type.shape[axis]), SHOWN_AT_EACH_END
        if type.width <= MAX_SHOWN or len(places) <= 2 * ends:
            return [*map(text, places)]
        return [*map(text, places[:ends]), "...", *map(text, places[-ends:])]

    def row(start: int) -> str:
        return f"[{', '.join(along(-1, lambda place: str(elements[start + place])))}]"

    if not type.columns:
        return f"{type}({row(0)})"
    lines = "".join(f"    {line},\n" for line in along(0, lambda place: row(place * type.columns)))
    return f"{type}([\n{lines}])"


def as_template(text: str) -> tuple[str, list[Value]]:
    """Turns text with placeholders into a format string, and the scalars that fill its fields."""
    context, template, values = current(), "", []
    assert context
    for position, piece in enumerate(_PLACEHOLDER.split(text)):
        is_number = position % 2 == 1  # The pieces alternate between plain text and a placeholder's number.
        if not is_number or int(piece) >= len(context.placeholders):
            template += (f"<traced {piece}>" if is_number else piece).replace("{", "{{").replace("}", "}}")
            continue
        handle, spec = context.placeholders[int(piece)]
        value = handle._value
        if value.type.width and not (context.elements and context.elements.shape == value.type.shape):
            field, scalars = as_template(vector_text(handle))
        elif spec:
            dtype = value.type.dtype
            format(0.0 if dtype in FLOATS else 0, spec)  # An invalid spec raises Python's own error here.
            if not _PRINTF_SPEC.fullmatch(spec):
                raise refuse(f"a run-time value takes only the formats that C's printf has, not {spec!r}")
            field, scalars = f"{{:{spec}}}", [apply("cast", value, dtype=F64) if dtype in FLOATS else value]
        else:
            field, scalars = "{!s}", [value]
        template += field
        values += scalars
    return template, values


def print_at_run_time(
    *objects: Any, sep: str | None = None, end: str | None = None, file: Any = None, flush: bool = False
) -> None:
    """Replaces the built-in `print` while tracing, and records an op that prints when the kernel runs."""
    if file not in (None, sys.stdout):
        raise refuse("a kernel prints only to the standard output")
    text, values = as_template(
        (" " if sep is None else sep).join(map(str, objects)) + ("\n" if end is None else end)
    )
    context = current()
    shape = context and context.elements and context.elements.shape  # Each element then prints a line.
    apply_all("print", apply("splat", ALWAYS, shape=shape) if shape else ALWAYS, *values, text=text)
