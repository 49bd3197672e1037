"""The table of ops. Each entry names an op's operands, and gives its type rule, its meaning and its traits.

`definitions.py` explains the fields, `type_rules.py` has the rules, and `semantics/` has the meanings.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from warpsimd.ir import type_rules as rules
from warpsimd.ir.definitions import Attrs, Definition, Kind, Signature, Use
from warpsimd.ir.dtypes import BOOL, F32, FLOATS, INTEGERS, NUMBERS, U16, U32, U64, UNSIGNED, Data, DType
from warpsimd.ir.math.expansions import math_function
from warpsimd.ir.math.random import draw
from warpsimd.ir.math.terms import Emitter, Term
from warpsimd.ir.nodes import Constant, Type, Value
from warpsimd.ir.semantics import (
    approximations,
    folds,
    footprints,
    memory,
    rounding,
    tensor_cores,
    tiles,
    values,
)
from warpsimd.ir.semantics.footprints import Footprint
from warpsimd.ir.semantics.values import through_f32

Meaning = Callable[..., Any]
BITS = INTEGERS | {BOOL}


def _of_kind(kind: Kind) -> Callable[..., Definition]:
    def define(operands: str, rule: Callable[..., Any], meaning: Meaning, **traits: Any) -> Definition:
        return Definition(kind, Signature(operands), rule, meaning, **traits)

    return define


_lanewise, _cross_lane, _read, _effect = map(
    _of_kind, (Kind.LANEWISE, Kind.CROSS_LANE, Kind.READ, Kind.EFFECT)
)


def _arithmetic(operands: str, domain: frozenset[DType], meaning: Meaning, **traits: bool) -> Definition:
    """Defines a lanewise op whose operands and result all have one dtype from `domain`."""
    return _lanewise(operands, rules.lanewise(domain), meaning, **traits)


def _computed(formula: Callable[..., Term]) -> Meaning:
    """Returns the meaning that runs a formula with NumPy."""

    def meaning(*arguments: Data, **attrs: Any) -> Any:
        terms = [Term(Constant(Type(x.dtype, 1), x), _COMPUTING) for x in arguments]
        result = formula(*terms, **attrs).value
        assert isinstance(result, Constant)
        return result.data

    return meaning


def _expanded(operands: str, expansion: Callable[..., Term], **traits: bool) -> Definition:
    """Defines an op on floats that stands for a formula. Passes see the op, and backends the formula."""
    rule, meaning = rules.lanewise(FLOATS), _computed(expansion)
    return _lanewise(operands, rule, meaning, expansion=expansion, lowered_away=True, **traits)


def _compute_one(name: str, *operands: Constant, **attrs: Any) -> Constant:
    data = OPS[name].meaning(*(x.data for x in operands), **attrs)
    return Constant(Type(data.dtype, 1), data)


def _compute_if_any(mask: Any, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    return then() if mask.data.any() else otherwise()


_COMPUTING = Emitter(_compute_one, _compute_if_any)


def _rearranging(operands: str, rule: Callable[..., Type], meaning: Meaning) -> Definition:
    return _cross_lane(operands, rule, meaning, lowered_away=True, rearranges=True)


def _folding(rule: Callable[..., Any], meaning: Meaning) -> Definition:
    return _cross_lane("*sources *identities", rule, meaning, lowered_away=True, combines_lanes=True)


def _comparison(domain: frozenset[DType], meaning: Meaning) -> Definition:
    rule = rules.lanewise(domain, result=BOOL)
    return _lanewise("a b", rule, through_f32(meaning), is_comparison=True, narrows=True)


def _ordering(operands: str = "enabled", **traits: bool) -> Definition:
    """Defines an op that only orders other work, and so computes nothing."""
    return _effect(operands, rules.once_per_warp, lambda *_, **__: None, **traits)


def _undefined(*_: object, **__: object) -> NoReturn:
    raise TypeError("control flow is checked by the verifier, and run by the emulator")


def _control(operands: str, bodies: int) -> Definition:
    return Definition(Kind.CONTROL, Signature(operands), _undefined, _undefined, bodies=bodies)


def _buffers_of_atomic(attrs: Attrs) -> Mapping[str, Use]:
    return {"buffer": {"load": Use.READ, "store": Use.WRITE}.get(attrs["fold"], Use.UPDATE)}


def _buffers_of_copy(attrs: Attrs) -> Mapping[str, Use]:
    """Only a copy into a tile has an mbarrier, and so a number of `arrivals`."""
    if attrs["arrivals"]:
        return {"tile": Use.WRITE, "array": Use.READ}
    return {"tile": Use.READ, "array": Use.WRITE}


def _buffers_of_mma(attrs: Attrs) -> Mapping[str, Use]:
    """An operand whose strides are None is a value."""
    return {name: Use.READ for name in "ab" if attrs.get(f"{name}_strides", ()) is not None}


_READS, _WRITES = {"buffer": Use.READ}, {"buffer": Use.WRITE}
_READS_A_AND_B = {"a": Use.READ, "b": Use.READ}
_STRIDED = "enabled buffer offset stride length row_stride?columns row_count?columns payload"
_INDEXED = "enabled buffer offset *payloads"
_BARRIER_AND_GEOMETRY = "barrier?arrivals barrier_index?arrivals *corner *array_sizes *array_strides"
_MATRICES = "enabled a a_offset b b_offset warp_in_group"

OPS: dict[str, Definition] = {
    # Control flow
    # `if` runs one of its two bodies, and its results are what that body yields. For a condition
    # that is a mask, see `divergence.py`.
    "if": _control("condition", bodies=2),
    # `loop` repeats its body, whose parameters are first its operands and then what the body yields.
    "loop": _control("*values", bodies=1),
    # `block` runs its body once. Its results are what the body yields, or the operands of an `exit`.
    "block": _control("", bodies=1),
    # `exit` leaves the enclosing block that has its `label`. If that is None, it ends the warp.
    "exit": _control("*values", bodies=0),
    # Arithmetic. Integers wrap. Dividing an integer by zero gives 0, and a separate `fault` checks for it.
    "add": _arithmetic("a b", NUMBERS, through_f32(np.add), narrows=True, keeps_low_bits=True),
    "sub": _arithmetic("a b", NUMBERS, through_f32(np.subtract), narrows=True, keeps_low_bits=True),
    "mul": _arithmetic("a b", NUMBERS, through_f32(np.multiply), narrows=True, keeps_low_bits=True),
    "mul_hi": _arithmetic("a b", INTEGERS, values.mul_hi),  # the upper half of the full product
    "div": _arithmetic("a b", FLOATS, through_f32(np.divide), is_costly=True),
    "div_trunc": _arithmetic("a b", INTEGERS, values.div_trunc, narrows=True, is_costly=True),
    "rem_trunc": _arithmetic("a b", NUMBERS, through_f32(np.fmod), narrows=True, is_costly=True),
    "min": _arithmetic("a b", NUMBERS, values.minimum, narrows=True),
    "max": _arithmetic("a b", NUMBERS, values.maximum, narrows=True),
    # For each bit of the unsigned `b`, from the top, this squares and then multiplies by `a` if it is set.
    "power": _lanewise("a b", rules.power, values.power, takes_halves=True, is_costly=True),
    "fma": _arithmetic("a b c", FLOATS, rounding.fma, takes_halves=True),
    "sqrt": _arithmetic("a", FLOATS, through_f32(np.sqrt), is_costly=True),
    "floor": _arithmetic("a", FLOATS, through_f32(np.floor)),
    "ceil": _arithmetic("a", FLOATS, through_f32(np.ceil)),
    "trunc": _arithmetic("a", FLOATS, through_f32(np.trunc)),
    "round_ties_even": _arithmetic("a", FLOATS, through_f32(np.rint)),
    "neg": _expanded("a", Term.flip_sign, copies_bits=True),
    "abs": _expanded("a", Term.abs, copies_bits=True),
    "math": _expanded("*arguments", math_function, is_costly=True),
    # `math` names a `function`. If it is `fast` it may expand to this, which is an instruction of the GPU.
    "approximate": _arithmetic("a", frozenset({F32}), approximations.approximate),
    # This is its `value`, whose derivative by each input is its slope. Only a trace for `ws.vjp` has it.
    "with_slopes": _lanewise(
        "value *inputs *slopes", rules.common_type, lambda value, *_: value,
        expansion=lambda value, *_: value, lowered_away=True, copies_bits=True,
    ),
    # Bits. A shift takes its count, `b`, modulo the number of bits.
    "and": _arithmetic("a b", BITS, np.bitwise_and, narrows=True, keeps_low_bits=True),
    "or": _arithmetic("a b", BITS, np.bitwise_or, keeps_low_bits=True),
    "xor": _arithmetic("a b", BITS, np.bitwise_xor, keeps_low_bits=True),
    "not": _arithmetic("a", BITS, np.invert, keeps_low_bits=True),
    "shl": _arithmetic("a b", INTEGERS, values.shift_left),
    "shr": _arithmetic("a b", INTEGERS, values.shift_right),
    "count_ones": _arithmetic("a", UNSIGNED, values.count_ones),
    "leading_zeros": _arithmetic("a", UNSIGNED, values.leading_zeros),
    "reverse_bits": _arithmetic("a", UNSIGNED, values.reverse_bits),
    # The `dtype` of `random` is u32 or u64 for bits, and f32 or f64 for a normal number.
    "random": _lanewise("seed counter", rules.random, _computed(draw), lowered_away=True, is_costly=True),
    # Comparisons and conversions
    "eq": _comparison(NUMBERS | {BOOL}, np.equal),
    "ne": _comparison(NUMBERS | {BOOL}, np.not_equal),
    "lt": _comparison(NUMBERS, np.less),
    "le": _comparison(NUMBERS, np.less_equal),
    "select": _lanewise(
        "condition if_true if_false", rules.select, np.where,
        narrows=True, keeps_low_bits=True, takes_halves=True, copies_bits=True,
    ),
    "cast": _lanewise("a", rules.cast, rounding.cast, keeps_low_bits=True),
    "bitcast": _lanewise("a", rules.bitcast, values.bitcast, takes_halves=True, copies_bits=True),
    "splat": _lanewise("a", rules.splat, values.splat, keeps_low_bits=True),
    # Ops across lanes. At the width of a warp, the first three are the lane number, a vote and a ballot.
    "iota": _cross_lane("", Type, values.iota),
    "any": _cross_lane("mask", rules.vote, values.vote),
    "bitmask": _cross_lane("mask", rules.bitmask, values.bitmask),
    "match_any": _cross_lane("source", rules.match_any, values.match_any, needs_whole_warp=True),
    "reduce": _folding(rules.reduce, folds.reduce),
    "scan": _folding(rules.scan, folds.scan),
    "reshape": _rearranging("source", rules.reshape, values.reshape),
    "broadcast": _rearranging("source", rules.broadcast, values.broadcast),
    "transpose": _rearranging("source", rules.transpose, values.transpose),
    "swizzle": _rearranging("*sources", rules.swizzle, values.swizzle),
    "lookup": _cross_lane("source index", rules.lookup, values.lookup, lowered_away=True),
    "rank": _cross_lane("mask", rules.rank, values.rank, lowered_away=True),
    "compress": _cross_lane("source mask", rules.compress, values.compress, lowered_away=True),
    # `fault` raises on the CPU backends wherever it is enabled. The `details` fill in its `message`.
    "fault": _effect("enabled *details", rules.report, values.fault),
    # `print` gives one line for a warp or, if `enabled` is a mask, one for each element.
    "print": _effect("enabled *values", rules.report, values.print_lines, needs_whole_warp=True),
    # Memory. A payload is the value that is written or, for a read, the value of the lanes that read nothing.
    # Offsets count elements of the payload's type, which need not be the buffer's.
    # A load or a store moves one row of a `Window` or, with `columns`, several rows of that many elements.
    "load": _read(
        _STRIDED, rules.load, memory.load,
        lowered_away=True, buffers=_READS, footprint=footprints.of_strided, strided=True,
    ),
    "store": _effect(
        _STRIDED, rules.store, memory.store,
        lowered_away=True, buffers=_WRITES, footprint=footprints.of_strided, strided=True,
    ),
    # Several payloads are consecutive elements, which each lane moves in one aligned access. With `per_word`,
    # a gather returns u32 words, but its offsets count the smaller elements that are packed in them.
    "gather": _read(
        _INDEXED, rules.gather, memory.gather,
        buffers=_READS, footprint=footprints.of_indexed, indexed=True, lane_offset=("buffer", "offset"),
    ),
    # If lanes scatter to one element, the highest lane wins. With `unique`, that is a fault instead.
    "scatter": _effect(
        _INDEXED, rules.scatter, memory.scatter,
        buffers=_WRITES, footprint=footprints.of_indexed, indexed=True, lane_offset=("buffer", "offset"),
    ),
    # An atomic has one payload. Its `fold` says how that is combined with the old value, which it returns.
    "atomic": _effect(
        f"{_INDEXED} expected?fold=cas", rules.atomic, memory.atomic,
        buffers=_buffers_of_atomic, footprint=footprints.of_indexed, indexed=True,
        lane_offset=("buffer", "offset"),
    ),
    # Synchronisation. On the CPU, the scheduler makes warps wait at a barrier, and launches never overlap.
    # A barrier with the attribute `cluster` spans one, and names the method of the helper `Cluster` to call.
    "barrier": _ordering(synchronises=True),
    "wait_for_previous_kernel": _ordering(),
    "start_next_kernel": _ordering(),
    # This hints that some consecutive elements will soon be loaded.
    "prefetch": _effect("enabled source offset count", lambda *_, **__: (), lambda *_, **__: None),
    "mbarrier_init": _effect("enabled barrier", rules.once_per_warp, tiles.mbarrier_init),
    "mbarrier_arrive": _effect(
        "enabled barrier barrier_index", rules.once_per_warp, tiles.mbarrier_arrive, synchronises=True
    ),
    "mbarrier_wait": _effect(
        "enabled barrier barrier_index parity", rules.once_per_warp, tiles.mbarrier_wait,
        synchronises=True, blocked=tiles.phase_goes_on,
        deadlock="deadlock: no warp can end this phase, which takes {arrivals} arrival(s): check that "
        "count, and the phase that is waited for",
    ),
    # This waits for the four warps of a warpgroup, and checks that they give wgmma the same tiles.
    "meet_warpgroup": _effect(
        "enabled warp_in_group *tile_offsets", rules.once_per_warp, tensor_cores.meet_warpgroup,
        synchronises=True, blocked=tensor_cores.warpgroup_is_incomplete,
        deadlock="deadlock: wgmma takes four warps, from a multiple of four, and some never get here",
    ),
    # A copy between a tile and a `Window` of an array. If TMA could make it, the last three operands give the
    # window's coordinates and the array's sizes and strides, along each of the `axes`. TMA can clip a tile
    # only where the whole array ends, and `is_unclipped` says that the window ends no sooner.
    "copy": _effect(
        "enabled tile tile_offset array offset stride length row_stride row_count is_unclipped?axes "
        + _BARRIER_AND_GEOMETRY,
        rules.once_per_warp, tiles.copy, by_name=True,
        lowered_away=True, depends_on_card=True, asynchronous=True,
        buffers=_buffers_of_copy, footprint=footprints.of_copy,
    ),
    "copy_wait": _ordering(lowered_away=True, asynchronous=True),
    # A matrix product. It counts as an effect because `wgmma_wait` counts the calls that are pending.
    "mma": _effect(
        f"{_MATRICES} accumulator", rules.accumulate, tensor_cores.mma, by_name=True,
        lowered_away=True, depends_on_card=True, asynchronous=True, combines_lanes=True,
        needs_whole_warp=True, buffers=_buffers_of_mma, footprint=footprints.of_mma,
    ),
    "wgmma_wait": _effect(
        "enabled *accumulator", rules.accumulate, tensor_cores.same_accumulator,
        depends_on_card=True, asynchronous=True, needs_sm_90a=True,
    ),
    # A donor's lanes are left with `kept` registers each, and the other warps' lanes get `others`.
    "donate_registers": _ordering("enabled is_donor", depends_on_card=True, needs_sm_90a=True),
    # Only lowering makes the rest.
    # This runs its `body`, a function of scalars, for each enabled element. See `codegen/outlining.py`.
    "each": _effect("enabled *inputs", rules.each, _undefined, lowered_away=True),
    "div_shared": _arithmetic("a b", frozenset({F32}), np.divide),  # `div` by a divisor that many share
    # This is its operand, which is `within` some bounds wherever the op runs. So it must not be hoisted.
    "assume": _arithmetic("a", BITS, lambda a, within: a, keeps_low_bits=True),
    "and_or": _arithmetic("a b c", frozenset({U32}), lambda a, b, c: a & b | c),  # in one instruction
    "magnitude": _arithmetic("a", FLOATS, np.abs),  # `abs` that may change a NaN's bits
    "mul_wide": _lanewise("a b", rules.lanewise(frozenset({U32}), U64), lambda a, b: a.astype(U64) * b),
    # The GPU converts to and from fp8 two elements at a time.
    "narrow_pair": _lanewise("a b", rules.lanewise(frozenset({F32}), U16), rounding.narrow_pair),
    "widen_pair": _lanewise("a", rules.lanewise(frozenset({U16}), U32), rounding.widen_pair),
    "sqrt_moderate": _arithmetic("a", frozenset({F32}), np.sqrt),  # `sqrt` of 0, or of 2**-100 or more
    "convert": _rearranging("source", rules.convert, values.convert),  # to another layout, for its `user`
    "shuffle": _cross_lane("source lane", rules.shuffle, values.shuffle, is_shuffle=True),
    "shuffle_xor": _cross_lane("source", rules.shuffle, values.shuffle_xor, is_shuffle=True),
    "uniform": _cross_lane("source", rules.uniform, values.uniform, keeps_low_bits=True),
    "reduce_warp": _cross_lane("source", rules.reduce_warp, folds.reduce_warp),
    "sync_warp": _ordering(),
    "fence": _ordering(),
    "order": _ordering(),  # Its `instruction` is PTX that orders asynchronous work.
    "copy_box": _effect(  # a copy by TMA
        f"enabled tile tile_offset array {_BARRIER_AND_GEOMETRY}", rules.once_per_warp, tiles.copy_box,
        by_name=True, buffers=_buffers_of_copy, footprint=footprints.of_copy_box,
    ),
    "copy_run": _effect(  # cp.async
        "enabled tile tile_offset array offset inside", rules.copy_run, tiles.copy_run,
        buffers={"tile": Use.WRITE, "array": Use.READ}, footprint=footprints.of_copy_run,
        lane_offset=("tile", "tile_offset"),
    ),
    # This keeps an mbarrier's phase from ending until the warp's `copy_run` ops have landed.
    "mbarrier_await_runs": _ordering("enabled barrier barrier_index"),
    "load_matrices": _read(  # ldmatrix
        "enabled buffer offset", rules.load_matrices, tensor_cores.load_matrices,
        buffers=_READS, footprint=footprints.of_load_matrices, lane_offset=("buffer", "offset"),
        element_size=2,
    ),
    "mma_step": _read("enabled a0 a1 a2 a3 b0 b1 *accumulator", rules.accumulate, tensor_cores.mma_step),
    "mma_step_f64": _read(
        "enabled a0 a1 a2 a3 b0 b1 *accumulator", rules.mma_step_f64, tensor_cores.mma_step_f64
    ),
    "wgmma_start": _effect(
        "enabled *accumulator", rules.accumulate, tensor_cores.same_accumulator, needs_sm_90a=True
    ),
    # If a step `overwrites`, its accumulator is known to hold zeros.
    "wgmma_step": _effect(
        f"{_MATRICES} *accumulator", rules.accumulate, tensor_cores.wgmma_step, by_name=True,
        needs_sm_90a=True, buffers=_READS_A_AND_B, footprint=footprints.of_wgmma_step,
    ),
    "wgmma_step_of_value": _effect(
        "enabled a0 a1 a2 a3 b b_offset *accumulator", rules.accumulate, tensor_cores.wgmma_step_of_value,
        by_name=True, needs_sm_90a=True, buffers={"b": Use.READ}, footprint=footprints.of_wgmma_step,
    ),
    # This keeps NVRTC from computing its operands any later.
    "materialise": _effect("enabled *registers", lambda *_: (), lambda *_: None),
}  # fmt: skip


def result_types(name: str, operands: Sequence[Value], attrs: Attrs) -> tuple[Type, ...]:
    """Returns the types of an op's results, after checking the number and the types of its operands."""
    types = [operand.type for operand in operands]
    # A swizzle has up to thousands of indices, which would bloat the cache.
    return (_apply_rule if name == "swizzle" else _apply_rule_cached)(name, *types, **attrs)


def _apply_rule(name: str, /, *operands: Type, **attrs: Any) -> tuple[Type, ...]:
    definition = OPS[name]
    definition.signature.positions(len(operands), attrs)  # This raises unless the count fits the names.
    types = definition.rule(*operands, **attrs)
    return (types,) if isinstance(types, Type) else types


_apply_rule_cached = lru_cache(maxsize=4096)(_apply_rule)


def compute(name: str, operands: Sequence[Any], attrs: Attrs) -> tuple[Any, ...]:
    """Runs an op's meaning on NumPy data, in which a `Memory` stands for each buffer."""
    definition = OPS[name]
    try:
        if definition.by_name:
            results = definition.meaning(definition.signature.bind(operands, attrs), **attrs)
        else:
            results = definition.meaning(*operands, **attrs)
    except values.Unwritten:
        uses = definition.uses(attrs)
        reads = [x for x in footprints_of(name, operands, attrs) if uses[x.buffer] is not Use.WRITE]
        raise footprints.unwritten_read(reads) from None
    return () if results is None else results if isinstance(results, tuple) else (results,)


@np.errstate(all="ignore")
def evaluate(name: str, operands: Sequence[Constant], attrs: Attrs) -> tuple[Constant, ...]:
    """Type-checks an op on constants, and computes it."""
    types = result_types(name, operands, attrs)
    return tuple(map(Constant, types, compute(name, [operand.data for operand in operands], attrs)))


def footprints_of(name: str, operands: Sequence[Any], attrs: Attrs, **options: int) -> list[Footprint]:
    """Returns the memory that an op touches when it is given this NumPy data. For most ops there is none."""
    definition = OPS[name]
    if not definition.footprint:
        return []
    return definition.footprint(definition.signature.bind(operands, attrs), **attrs, **options)
