"""Chooses how a math function is computed: from exact ops, by the hardware, or by the platform's library."""

import math
from collections.abc import Callable
from typing import NamedTuple

from warpsimd.ir.dtypes import F32, F64
from warpsimd.ir.math import exact
from warpsimd.ir.math.terms import Term

Formula = Callable[[Term], Term]


def _hardware(function: str) -> Formula:
    return lambda x: x.apply("approximate", x, function=function)


def _library(function: str) -> Formula:
    return lambda x: x.apply("libm", x, function=function)


class _Implementations(NamedTuple):
    """One function's default f32 version, its f32 version under `fast_math`, and its f64 version."""

    exact: Formula
    fast: Formula
    f64: Formula


_IMPLEMENTATIONS = {
    "exp": _Implementations(exact.exp, lambda x: _hardware("exp2")(x * math.log2(math.e)), exact.exp),
    "exp2": _Implementations(exact.exp2, _hardware("exp2"), _library("exp2")),
    "ln": _Implementations(exact.ln, lambda x: _hardware("log2")(x) * math.log(2), _library("log")),
    "log2": _Implementations(exact.log2, _hardware("log2"), _library("log2")),
    "log10": _Implementations(exact.log10, lambda x: _hardware("log2")(x) * math.log10(2), _library("log10")),
    "sin": _Implementations(exact.sin, _hardware("sin"), _library("sin")),
    "cos": _Implementations(exact.cos, _hardware("cos"), _library("cos")),
    "tanh": _Implementations(exact.tanh, _hardware("tanh"), _library("tanh")),
    "erf": _Implementations(exact.erf, exact.erf, _library("erf")),
    "rsqrt": _Implementations(exact.rsqrt, _hardware("rsqrt"), exact.rsqrt),
}


def math_function(x: Term, *, function: str, fast: bool) -> Term:
    """Expands the op `math`. f16 and bf16 are computed in f32, and rounded at the end."""
    choices = _IMPLEMENTATIONS[function]
    if x.dtype == F64:
        return choices.f64(x)
    return (choices.fast if fast else choices.exact)(x.cast(F32)).cast(x.dtype)
