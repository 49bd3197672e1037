"""The rules of the lanewise ops.

A formula takes the gradient `g`, the result `y` and the operands. It returns each operand's gradient.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from warpsimd.derivatives.gradients import Gradient, Gradients, Step, widened
from warpsimd.language.operands import lanewise, wrap
from warpsimd.language.tracing import apply

_LN_2, _LN_10 = math.log(2), math.log(10)


def _negated(x: Any) -> Any:
    return x * -1  # Unlike `-`, which flips a bit, the GPU folds this into the op that uses it.


def _bell(x: Any) -> Any:
    return (x * _negated(x)).exp() * (2 / math.sqrt(math.pi))


def _cosine_of_asin(x: Any) -> Any:
    return ((1 - x) * (1 + x)).sqrt()


# Each takes the result and the operand.
SLOPES: dict[str, Callable[[Any, Any], Any]] = {
    "exp": lambda y, x: y,
    "exp2": lambda y, x: y * _LN_2,
    "exp_m1": lambda y, x: x.exp(),
    "sinh": lambda y, x: x.cosh(),
    "cosh": lambda y, x: x.sinh(),
    "tanh": lambda y, x: y.mul_add(_negated(y), 1),
    "sigmoid": lambda y, x: y.mul_add(_negated(y), y),
    "erf": lambda y, x: _bell(x),
    "erfc": lambda y, x: _negated(_bell(x)),
    "ln": lambda y, x: 1 / x,
    "log2": lambda y, x: 1 / _LN_2 / x,
    "log10": lambda y, x: 1 / _LN_10 / x,
    "ln_1p": lambda y, x: 1 / (1 + x),
    "sin": lambda y, x: x.cos(),
    "cos": lambda y, x: _negated(x.sin()),
    "tan": lambda y, x: y.mul_add(y, 1),
    "asin": lambda y, x: 1 / _cosine_of_asin(x),
    "acos": lambda y, x: -1 / _cosine_of_asin(x),
    "atan": lambda y, x: 1 / x.mul_add(x, 1),
    "rsqrt": lambda y, x: -0.5 * y * y * y,
    "cbrt": lambda y, x: 1 / (3 * y * y),
    "sqrt": lambda y, x: 0.5 / y,
    "abs": lambda y, x: (x > 0).select(1, (x < 0).select(-1, x * 0)),
}


def _div(g: Any, y: Any, a: Any, b: Any) -> Sequence[Any]:
    # One reciprocal serves a whole row, and a product is far quicker than a quotient.
    scaled, quotient = (g * (1 / b), a * (1 / b)) if b._value.type != y._value.type else (g / b, y)
    return scaled, _negated(scaled) * quotient


def _either(g: Any, takes_first: Any) -> Sequence[Gradient]:
    return Gradient(g, takes_first), Gradient(g, ~takes_first)


def _power(g: Any, y: Any, base: Any, count: Any) -> Sequence[Any]:
    lower = wrap(apply("power", base._value, (count.simd_max(1) - 1)._value))
    return Gradient(g * count.cast(g.dtype) * lower, count != 0), None


def _powf(g: Any, y: Any, base: Any, exponent: Any) -> Sequence[Any]:
    """Where the power is constant in one operand, that gets nothing, although its formula gives NaN."""
    by_base = Gradient(g * (exponent * base.powf(exponent - 1)), exponent != 0)
    return by_base, Gradient(g * (y * base.ln()), (base != 0) | (exponent < 0))


def _atan2(g: Any, y: Any, rise: Any, run: Any) -> Sequence[Any]:
    length = rise.hypot(run)  # Its square could overflow.
    return g * (run / length / length), _negated(g) * (rise / length / length)


def _with_slopes(g: Any, y: Any, value: Any, *inputs_and_slopes: Any) -> Sequence[Any]:
    return None, *(g * slope for slope in inputs_and_slopes[len(inputs_and_slopes) // 2 :])


FORMULAS: dict[str, Callable[..., Sequence[Any]]] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, _negated(g)),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "div": _div,
    "fma": lambda g, y, a, b, c: (g * b, g * a, g),
    "rem_trunc": lambda g, y, a, b: (g, g * lanewise("round_ties_even", (y - a) / b)),
    "min": lambda g, y, a, b: _either(g, (a < b) | (b != b)),
    "max": lambda g, y, a, b: _either(g, (a > b) | (b != b)),
    "select": lambda g, y, condition, a, b: (None, *_either(g, condition)),
    "neg": lambda g, y, a: [_negated(g)],
    "cast": lambda g, y, a: [g.cast(a.dtype)],
    "splat": lambda g, y, a: [g],
    "power": _power,
    "powf": _powf,
    "atan2": _atan2,
    "hypot": lambda g, y, a, b: (g * (a / y), g * (b / y)),
    "with_slopes": _with_slopes,
}


def pass_back(step: Step) -> Gradients:
    name, (g, live, _) = step.attrs.get("function", step.op.name), step.gradient
    operands = [*map(widened, step.operands)]
    y = wrap(
        apply(step.op.name, *(x._value for x in operands), **step.attrs)
    )  # It is not rounded to 16 bits.
    passed = [g * SLOPES[name](y, *operands)] if name in SLOPES else FORMULAS[name](g, y, *operands)
    gradients = [x if x is None or isinstance(x, Gradient) else Gradient(x) for x in passed]
    passed = [x and x.within(live) for x in gradients]
    return [x and _for_operand(x, operand, y) for x, operand in zip(passed, operands, strict=False)]


def _for_operand(gradient: Gradient, operand: Any, result: Any) -> Gradient:
    """A scalar that serves every lane gets the sum of their gradients."""
    if operand._value.type.width or not (shape := result._value.type.shape):
        return gradient
    return Gradient.of_moved(gradient.zeroed(shape).reduce_sum(), gradient.live is not None)
