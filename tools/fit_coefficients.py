"""Fits the polynomials of the f32 math functions.

python tools/fit_coefficients.py > warpsimd.ir.math/coefficients.py
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Points: TypeAlias = np.ndarray[Any, Any]

POINTS = 400  # An even count puts no point at 0, where most of the fitted functions divide by zero.
ROUNDS = 60
EIGHTH_TURN = 0.79  # a large angle can be reduced to a little more than pi / 4
PI_BITS = 192

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


class Fit(NamedTuple):
    formula: str
    degree: int
    low: float
    high: float
    target: Callable[[Points], Points]
    weight: Callable[[Points], Points]  # turns an error of P into a relative error of the formula

    def points(self) -> Points:
        """Gives the sample points. They are denser toward the ends, where the error swings fastest."""
        angles = (np.arange(POINTS) + 0.5) * np.pi / POINTS
        return self.low + (self.high - self.low) * (1 - np.cos(angles)) / 2

    def error(self, coefficients: tuple[float, ...]) -> float:
        x = self.points()
        return float(np.abs((np.polyval(coefficients[::-1], x) - self.target(x)) * self.weight(x)).max())

    def coefficients(self) -> tuple[float, ...]:
        """Fits and rounds to f32 from the lowest power up, so that higher powers absorb each rounding."""
        x = self.points()
        terms = np.vander(x, self.degree + 1, increasing=True) * self.weight(x)[:, None]
        rest, rounded = self.target(x) * self.weight(x), []
        for power in range(self.degree + 1):
            rounded.append(float(np.float32(minimax(terms[:, power:], rest)[0])))
            rest = rest - rounded[-1] * terms[:, power]
        return tuple(rounded)


def minimax(terms: Points, target: Points) -> Points:
    """A minimax fit by Lawson's method: iterated least squares, reweighted by each point's error."""
    basis, triangle = np.linalg.qr(terms)  # orthogonal columns keep the normal equations well conditioned
    weights = np.ones(len(target))
    for _ in range(ROUNDS):
        weighted = basis.T * weights
        solution = np.linalg.solve(weighted @ basis, weighted @ target)
        weights *= np.abs(basis @ solution - target)
        weights /= weights.sum()
    return np.linalg.solve(triangle, solution)


FITS = {
    "EXP": Fit(
        "exp(r) = 1 + r + r**2 * P(r)",
        degree=4,
        low=-math.log(2) / 2,
        high=math.log(2) / 2,
        target=lambda r: (np.expm1(r) - r) / r**2,
        weight=lambda r: r**2 / np.exp(r),
    ),
    "EXP2": Fit(
        "2**r = 1 + r * P(r)",
        degree=5,
        low=-0.5,
        high=0.5,
        target=lambda r: np.expm1(r * math.log(2)) / r,
        weight=lambda r: r / np.exp2(r),
    ),
    "LN": Fit(
        "ln(1 + f) = f + f**2 * P(f)",
        degree=7,
        low=math.sqrt(0.5) - 1,
        high=math.sqrt(2) - 1,
        target=lambda f: (np.log1p(f) - f) / f**2,
        weight=lambda f: f**2 / np.log1p(f),
    ),
    "SIN": Fit(
        "sin(r) = r + r**3 * P(r**2)",
        degree=2,
        low=0,
        high=EIGHTH_TURN**2,
        target=lambda s: (np.sin(np.sqrt(s)) / np.sqrt(s) - 1) / s,
        weight=lambda s: s**1.5 / np.sin(np.sqrt(s)),
    ),
    "COS": Fit(
        "cos(r) = 1 + r**2 * P(r**2)",
        degree=3,
        low=0,
        high=EIGHTH_TURN**2,
        target=lambda s: -2 * np.sin(np.sqrt(s) / 2) ** 2 / s,
        weight=lambda s: s / np.cos(np.sqrt(s)),
    ),
    "TANH_RISE": Fit(
        "(1 - exp(-2 * r)) / 2 = r + r**2 * P(r)",
        degree=4,
        low=-math.log(2) / 4,
        high=math.log(2) / 4,
        target=lambda r: (-np.expm1(-2 * r) / 2 - r) / r**2,
        weight=lambda r: 2 * r**2 / np.expm1(-2 * r),
    ),
    "TANH_GUESS": Fit(
        "w / (1 - w) = w * P(w), before a step that cubes the error",
        degree=2,
        low=0,
        high=0.5,
        target=lambda w: 1 / (1 - w),
        weight=lambda w: w**0.75 * (1 - w),  # the power 2 / 3 is minimax, but would leave tanh short of 1
    ),
    "ERF": Fit(
        "erf(x) = 1 - (1 - (x + x * P(x)) / 4)**4",
        degree=9,
        low=0,
        high=4,
        target=lambda x: 4 * (1 - erfc(x) ** 0.25) / x - 1,
        weight=lambda x: x * (erfc(x) + 2e-8) ** 0.75 / erf(x),  # a little more at the end, to reach 1
    ),
}


def scaled_pi(bits: int) -> int:
    """About pi * 2**bits, by Machin's formula. The last dozen bits are noise."""

    def arctan_of_inverse(n: int) -> int:
        return sum((-1) ** (k // 2) * ((1 << bits) // (k * n**k)) for k in range(1, bits, 2))

    return 16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239)


def inverse_pi() -> int:
    """2**PI_BITS / pi, rounded down."""
    return (1 << 3 * PI_BITS) // scaled_pi(2 * PI_BITS)


def main() -> None:
    print('"""Written by tools/fit_coefficients.py. Each polynomial P is listed from its lowest power up."""')
    for name, fit in FITS.items():
        coefficients = fit.coefficients()
        print(f"\n# {fit.formula}, to a relative error of {fit.error(coefficients):.1e}")
        print(f"{name} = (", *(f"    {np.float32(x)!s}," for x in coefficients), ")", sep="\n")
    print(f"\nPI_BITS = {PI_BITS}")
    print(f"INVERSE_PI = 0x{inverse_pi():X}  # 2**PI_BITS / pi")


if __name__ == "__main__":
    main()
