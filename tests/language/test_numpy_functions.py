"""NumPy's functions on run-time values, against NumPy itself."""

import math

import ml_dtypes
import numpy as np
import pytest

import warpsimd as ws
from warpsimd import Simd, f32, f64, i32

FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
INTEGERS = [np.int32, np.uint8, np.int8, np.uint64]
X = np.linspace(-2, 3, 37, dtype=np.float32)
TABLE = Simd[f32, 4]([0.1, 0.7, 1.3, 2.9])


def ufuncs(names):
    return [getattr(np, name) for name in names.split()]


EXACT_ON_NUMBERS = ufuncs(
    "add subtract multiply negative positive absolute sign square conjugate maximum minimum fmax fmin floor "
    "ceil trunc isnan isinf isfinite signbit equal not_equal less less_equal greater greater_equal "
    "logical_and logical_or logical_xor logical_not"
)
DIVISIONS = ufuncs("floor_divide remainder fmod divmod")
EXACT_ON_FLOATS = ufuncs("divide reciprocal sqrt fabs rint copysign heaviside nextafter modf")
ON_BITS = ufuncs("bitwise_and bitwise_or bitwise_xor invert left_shift right_shift bitwise_count")
APPROXIMATE = ufuncs(
    "exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh "
    "arccosh arctanh hypot cbrt power degrees radians deg2rad rad2deg logaddexp logaddexp2"
)


def samples(dtype):
    if np.dtype(dtype).kind in "iu":
        info = np.iinfo(dtype)
        return np.array(
            [x for x in (info.min, -9, -1, 0, 1, 2, 7, 8, 31, 32, 100, info.max) if x >= info.min], dtype
        )
    info = ml_dtypes.finfo(dtype)
    some = np.array(
        [0, info.smallest_subnormal, 1e-3, 0.3, 0.5, 0.99, 1, 1.01, 1.5, 2.5, 9.7, info.max, np.inf]
    )
    return np.concatenate([some, -some, [np.nan]]).astype(dtype)


def operands(ufunc, dtype):
    x = samples(dtype)
    return [x] if ufunc.nin == 1 else [x[:, None], x]


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_same(actual, expected, note="", signed_zeros=True):
    assert actual.dtype == expected.dtype, note
    if actual.dtype.kind not in "iub":
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        zeros = (expected == 0) & signed_zeros
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), note)
    np.testing.assert_array_equal(actual, expected, note)


def check_exact(ufunc, arrays):
    actual = ws.elementwise(lambda *values: ufunc(*values))(*arrays)
    with np.errstate(all="ignore"):
        expected = ufunc(*arrays)
    for ours, theirs in zip(as_tuple(actual), as_tuple(expected), strict=True):
        # NumPy leaves open which of two zeros is the greater, and for f16 which one `nextafter` gives.
        is_open = ufunc in (np.maximum, np.minimum, np.fmax, np.fmin, np.nextafter, np.sign)
        assert_same(ours, theirs, ufunc.__name__, signed_zeros=not is_open)


@pytest.mark.parametrize("dtype", FLOATS[:3])
def test_exact_ufuncs_on_floats_have_numpys_bits(backend, dtype):
    for ufunc in EXACT_ON_NUMBERS + EXACT_ON_FLOATS + DIVISIONS:
        check_exact(ufunc, operands(ufunc, dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_ufuncs_on_integers_have_numpys_bits(backend, dtype):
    for ufunc in EXACT_ON_NUMBERS + ON_BITS:
        check_exact(ufunc, operands(ufunc, dtype))
    x = samples(dtype)
    for ufunc in DIVISIONS:
        check_exact(ufunc, [x[:, None], x[x != 0]])


def test_ufuncs_on_masks(backend):
    flags = np.array([False, True])
    for ufunc in ufuncs(
        "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor equal not_equal"
    ):
        check_exact(ufunc, [flags[:, None], flags])
    check_exact(np.invert, [flags])
    check_exact(np.logical_or, [flags[:, None], X])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", FLOATS)
def test_approximate_ufuncs_are_within_a_few_ulp(backend, dtype):
    info = ml_dtypes.finfo(dtype)
    for ufunc in APPROXIMATE:
        arrays = operands(ufunc, dtype)
        actual = ws.elementwise(lambda f, *values: f(*values))(ufunc, *arrays)
        with np.errstate(all="ignore"):
            expected = ufunc(*(x.astype(np.float64) for x in arrays)).astype(dtype).astype(np.float64)
        # The two terms of a logarithm of a sum may cancel, in NumPy too.
        least = info.eps if ufunc in (np.logaddexp, np.logaddexp2) else info.smallest_subnormal
        assert actual.dtype == dtype
        np.testing.assert_allclose(
            actual.astype(np.float64), expected, 4 * float(info.eps), float(least), err_msg=ufunc.__name__
        )


def test_where_clip_and_round(backend):
    def formula(x, low):
        return (
            np.where(x > 0, x, 0.1 * x),
            np.where(x, 1.5, x),
            np.clip(x, low, 2),
            np.clip(x, 2, low),
            np.clip(x, None, 1),
            np.clip(x, min=np.nan),
            np.round(x),
            np.round(x, 2),
            np.around(x, decimals=-1),
            np.float_power(x, x * 0 + 2),
            np.power(x, 2),
        )

    x = np.concatenate([X * 7, samples(np.float32)])
    with np.errstate(all="ignore"):
        for ours, theirs in zip(ws.elementwise(formula)(x, -0.25), formula(x, -0.25), strict=True):
            assert_same(ours, theirs)
    bytes_ = samples(np.uint8)
    assert_same(ws.elementwise(lambda x: np.clip(np.round(x), -1, 300))(bytes_), bytes_)


def test_operands_broadcast_on_two_axes(backend):
    def formula(m: Simd[f32, (3, 5)], row):
        return np.maximum(row, m), np.clip(row, m[:, :1], row * 2), np.heaviside(row, m[:, :1])

    m, row = X[:15].reshape(3, 5), np.float32([0, 1, -2, np.nan, 0.5])
    for ours, theirs in zip(ws.jit(formula)(m, row), formula(m, row), strict=True):
        assert_same(ours, theirs)


def test_a_numpy_formula_runs_unchanged_and_means_our_ops(backend):
    def formula(x, rate):
        return np.where(x > 0, np.log1p(x) * np.exp(-rate), np.float32(2) * np.sin(x))

    def methods(x, rate):
        return (x > 0).select(x.ln_1p() * f64(-rate).exp().cast(f32), 2 * x.sin())

    actual = ws.elementwise(formula)(X, 0.3)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, formula(X, 0.3), 1e-6)
    with ws.backend("emulator"):
        assert_same(actual, ws.elementwise(methods)(X, 0.3))


def test_power_is_the_operator(backend):
    def powers(power, x, n):
        return power(x, n), power(x, -3), power(2, x), power(x, 0.3), power(x.cast(i32), n), power(n, n)

    ours, operators = (ws.elementwise(powers)(power, X, 5) for power in (np.power, pow))
    for actual, expected in zip(ours, operators, strict=True):
        assert_same(actual, expected)


def test_scipys_special_functions(backend):
    special = pytest.importorskip("scipy.special")
    for ufunc in special.erf, special.erfc, special.expit:
        np.testing.assert_allclose(ws.elementwise(lambda f, x: f(x))(ufunc, X), ufunc(X), 1e-6)
    with pytest.raises(ws.CompileError, match=r"scipy.special.gamma\(\) does not take"):
        ws.elementwise(lambda x: special.gamma(x))(X)


def test_every_source_of_run_time_values_gets_our_op(backend):
    V, matrix = Simd[f32, 4], TABLE.reshape(2, 2)

    @ws.kernel
    def kernel(x, n, out):
        total, scalar = V.splat(1), x[0]
        for i in range(n):
            total, scalar = total + V.load(x[i:]), scalar * 0.5
        shared, lanes = ws.shared(f32, (2, 4)), Simd[i32, 4]([0, 1, 2, 3])
        total.store(shared[0])
        numbers = n, x.shape[0], ws.warp_id(), max(n, 1), n * 0 + 2, float(x[1]), shared[n].shape[0]
        sources = [
            *(total, scalar, V.iota(), V.load(shared[0]), V.gather(x, lanes), V([x[0], 1, 2, n])),
            *(TABLE[n], matrix[n], matrix[:, n], TABLE.replace(n, 1), TABLE.swizzle_dyn(lanes ^ n)),
            *(TABLE.compress(lanes > n), TABLE.expand(lanes > n), ws.sort(lanes ^ n, TABLE)[1]),
            *(ws.reduce(np.logaddexp, matrix, -math.inf, axis=1), ws.scan(np.add, TABLE, 0, exclusive=True)),
            *map(f32, numbers),
        ]
        for source in sources:
            assert type(np.exp(source)) is type(source)
            differs = np.exp(source) != source.exp()
            out[0] += int(differs.any() if isinstance(differs, ws.Mask) else differs)

    for n in 0, 1:
        kernel[1, 1](X, n, out := np.zeros(1, np.int32))
        assert not out[0]


def test_positions_and_random_numbers_get_our_op(backend):
    def logs(log, x):
        return log(ws.random.uniform(3, ws.element_id()))

    assert_same(ws.elementwise(logs)(np.log, X), ws.elementwise(logs)(lambda u: u.ln(), X))


def test_untyped_numbers_stay_untyped(backend):
    @ws.elementwise
    def scaled(x, i, n):
        return x * np.sqrt(n), i + np.minimum(n, 4), np.divide(n, 2), np.less(i, n << 40), np.clip(n, 0, 5)

    i = np.arange(37, dtype=np.int32)
    expected = X * 3, i + 4, np.full(37, 4.5), np.full(37, True), np.full(37, 5)
    for ours, theirs in zip(scaled(X, i, 9), expected, strict=True):
        assert_same(ours, theirs)


def test_constants_and_captured_values_are_left_to_numpy(backend):
    @ws.jit
    def shifted(x):
        table, number = np.exp(TABLE * 2), np.sqrt(i32(2))
        assert type(table) is np.ndarray and type(number) is np.float64
        return (
            x + Simd[f32, 4](table) * f32(number) + np.sum(np.asarray(TABLE)) + np.mean(TABLE * 1 > 1).item()
        )

    table = np.asarray(TABLE)
    assert_same(shifted(X[:4]), X[:4] + np.exp(table * 2) * np.float32(2**0.5) + table.sum() + 0.5)


def test_outside_a_call_numpy_computes():
    assert (
        type(np.exp(TABLE))
        is type(np.add(np.float32(1), TABLE))
        is type(np.where(TABLE > 1, 1, 0))
        is np.ndarray
    )
    assert type(np.float32(1) + TABLE) is type(TABLE)


def test_a_numpy_scalar_on_the_left_means_our_operator(backend):
    shifts = ws.elementwise(lambda n: (np.int32(1) << n, np.int32(3) < n))(np.int32([2, 33]))
    assert [x.tolist() for x in shifts] == [[4, 2], [False, True]]
    assert_same(ws.jit(lambda x: x + np.float32(2) * TABLE)(X[:4]), X[:4] + 2 * np.asarray(TABLE))


@pytest.mark.parametrize(
    ("match", "mistake"),
    [
        (r"np.sqrt\(\) takes floats.*\.cast\(f32\)", lambda x: np.sqrt(x.cast(i32))),
        (r"cast", lambda x: np.maximum(x, x.cast(f64))),
        (r"cast", lambda x: np.where(x > 0, x, np.float64(1))),
        (r"cast", lambda x: np.clip(x.cast(i32), 0.5, 2)),
        (r"not masks.*cast", lambda x: np.add(x > 0, x > 1)),
        (r"np.gcd\(\) does not take.*Euclid", lambda x: np.gcd(x.cast(i32), 4)),
        (r"np.add.reduce\(\).*reduce_sum", lambda x: np.add.reduce(x)),
        (r"np.multiply.outer\(\).*None", lambda x: np.multiply.outer(x, x)),
        (r"np.cumsum\(\).*scan_sum", lambda x: np.cumsum(x)),
        (r"np.linalg.norm\(\).*sqrt", lambda x: np.linalg.norm(x)),
        (r"np.concatenate\(\).*ws.concat", lambda x: np.concatenate([x, x])),
        (r"no out=.*assign", lambda x: np.exp(x, out=x)),
        (r"no out=", lambda x: np.clip(x, 0, 1, x)),
        (r"no where=.*np.where", lambda x: np.exp(x, where=x > 0)),
        (r"no dtype=.*cast", lambda x: np.add(x, 1, dtype=np.float64)),
        (r"three arguments", lambda x: np.where(x > 0)),
        (r"V.load", lambda x: X + x),
    ],
)
def test_what_we_lack_is_refused_by_name(backend, match, mistake):
    with pytest.raises(ws.CompileError, match=match) as caught:
        ws.jit(mistake)(X)
    assert "lambda x:" in caught.value.where.text


def counter(x, n):
    for i in range(n):
        x = x + f32(np.sin(i))
    return x


def carried(x, n):
    a, b = x[0], x[1]
    for _ in range(n):  # The constant reaches `a` only in the second iteration.
        x, a, b = x + np.exp(a), b, f32(2)
    return x


@pytest.mark.parametrize(
    "function",
    [
        counter,
        carried,
        lambda x, n: x * np.exp(f32(1) if n > 0 else f32(2)),
        lambda x, n: x * np.exp(x[0] if n > 0 else f32(2)),
        lambda x, n: np.exp(Simd[f32, 2]([1 if n else 2, 3])),
        lambda x, n: np.exp(TABLE.reshape(2, 2)[1 if n else 0]),
        lambda x, n: x * f32(np.exp(0.5 * (not n))),
    ],
)
def test_a_trace_refuses_what_python_would_take_for_a_constant(function):
    with pytest.raises(ws.CompileError, match=r"a constant on some path.*x\.(sin|exp)\(\)"):
        ws.jit(function)(X, 3)
