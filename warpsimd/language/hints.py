"""Hints for AttributeError messages: warpsimd's equivalents of names from NumPy, torch and Triton."""

from typing import Any

# A key lists the names, separated by spaces, that a user might try as `x.name` or as `ws.name`.
_EQUIVALENTS = {
    "astype to type type_as float double half int long": "x.cast(T)",
    "cast": "x.cast(T)",
    "bool": "x != 0",
    "view": "x.bitcast(T)",
    "max amax nanmax": "x.reduce_max() across lanes, or x.simd_max(y) in each lane",
    "min amin nanmin": "x.reduce_min() across lanes, or x.simd_min(y) in each lane",
    "maximum fmax clamp_min": "x.simd_max(y)",
    "minimum fmin clamp_max": "x.simd_min(y)",
    "relu": "x.simd_max(0)",
    "clip clamp": "x.simd_clamp(min, max)",
    "sum fsum": "x.reduce_sum(), or mask.count()",
    "count_nonzero": "(x != 0).count()",
    "prod product": "x.reduce_product()",
    "mean": "x.reduce_sum() / len(x), or with two axes x.reduce_sum(axis=a) / x.shape[a], after "
    "x.cast(f32) if x has 16 bits",
    "dot matmul inner vdot vecdot": "(x * y).reduce_sum(), or for matrices ws.experimental.mma",
    "argmax": "x.reduce_argmax(), or mask.first_set()",
    "argmin": "x.reduce_argmin()",
    "xor_sum": "x.reduce_xor()",
    "cumsum": "x.scan_sum()",
    "cummax": "x.scan_max()",
    "cummin": "x.scan_min()",
    "cumprod": "ws.scan(operator.mul, x, 1)",
    "associative_scan accumulate": "ws.scan(fn, x, identity)",
    "reduce": "ws.reduce(fn, x, identity)",
    "outer": "x[:, None] * y, or another operator or function of the two",
    "at": "ws.atomic_add(view, indices, x), or another atomic",
    "norm": "(x * x).reduce_sum().sqrt()",
    "any": "mask.any(), with a mask such as x != 0",
    "all": "mask.all(), with a mask such as x != 0",
    "where select masked_fill": "mask.select(if_true, if_false), with a mask such as x > 0",
    "logical_and logical_or logical_xor logical_not": "& | ^ ~ on masks",
    "sort": "ws.sort(x)",
    "argsort": "ws.sort(x, Simd[i32, N].iota())[1]",
    "flip": "x[::-1], or x[:, ::-1]",
    "roll": "x.rotate_elements_right(offset)",
    "take take_along_axis": "x.swizzle_dyn(indices), or V.gather(view, indices)",
    "cat concatenate hstack vstack": "ws.concat([x, y], axis)",
    "stack": "ws.concat([x[None], y[None]])",
    "flatten ravel": "x.reshape(-1)",
    "squeeze": "x.reshape(-1), or x[0] or x[:, 0]",
    "expand_dims unsqueeze": "x[None] for a row, or x[:, None] for a column",
    "transpose trans permute swapaxes t mT": "x.T, or view.T",
    "broadcast_to broadcast": "Mask[(m, n)].splat(True).select(x, x), though operators need no help",
    "tril triu": "mask.select(x, 0), with a mask such as Simd[i32, n].iota() <= Simd[i32, m].iota()[:, None]",
    "dim": "x.ndim, or view.ndim",
    "log": "x.ln()",
    "pow power": "x ** y",
    **{f"arc{name}": f"x.a{name}()" for name in ("sin", "cos", "tan")},
    "arctan2": "y.atan2(x)",
    "ldexp": "x * n.cast(T).exp2()",
    "gcd lcm": "Euclid's loop: while b != 0: a, b = b, a % b",
    "isclose allclose": "abs(x - y) <= atol + rtol * abs(y)",
    "nan_to_num": "np.where(np.isnan(x), 0, x)",
    "isposinf isneginf": "x == math.inf, or x == -math.inf",
    "fix": "x.trunc()",
    "square": "x * x",
    "sigmoid expit": "x.sigmoid()",
    "log1p": "x.ln_1p()",
    "expm1": "x.exp_m1()",
    "mulhi umulhi": "x.mul_hi(y)",
    "reciprocal": "x.recip()",
    "absolute fabs": "x.abs()",
    "neg negative": "-x",
    "sign": "x.signum()",
    "signbit": "x.is_sign_negative()",
    "rint around": "x.round_ties_even()",
    "frac": "x.fract()",
    "fmod": "x.rem_trunc(y)",
    "fma": "x.mul_add(factor, addend)",
    "isnan": "x.is_nan()",
    "isinf": "x.is_infinite()",
    "isfinite": "x.is_finite()",
    "bit_count bitwise_count popcount": "x.count_ones()",
    "shape": "x.shape for a vector, and view.shape for a view",
    "size numel": "math.prod(x.shape) for a vector, and view.size for a view",
    "numpy tolist": "np.asarray(x), outside a kernel",
    "arange": "Simd[i32, N].iota()",
    "zeros ones full": "Simd[T, N].splat(number)",
    "zeros_like ones_like full_like": "type(x).splat(number)",
    "array asarray tensor": "Simd[T, N].from_array(values)",
    "load": "Simd[T, N].load(view)",
    "store": "x.store(view), where x is a vector",
    "program_id": "ws.block_id(axis), or ws.warp_id()",
    "num_programs": "ws.num_blocks(axis), or ws.num_warps()",
    "constexpr": "ws.Const",
    "static_range": "range",
    "syncthreads debug_barrier": "ws.barrier()",
    "atomic_xchg": "ws.atomic_exchange",
    "device_print": "print",
    "device_assert static_assert": "assert",
    "bfloat16": "ws.bf16, as in x.cast(ws.bf16)",
    "float8_e4m3fn float8e4nv": "ws.f8e4m3",
    "float8_e5m2 float8e5": "ws.f8e5m2",
    **{
        f"{kind}{bits}": f"ws.{kind[0]}{bits}"
        for kind in ("int", "uint", "float")
        for bits in (8, 16, 32, 64)
        if (kind, bits) != ("float", 8)
    },
}
_SPELLINGS = {name: equivalent for names, equivalent in _EQUIVALENTS.items() for name in names.split()}


def spelling(name: str, like: Any = None) -> str | None:
    """Returns what to write in place of `name`, or None. A method of the class `like` is the fallback."""
    if name in _SPELLINGS:
        return _SPELLINGS[name]
    return f"the method x.{name}()" if like and not name.startswith("_") and hasattr(like, name) else None


def no_attribute(owner: str, name: str, equivalent: str | None) -> AttributeError:
    hint = f": write {equivalent}" if equivalent else ""
    return AttributeError(f"{owner} has no attribute {name!r}{hint}")
