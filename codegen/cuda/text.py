"""Escapes the user's names, source lines and messages, so that none of them can become code in CUDA C."""

import re
from collections.abc import Sequence
from string import Formatter

from warpsimd.ir.dtypes import BOOL, F32, F64, FLOATS, FP8, HALVES, NAMES, SIGNED, DType

MAX_PRINTF_VALUES = 32  # the most arguments that the device's printf takes after its format


def identifier(name: str) -> str:
    """Returns a C identifier that resembles `name`, and starts with a letter."""
    words = re.findall("[A-Za-z0-9]+", name.encode("ascii", "backslashreplace").decode())
    return "_".join(words if words and words[0][0].isalpha() else ["v", *words])


def comment(text: str) -> str:
    """Returns text for a `//` comment, with no backslash at the end, which would swallow the next line."""
    return re.sub("[^ -~]", "_", text[:200]).rstrip("\\ ")


def file_name(path: str) -> str:
    """Quotes a path for `#line`. NVRTC copies it into the PTX unescaped, so awkward characters become `_`."""
    return '"' + re.sub('[^ -~]|["?]', "_", path.replace("\\", "/")) + '"'


def _string(text: str) -> str:
    raw = text.encode(errors="replace").replace(b"\0", b"\\0")
    return '"' + re.sub(rb'[^ -~]|["?\\]', lambda match: b"\\%03o" % match[0][0], raw).decode() + '"'


def _conversion(spec: str, dtype: DType, value: str) -> tuple[str, str]:
    """Returns the conversion and the argument with which printf comes closest to Python's `format`."""
    if dtype == BOOL and not spec:
        return "%s", f'{value} ? "True" : "False"'
    if dtype in HALVES | FP8:
        value = f"from_{NAMES[dtype]}({value})"
    flags, kind = re.fullmatch(r"(.*?)([a-zA-Z]?)", spec.replace(">", "").replace("<", "-")).groups()  # type: ignore[union-attr]
    if dtype in FLOATS or kind in (*"eEfgG",):
        digits = "" if kind or "." in flags else {F64: ".17", F32: ".9"}.get(dtype, ".5")
        return f"%{flags}{digits}{kind or 'g'}", f"f64({value})"
    if kind in ("", "d"):
        kind = "d" if dtype in SIGNED else "u"
    return f"%{flags}ll{kind}", f"i64({value})"


def printf_calls(text: str, values: Sequence[tuple[DType, str]]) -> list[str]:
    """Returns the statements that print a Python format string, which has a field for each of the values."""
    formats, arguments, remaining = [""], [list[str]()], iter(values)
    for literal, field, spec, _ in Formatter().parse(text):
        formats[-1] += literal.replace("%", "%%")
        if field is not None:
            if len(arguments[-1]) == MAX_PRINTF_VALUES:
                formats.append("")
                arguments.append([])
            conversion, argument = _conversion(spec or "", *next(remaining))
            formats[-1] += conversion
            arguments[-1].append(argument)
    return [f"printf({', '.join([_string(x), *rest])});" for x, rest in zip(formats, arguments, strict=True)]
