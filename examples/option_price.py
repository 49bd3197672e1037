"""A Monte Carlo option price: each element simulates one path, with random numbers of its own."""

import math
from statistics import NormalDist

import numpy as np

import warpsimd as ws
from warpsimd import Simd

SPOT, STRIKE, RATE, VOLATILITY, YEARS = 100.0, 105.0, 0.03, 0.25, 1.0


@ws.elementwise
def payoff(spot: Simd, seed: int, steps: int, drift: float, spread: float) -> Simd:
    first = ws.element_id() * steps  # Each path has its own counters, so no two draws are the same.
    log_price = spot.ln()
    for step in range(steps):
        log_price += ws.random.normal(seed, first + step).mul_add(spread, drift)
    return (log_price.exp() - STRIKE).simd_max(0)


def drift_and_spread(steps: int) -> tuple[float, float]:
    """The mean and the standard deviation of one step of the price's logarithm."""
    return (RATE - VOLATILITY**2 / 2) * YEARS / steps, VOLATILITY * math.sqrt(YEARS / steps)


def black_scholes() -> float:
    drift, spread = drift_and_spread(1)
    d, cdf = (math.log(SPOT / STRIKE) + drift) / spread, NormalDist().cdf
    return SPOT * cdf(d + spread) - STRIKE * math.exp(-RATE * YEARS) * cdf(d)


def main() -> None:
    paths, steps = 100_000, 12
    with ws.backend("cuda" if ws.has_gpu() else "emulator"):
        payoffs = payoff(np.full(paths, SPOT, np.float32), 2024, steps, *drift_and_spread(steps))

    values = payoffs.astype(np.float64) * math.exp(-RATE * YEARS)
    price, error = values.mean(), values.std() / math.sqrt(paths)
    np.testing.assert_allclose(price, black_scholes(), atol=3 * error)
    print(f"the call is worth {price:.3f} +- {error:.3f}, and by Black-Scholes {black_scholes():.3f}")


if __name__ == "__main__":
    main()
