"""The worst error of `exp` over every f32, against CuPy's f64."""

import cupy as cp

import warpsimd as ws

NAME = "exp f32, all 2**32 inputs"
PIECE = 2**26


def exp_error() -> dict[str, str]:
    # CuPy's own kernels flush f32 subnormals, so warpsimd does the widening, which is exact.
    widened = ws.elementwise(lambda x: (x.cast(ws.f64), x.exp().cast(ws.f64)))
    worst = at = 0.0
    for first in range(0, 2**32, PIECE):
        x = (cp.arange(PIECE, dtype=cp.uint32) + cp.uint32(first)).view(cp.float32)
        wide, ours = widened(x)
        exact = cp.exp(wide)
        if (cp.isnan(ours) != cp.isnan(exact)).any():
            raise SystemExit(f"{NAME}: wrong about NaN")
        exact, ours = (cp.minimum(cp.nan_to_num(y), 2.0**128) for y in (exact, ours))
        errors = abs(ours - exact) / cp.exp2(cp.floor(cp.log2(cp.maximum(exact, 2.0**-126))) - 23)
        worst, at = max((worst, at), (float(errors.max()), float(wide[errors.argmax()])))
    return {"Workload": NAME, "Worst error, ulp": f"{worst:.3f}", "At": f"{at:.9g}"}
