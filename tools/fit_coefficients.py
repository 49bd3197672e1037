"""Fits the polynomials of the math functions, and computes their constants.

python -m tools.fit_coefficients > coefficients.py && mv coefficients.py warpsimd/ir/math/
"""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from mpmath import MPContext

Points: TypeAlias = np.ndarray[Any, Any]

mp = MPContext()
mp.dps = 60

POINTS = 400  # An even count puts no point at 0, where most of the fitted functions divide by zero.
ROUNDS = 60
TYPES: dict[str, Any] = {"F32": np.float32, "F64": np.float64}
PI_BITS = 1280

HALF_LN_2 = float(mp.ln(2) / 2)
EIGHTH_TURN = 0.79  # A large angle can be reduced to a little more than pi / 4.
REDUCED = 0.35  # A correction can take the reduced argument of exp a little beyond ln(2) / 2.
LARGEST_S = 0.3432  # of s = 2 * f / (2 + f), for 1 + f up to sqrt(2)
ERFC_START = 0.75
ERFC_END = {"F32": 10.125, "F64": 27.25}  # erfc rounds to 0 here.
ERFC_POLE, ERFC_CENTRE = 2, 0.25  # Sums and products with these must be exact.


class Fit(NamedTuple):
    formula: str
    degrees: dict[str, int]  # for each type that uses the formula
    low: float
    high: float
    target: Callable[[Any], Any]
    weight: Callable[[Any], Any]  # turns an error of P into a relative error of the formula

    def points(self) -> Points:
        """Gives the sample points. They are denser toward the ends, where the error swings fastest."""
        angles = (np.arange(POINTS) + 0.5) * np.pi / POINTS
        return self.low + (self.high - self.low) * (1 - np.cos(angles)) / 2

    def weights(self) -> Points:
        return np.array([float(self.weight(mp.mpf(x))) for x in self.points()])

    def error(self, type: str, coefficients: Sequence[float]) -> float:
        x = self.points()
        targets = [self.target(mp.mpf(point)) for point in x]
        return float(np.abs(residuals(x, targets, coefficients) * self.weights()).max())

    def coefficients(self, type: str) -> list[float]:
        """Fits and rounds from the lowest power up, so that higher powers absorb each rounding.

        Each step fits only what the last one left, so f64 arithmetic is enough even for f64 coefficients.
        """
        x, weights, count = self.points(), self.weights(), self.degrees[type] + 1
        targets = [self.target(mp.mpf(point)) for point in x]
        terms, found = np.vander(x, count, increasing=True) * weights[:, None], np.zeros(count)

        def refine(power: int, rounds: int) -> None:
            rest = residuals(x, targets, found.tolist()) * weights
            found[power:] += minimax(terms[:, power:], rest, rounds)

        for _ in range(3):  # Until the fit is close, reweighting would follow the noise of rounding.
            refine(0, rounds=1)
        for power in range(count):
            refine(power, ROUNDS)
            found[power] = TYPES[type](found[power])
        return found.tolist()


def residuals(x: Points, targets: Sequence[Any], coefficients: Sequence[float]) -> Points:
    highest_first = [*map(mp.mpf, reversed(coefficients))]
    return np.array(
        [float(y - mp.polyval(highest_first, mp.mpf(point))) for point, y in zip(x, targets, strict=True)]
    )


def minimax(terms: Points, target: Points, rounds: int) -> Points:
    """A minimax fit by Lawson's method: iterated least squares, reweighted by each point's error."""
    basis, triangle = np.linalg.qr(terms)  # orthogonal columns keep the normal equations well conditioned
    weights = np.ones(len(target))
    for _ in range(rounds):
        weighted = basis.T * weights
        solution = np.linalg.solve(weighted @ basis, weighted @ target)
        weights *= np.abs(basis @ solution - target)
        weights /= weights.sum()
    return np.linalg.solve(triangle, solution)


def odd(name: str, function: Callable[[Any], Any], degrees: dict[str, int], end: float) -> Fit:
    """Describes a function that is odd and has slope 1 at 0, up to `end`."""
    return Fit(
        f"{name} = r + r**3 * P(r**2)",
        degrees,
        low=0,
        high=end**2,
        target=lambda s: (function(mp.sqrt(s)) / mp.sqrt(s) - 1) / s,
        weight=lambda s: s**1.5 / function(mp.sqrt(s)),
    )


def even(name: str, function: Callable[[Any], Any], degrees: dict[str, int], end: float) -> Fit:
    """Describes a function that is even and is 1 at 0, up to `end`."""
    return Fit(
        f"{name} = 1 + r**2 * P(r**2)",
        degrees,
        low=0,
        high=end**2,
        target=lambda s: (function(mp.sqrt(s)) - 1) / s,
        weight=lambda s: s / function(mp.sqrt(s)),
    )


def ln_of_ratio(r: Any) -> Any:
    return mp.ln((2 + r) / (2 - r))


def erfc_exponent(q: Any) -> Any:
    x = 2 * (1 + q) / (1 - q)
    return mp.ln(mp.erfc(x) * (1 + 1.75 * x)) + x**2


def erfc_argument(q: Any) -> Any:
    return 1 / (q + ERFC_CENTRE) - ERFC_POLE


FITS = {
    "EXP": Fit(
        "exp(r) = 1 + r + r**2 * P(r)",
        {"F32": 4},
        low=-HALF_LN_2,
        high=HALF_LN_2,
        target=lambda r: (mp.expm1(r) - r) / r**2,
        weight=lambda r: r**2 / mp.exp(r),
    ),
    "EXP2": Fit(
        "2**r = 1 + r * P(r)",
        {"F32": 5, "F64": 10},
        low=-0.5,
        high=0.5,
        target=lambda r: (2**r - 1) / r,
        weight=lambda r: r / 2**r,
    ),
    "EXP_M1": Fit(
        "exp(r) - 1 = r + r**2 * P(r)",
        {"F32": 5, "F64": 10},
        low=-REDUCED,
        high=REDUCED,
        target=lambda r: (mp.expm1(r) - r) / r**2,
        weight=lambda r: r**2 / mp.expm1(r),
    ),
    "SINH": odd("sinh(r)", mp.sinh, {"F32": 1, "F64": 4}, REDUCED),
    "COSH": even("cosh(r)", mp.cosh, {"F32": 2, "F64": 4}, REDUCED),
    "TANH_RISE": Fit(
        "(1 - exp(-2 * r)) / 2 = r + r**2 * P(r)",
        {"F32": 4},
        low=-HALF_LN_2 / 2,
        high=HALF_LN_2 / 2,
        target=lambda r: (-mp.expm1(-2 * r) / 2 - r) / r**2,
        weight=lambda r: 2 * r**2 / mp.expm1(-2 * r),
    ),
    "TANH_GUESS": Fit(
        "w / (1 - w) = w * P(w), before a step that cubes the error",
        {"F32": 2},
        low=0,
        high=0.5,
        target=lambda w: 1 / (1 - w),
        weight=lambda w: w**0.75 * (1 - w),  # the power 2 / 3 is minimax, but would leave tanh short of 1
    ),
    "SIGMOID_GUESS": Fit(
        "1 / (1 + e) = P(e), before a step that squares the error",
        {"F32": 5},
        low=0,
        high=1,
        target=lambda e: 1 / (1 + e),
        weight=lambda e: 1 + e,
    ),
    "ERF": Fit(
        "erf(x) = 1 - (1 - (x + x * P(x)) / 4)**4",
        {"F32": 9},
        low=0,
        high=4,
        target=lambda x: 4 * (1 - mp.erfc(x) ** 0.25) / x - 1,
        weight=lambda x: x * (mp.erfc(x) + 2e-8) ** 0.75 / mp.erf(x),  # a little more at the end, to reach 1
    ),
    "ERF_EXPONENT": Fit(
        "erf(x) = 1 - exp(-x - x * P(x))",
        {"F64": 24},
        low=0,
        high=6,
        target=lambda x: -mp.ln(mp.erfc(x)) / x - 1,
        weight=lambda x: x * (mp.erfc(x) + 1e-15) / mp.erf(x),  # a little more at the end, to reach 1
    ),
    "ERF_NEAR_ZERO": Fit(
        "erfc(x) = 1 - x - x * P(x**2)",
        {"F64": 10},
        low=0,
        high=ERFC_START**2,
        target=lambda s: mp.erf(mp.sqrt(s)) / mp.sqrt(s) - 1,
        weight=lambda s: mp.sqrt(s) / mp.erfc(mp.sqrt(s)),
    ),
    "ERFC": Fit(
        "erfc(x) = exp(P((x - 2) / (x + 2)) - x**2) / (1 + 1.75 * x)",
        {"F64": 21},
        low=(ERFC_START - 2) / (ERFC_START + 2),
        high=(ERFC_END["F64"] - 2) / (ERFC_END["F64"] + 2),
        target=erfc_exponent,
        weight=lambda q: 1,
    ),
    "ERFC_EXPONENT": Fit(
        "erfc(x) = t * exp(P(t - ERFC_CENTRE) - x**2), where t = 1 / (x + ERFC_POLE)",
        {"F32": 10},
        low=1 / (ERFC_END["F32"] + ERFC_POLE) - ERFC_CENTRE,
        high=1 / ERFC_POLE - ERFC_CENTRE,
        target=lambda q: mp.ln(mp.erfc(erfc_argument(q)) / (q + ERFC_CENTRE)) + erfc_argument(q) ** 2,
        weight=lambda q: 1,
    ),
    "LN": Fit(
        "ln(1 + f) = f + f**2 * P(f)",
        {"F32": 7},
        low=0.5**0.5 - 1,
        high=2**0.5 - 1,
        target=lambda f: (mp.log1p(f) - f) / f**2,
        weight=lambda f: f**2 / mp.log1p(f),
    ),
    "LN_ODD": odd("ln((2 + r) / (2 - r))", ln_of_ratio, {"F32": 3, "F64": 6}, LARGEST_S),
    "LN_GUESS": Fit(
        "2 / (2 + f) = P(f), before a step that squares the error",
        {"F32": 4},
        low=0.5**0.5 - 1,
        high=2**0.5 - 1,
        target=lambda f: 2 / (2 + f),
        weight=lambda f: (2 + f) / 2,
    ),
    "LN_PRECISE": Fit(
        "ln((2 + r) / (2 - r)) = r + r**3 / 12 + r**5 * P(r**2)",
        {"F64": 6},
        low=0,
        high=LARGEST_S**2,
        target=lambda s: (ln_of_ratio(mp.sqrt(s)) / mp.sqrt(s) - 1 - s / 12) / s**2,
        weight=lambda s: s**2,
    ),
    "SIN": odd("sin(r)", mp.sin, {"F32": 2, "F64": 5}, EIGHTH_TURN),
    "COS": even("cos(r)", mp.cos, {"F32": 3, "F64": 6}, EIGHTH_TURN),
    "TAN": odd("tan(r)", mp.tan, {"F32": 5, "F64": 14}, EIGHTH_TURN),
    "ASIN": odd("asin(r)", mp.asin, {"F32": 4, "F64": 11}, 0.5),
    "ATAN": odd("atan(r)", mp.atan, {"F32": 7, "F64": 19}, 1),
}


def cbrt_guess_at_one() -> float:
    """Returns the value at 1 of the best guess at x**(-1 / 3) whose bits fall a third as fast as x's rise."""
    x = np.linspace(1, 8, 4096, dtype=np.float32)
    steps = (x.view(np.int32) - x[:1].view(np.int32)) // 3

    def error(start: float) -> float:
        guess = (np.float32(start).view(np.int32) - steps).view(np.float32)
        return float(np.abs(guess**3 * x - 1).max())

    return min((thousandths / 1000 for thousandths in range(900, 1000)), key=error)


def inverse_pi() -> int:
    """Returns 2**PI_BITS / pi, rounded down."""
    with mp.workprec(2 * PI_BITS):
        return int(mp.ldexp(1, PI_BITS) / mp.pi)


def main() -> None:
    print('"""Written by tools/fit_coefficients.py. Each polynomial P is listed from its lowest power up."""')
    print("\nfrom warpsimd.ir.dtypes import F32, F64\n\n# fmt: off")
    for name, fit in FITS.items():
        print(f"\n# {fit.formula}\n{name} = {{")
        for type in fit.degrees:
            coefficients = fit.coefficients(type)
            print(f"    {type}: (  # to a relative error of {fit.error(type, coefficients):.1e}")
            numbers = " ".join(f"{TYPES[type](x)!s}," for x in coefficients)
            print(
                textwrap.indent(textwrap.fill(numbers, 102, break_on_hyphens=False), " " * 8),
                "    ),",
                sep="\n",
            )
        print("}")
    print(f"\nERFC_START, ERFC_END = {ERFC_START}, {{F32: {ERFC_END['F32']}, F64: {ERFC_END['F64']}}}")
    print(f"ERFC_POLE, ERFC_CENTRE = {ERFC_POLE}, {ERFC_CENTRE}")
    print(f"CBRT_GUESS_AT_ONE = {cbrt_guess_at_one()}")
    print(f'LN_2 = "{mp.ln(2)}"\nLN_10 = "{mp.ln(10)}"')
    print(f"PI_BITS = {PI_BITS}\nINVERSE_PI = (  # 2**PI_BITS / pi, in hexadecimal")
    print(*(f'    "{digits}"' for digits in textwrap.wrap(f"{inverse_pi():X}", 80)), ")", sep="\n")


if __name__ == "__main__":
    main()
