"""The LLVM of each lanewise op, as one row of `SPELLINGS`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from warpsimd.codegen.cpu.approximations import approximate
from warpsimd.codegen.cpu.arrays import emit_meaning
from warpsimd.codegen.cpu.code import Code, lanes_of, text_of, type_text, typed
from warpsimd.codegen.cpu.conversions import cast
from warpsimd.ir.bounds import unchanged_operand
from warpsimd.ir.dtypes import BOOL, F32, F64, FLOATS, HALVES, SIGNED, U8, U64, DType, bit_width
from warpsimd.ir.math.random import draw
from warpsimd.ir.math.terms import Term
from warpsimd.ir.ops import OPS
from warpsimd.ir.semantics import rounding, values


class ByType(NamedTuple):
    """A spelling for each kind of first operand. Bools count as unsigned."""

    floats: "Spelling"
    signed: "Spelling"
    unsigned: "Spelling" = ""  # By default it is that for signed integers.

    def of(self, dtype: DType) -> "Spelling":
        return (
            self.floats
            if dtype in FLOATS
            else self.signed
            if dtype in SIGNED
            else self.unsigned or self.signed
        )


# A string names an instruction, or after "@" an intrinsic. A function takes the code, terms and attributes.
Spelling = str | ByType | Callable[..., Term]


def _instruction(name: str, code: Code, *operands: Term) -> Term:
    lanes, dtype = lanes_of(*operands), operands[-1].dtype
    first, *others = operands = tuple(code.spread(x, lanes) for x in operands)
    if name.startswith("@"):
        return code.compute(
            f"call {type_text(dtype, lanes)} {name}({', '.join(map(typed, operands))})", dtype, lanes
        )
    text = ", ".join([typed(first), *map(typed if name == "select" else text_of, others)])
    return code.compute(f"{name} {text}", BOOL if "cmp" in name else dtype, lanes)


def _shift(name: str, code: Code, a: Term, count: Term) -> Term:
    return _instruction(name, code, a, count & (bit_width(a.dtype) - 1))


def _divide(name: str, code: Code, a: Term, b: Term) -> Term:
    """The CPU traps on a divisor of 0, and on the least integer over -1, so those get a divisor of 1."""
    is_zero, is_minus_one = b.equals(0), b.equals(-1) if b.dtype in SIGNED else b.constant(False, BOOL)
    result = _instruction(name, code, a, (is_zero | is_minus_one).select(1, b))
    return result if "rem" in name else is_zero.select(0, is_minus_one.select(0 - a, result))


def _extremum(beats: Callable[[Term, Term], Term], merge: str, code: Code, a: Term, b: Term) -> Term:
    """Ignores a NaN, and takes -0.0 to be less than 0.0."""
    best = b.equals(b).select(beats(a, b).select(a, b), a)
    return a.equals(b).select(a.with_bits(a.apply(merge, a.to_bits(), b.to_bits())), best)


def _power(code: Code, base: Term, exponent: Term) -> Term:
    def with_byte(result: Term, bits: Term) -> Term:
        for bit in reversed(range(8)):
            result = result * result
            result = (bits & (1 << bit)).equals(0).select(result, result * base)
        return result

    result = code.spread(base.constant(1), lanes_of(base, exponent))
    for shift in reversed(range(0, exponent.value.bounds.high.bit_length(), 8)):
        bits = exponent >> shift
        result = (bits > 0).if_any(partial(with_byte, result, bits), result)
    return result


def _fma(code: Code, a: Term, b: Term, c: Term) -> Term:
    """For a CPU with no such instruction, LLVM calls libc's function, which also rounds once."""
    if a.dtype in HALVES:
        return emit_meaning(rounding.add_to_odd, a.cast(F64) * b.cast(F64), c.cast(F64)).cast(a.dtype)
    return _instruction("@llvm.fma", code, a, b, c)


def _leading_zeros(code: Code, x: Term) -> Term:
    type = type_text(x.dtype, lanes_of(x))
    return code.compute(f"call {type} @llvm.ctlz({typed(x)}, i1 0)", x.dtype, lanes_of(x))


def _bitcast(code: Code, x: Term, *, dtype: DType) -> Term:
    bits = x.cast(U8) if x.dtype == BOOL else x
    return code.compute(f"bitcast {typed(bits)} to {type_text(dtype, lanes_of(x))}", dtype, lanes_of(x))


SPELLINGS: dict[str, Spelling] = {
    "add": ByType("fadd", "add"),
    "sub": ByType("fsub", "sub"),
    "mul": ByType("fmul", "mul"),
    "mul_hi": lambda _, a, b: emit_meaning(values.mul_hi, a, b),
    "mul_wide": lambda _, a, b: a.cast(U64) * b.cast(U64),
    "div": "fdiv",
    "div_trunc": ByType("", partial(_divide, "sdiv"), partial(_divide, "udiv")),
    "rem_trunc": ByType("frem", partial(_divide, "srem"), partial(_divide, "urem")),
    "min": ByType(partial(_extremum, Term.__lt__, "or"), "@llvm.smin", "@llvm.umin"),
    "max": ByType(partial(_extremum, Term.__gt__, "and"), "@llvm.smax", "@llvm.umax"),
    "power": _power,
    "fma": _fma,
    "sqrt": "@llvm.sqrt",
    "sqrt_moderate": "@llvm.sqrt",
    "floor": "@llvm.floor",
    "ceil": "@llvm.ceil",
    "trunc": "@llvm.trunc",
    "round_ties_even": "@llvm.rint",
    "approximate": approximate,
    "and": "and",
    "or": "or",
    "xor": "xor",
    "not": lambda _, a: a ^ a.constant(~a.dtype.type(0)),
    "shl": partial(_shift, "shl"),
    "shr": ByType("", partial(_shift, "ashr"), partial(_shift, "lshr")),
    "count_ones": "@llvm.ctpop",
    "leading_zeros": _leading_zeros,
    "reverse_bits": "@llvm.bitreverse",
    "random": lambda _, seed, counter, dtype: draw(seed, counter, dtype=dtype),
    "eq": ByType("fcmp oeq", "icmp eq"),
    "ne": ByType("fcmp une", "icmp ne"),
    "lt": ByType("fcmp olt", "icmp slt", "icmp ult"),
    "le": ByType("fcmp ole", "icmp sle", "icmp ule"),
    "select": "select",
    "cast": cast,
    "bitcast": _bitcast,
    "splat": lambda _, a, shape: a,
    "reshape": lambda _, a, shape: a,
}


def spell(code: Code, name: str, /, *operands: Term, **attrs: Any) -> Term:
    """Emits a lanewise op. Its result is a scalar if all its operands are."""
    definition, dtype = OPS[name], operands[0].dtype
    if definition.expansion:
        return definition.expansion(*operands, **attrs)
    if same := unchanged_operand(name, [x.value for x in operands], attrs):
        return code.term(same)
    if dtype in HALVES and not (definition.takes_halves or attrs):  # Those with attributes convert or move.
        result = spell(code, name, *(x.cast(F32) for x in operands))
        return result if definition.is_comparison else result.cast(dtype)
    if isinstance(spelling := SPELLINGS[name], ByType):
        spelling = spelling.of(dtype)
    assert not isinstance(spelling, ByType)
    return (
        _instruction(spelling, code, *operands)
        if isinstance(spelling, str)
        else spelling(code, *operands, **attrs)
    )
