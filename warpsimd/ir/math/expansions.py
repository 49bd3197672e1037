"""Chooses how a math function is computed: from exactly rounded ops, or by the hardware's approximations.

The exact formulas give the same bits on every backend. They avoid division where they can, and use few
selects and integer ops, which run at half the rate of `mul_add` on a GPU.
"""

import math
from collections.abc import Callable

from warpsimd.ir.dtypes import F32, F64
from warpsimd.ir.math import exponentials, logarithms, powers, trigonometry
from warpsimd.ir.math.terms import Term

Formula = Callable[..., Term]

_EXACT: dict[str, Formula] = {
    "exp": exponentials.exp,
    "exp2": exponentials.exp2,
    "exp_m1": exponentials.exp_m1,
    "sinh": exponentials.sinh,
    "cosh": exponentials.cosh,
    "tanh": exponentials.tanh_f32,
    "sigmoid": exponentials.sigmoid,
    "erf": exponentials.erf_f32,
    "erfc": exponentials.erfc_f32,
    "ln": logarithms.ln,
    "log2": logarithms.log2,
    "log10": logarithms.log10,
    "ln_1p": logarithms.ln_1p,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "asin": trigonometry.asin,
    "acos": trigonometry.acos,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
    "powf": powers.powf,
    "rsqrt": powers.rsqrt,
    "cbrt": powers.cbrt,
    "hypot": powers.hypot,
}
_EXACT_F64 = _EXACT | {
    "tanh": exponentials.tanh_f64,
    "erf": exponentials.erf_f64,
    "erfc": exponentials.erfc_f64,
}
# Only lowering asks for this one, where it knows that the argument is not positive.
_EXACT_F32 = _EXACT | {"exp_below_1": exponentials.exp_below_1}


def _hardware(function: str) -> Formula:
    return lambda x: x.apply("approximate", x, function=function)


_exp2, _log2, _sin, _cos = map(_hardware, ("exp2", "log2", "sin", "cos"))

# The others stay exact: the hardware has nothing for them, or would lose their small results.
_FAST: dict[str, Formula] = _EXACT | {
    "exp": lambda x: _exp2(x * math.log2(math.e)),
    "exp2": _exp2,
    "tanh": _hardware("tanh"),
    "sigmoid": lambda x: 1 / (1 + _exp2(x * -math.log2(math.e))),
    "ln": lambda x: _log2(x) * math.log(2),
    "log2": _log2,
    "log10": lambda x: _log2(x) * math.log10(2),
    "sin": _sin,
    "cos": _cos,
    "tan": lambda x: _sin(x) / _cos(x),
    "powf": lambda x, y: powers.powf(x, y, lambda magnitude, y: _exp2(y * _log2(magnitude))),
    "rsqrt": _hardware("rsqrt"),
}


def math_function(*arguments: Term, function: str, fast: bool) -> Term:
    """Expands the op `math`. f16 and bf16 are computed in f32, and rounded at the end."""
    dtype = arguments[0].dtype
    if dtype == F64:
        return _EXACT_F64[function](*arguments)
    return (_FAST if fast else _EXACT_F32)[function](*(x.cast(F32) for x in arguments)).cast(dtype)
