"""Random numbers that are pure functions of a seed and a counter, with the same bits on every backend.

A seed or a counter is an integer of up to 64 bits: a Python int, a scalar or a vector. A negative one counts
as its two's complement. The result is a vector if either is one. Different draws need different seeds or
counters, even if they come from different functions.
"""

from typing import Any, SupportsIndex, overload

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import BF16, F16, F32, F64, FLOATS, INTEGERS, NAMES, U32, U64, DType, bit_width
from warpsimd.language.arithmetic import element_dtype
from warpsimd.language.operands import adapt, is_plain_int, unify, wrap
from warpsimd.language.scalars import f32, u32
from warpsimd.language.simd import Simd
from warpsimd.language.static_types import AnyScalar
from warpsimd.language.tracing import apply

__all__ = ["bits", "normal", "uniform"]

_PRECISIONS: dict[DType, int] = {BF16: 8, F16: 11, F32: 24, F64: 53}  # the significant bits of each float


def _as_u64(number: Any, role: str) -> Any:
    if is_plain_int(number):
        if not -(2**63) <= number < 2**64:
            raise CompileError(f"a {role} has 64 bits, so it cannot be {number}")
        return adapt(int(number) % 2**64, U64)
    (value,) = unify(number)
    if value.type.dtype not in INTEGERS:
        raise CompileError(f"a {role} is an integer, not {value.type}: convert it with .cast(T) or int()")
    return apply("cast", value, dtype=U64)


def _draw(seed: Any, counter: Any, dtype: DType) -> Any:
    return wrap(apply("random", _as_u64(seed, "seed"), _as_u64(counter, "counter"), dtype=dtype))


def _float_type(T: object, function: str) -> DType:
    if (dtype := element_dtype(T)) not in FLOATS:
        raise CompileError(f"{function}() gives floats, not {NAMES[dtype]}: for integers use ws.random.bits")
    if dtype not in _PRECISIONS:
        raise CompileError(f"{function}() gives no {NAMES[dtype]}: draw f32, and convert it with .cast(T)")
    return dtype


@overload
def bits(seed: Simd | SupportsIndex, counter: Simd) -> "Simd[u32]": ...
@overload
def bits(seed: Simd, counter: SupportsIndex) -> "Simd[u32]": ...
@overload
def bits(seed: SupportsIndex, counter: SupportsIndex) -> u32: ...
def bits(seed: Any, counter: Any) -> object:
    """Returns a u32: word `counter % 4` of Philox4x32-10 with the key `seed`, at `counter // 4`."""
    return _draw(seed, counter, U32)


@overload
def uniform(seed: Simd | SupportsIndex, counter: Simd, dtype: object = ...) -> Simd: ...
@overload
def uniform(seed: Simd, counter: SupportsIndex, dtype: object = ...) -> Simd: ...
@overload
def uniform(seed: SupportsIndex, counter: SupportsIndex, dtype: object = ...) -> AnyScalar: ...
def uniform(seed: Any, counter: Any, dtype: object = f32) -> object:
    """Returns a float in [0, 1), made of as many of the top `bits(seed, counter)` as `dtype` holds.

    An f64 takes the words of `2 * counter` and the next, of which the second is the upper.
    """
    result = _float_type(dtype, "uniform")
    source, exact = (U64, F64) if result == F64 else (U32, F32)
    precision = _PRECISIONS[result]
    kept = _draw(seed, counter, source) >> (bit_width(source) - precision)
    return (kept.cast(exact) * 2.0**-precision).cast(result)


@overload
def normal(seed: Simd | SupportsIndex, counter: Simd, dtype: object = ...) -> Simd: ...
@overload
def normal(seed: Simd, counter: SupportsIndex, dtype: object = ...) -> Simd: ...
@overload
def normal(seed: SupportsIndex, counter: SupportsIndex, dtype: object = ...) -> AnyScalar: ...
def normal(seed: Any, counter: Any, dtype: object = f32) -> object:
    """Returns a standard normal number, which is always finite.

    The counters 2k and 2k + 1 give the cosine and the sine of one Box-Muller transform of their bits. f16 and
    bf16 are the f32 result, rounded.
    """
    result = _float_type(dtype, "normal")
    return _draw(seed, counter, F64 if result == F64 else F32).cast(result)
