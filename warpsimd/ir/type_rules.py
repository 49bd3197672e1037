"""The type rules of the ops.

A rule takes the types of an op's operands and its attributes, and returns the types of its results. Types
that the op cannot take raise a `CompileError`. The rules of ops with no results return an empty tuple.
"""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import (
    BOOL,
    F32,
    F64,
    FLOATS,
    FP8,
    HALVES,
    I32,
    I64,
    INTEGERS,
    NAMES,
    NUMBERS,
    U8,
    U32,
    U64,
    DType,
)
from warpsimd.ir.hardware import MAX_WIDTH, WARP_SIZE, WIDEST_ACCESS
from warpsimd.ir.nodes import Type
from warpsimd.ir.semantics.folds import FOLDS, Fold

if TYPE_CHECKING:
    from warpsimd.ir.function import Body

Shape = tuple[int, ...]
BITWISE_FOLDS = ("and", "or", "xor")


def _require(condition: object, message: str) -> None:
    if not condition:
        raise CompileError(message)


def _common_shape(*types: Type) -> Shape:
    """Returns the shape that all the vectors among `types` must share, or () if all are scalars."""
    vectors = [type for type in types if type.width]
    for other in vectors[1:]:
        if other.shape == vectors[0].shape:
            continue
        if other.columns or vectors[0].columns:
            raise CompileError(f"{vectors[0]} and {other} have different shapes")
        remedy = (
            "only a scalar serves every lane, so take the one element as v[0], or drop keepdims="
            if 1 in (other.width, vectors[0].width)
            else "give both one width, cut the wider with extract(), or repeat lanes with swizzle()"
        )
        raise CompileError(
            f"{vectors[0]} and {other} have different widths, and vectors do not broadcast: {remedy}"
        )
    return vectors[0].shape if vectors else ()


def _common_dtype(*types: Type) -> DType:
    for other in types:
        _require(not other.is_buffer, "a buffer is not a value")
        if other.dtype != types[0].dtype:
            raise CompileError(f"{types[0]} and {other} have different types: convert one with .cast(T)")
    return types[0].dtype


def common_type(*types: Type) -> Type:
    """Returns the type of a lanewise result. The operands must share a dtype, and the vectors a shape."""
    return Type.of(_common_dtype(*types), _common_shape(*types))


def require_fits_a_warp(
    width: int | None, action: str = "moving elements between lanes", remedy: str = ""
) -> None:
    """Refuses an op that cannot be spread over several warps, on a vector that is too wide for one."""
    if (width or 0) > MAX_WIDTH:
        raise CompileError(
            f"{action} takes vectors of up to {MAX_WIDTH} elements, not {width}: a wider one is a 1-D "
            "row, with only elementwise ops, iota, reading one lane, reductions and scans"
            + (remedy and f". {remedy}")
        )


def require_arithmetic(dtype: DType) -> None:
    if dtype in FP8:
        raise CompileError(
            f"{NAMES[dtype]} has no arithmetic and no comparisons: convert it with .cast(f32) first"
        )


def lanewise(domain: frozenset[DType], result: DType | None = None) -> Callable[..., Type]:
    """Returns the rule that all operands have one dtype from `domain`, as has the result unless given."""
    wanted = "numbers" if domain >= NUMBERS else "floats" if domain <= FLOATS else "integers"

    def rule(*types: Type, **_: object) -> Type:
        common = common_type(*types)
        require_arithmetic(common.dtype)
        if common.dtype not in domain:
            raise CompileError(f"this operation takes {wanted}, not {common}: convert it with .cast(T)")
        return common if result is None else common.with_dtype(result)

    return rule


def power(base: Type, exponent: Type) -> Type:
    require_arithmetic(base.dtype)
    _require(base.dtype in NUMBERS, f"`**` takes numbers, not {base}")
    _require(exponent.dtype.kind == "u", f"the exponent must be unsigned, not {exponent}")
    return Type.of(base.dtype, _common_shape(base, exponent))


def select(condition: Type, if_true: Type, if_false: Type) -> Type:
    _require(condition.dtype == BOOL, "a condition is a mask or a bool")
    return Type.of(common_type(if_true, if_false).dtype, _common_shape(condition, if_true, if_false))


def cast(source: Type, *, dtype: DType) -> Type:
    _require(dtype in NUMBERS, "a mask is made by a comparison, not by a cast")
    return source.with_dtype(dtype)


def bitcast(source: Type, *, dtype: DType) -> Type:
    _require(source.dtype.itemsize == dtype.itemsize, "a bitcast keeps the size")
    return cast(source, dtype=dtype)


def random(seed: Type, counter: Type, *, dtype: DType) -> Type:
    _require(dtype.itemsize >= 4 and dtype.kind in "uf", "not a type of draw")
    return lanewise(frozenset({U64}), dtype)(seed, counter)


def splat(source: Type, *, shape: Shape) -> Type:
    _require(source.width is None, "splat takes a scalar")
    return Type.of(source.dtype, shape)


# Ops across lanes


def reshape(source: Type, *, shape: Shape) -> Type:
    result = Type.of(source.dtype, shape)
    _require(
        source.width and source.width == result.width, f"{source} does not have the elements of {result}"
    )
    if result.columns:
        require_fits_a_warp(result.width, "reshaping to two axes")
    return result


def convert(source: Type, *, user: str) -> Type:
    return source


def broadcast(source: Type, *, shape: Shape, axis: int) -> Type:
    _require(len(shape) == 2 and source.width == shape[1 - axis], "not a broadcast")
    require_fits_a_warp(math.prod(shape), "broadcasting")
    return Type.of(source.dtype, shape)


def transpose(source: Type, *, shape: Shape) -> Type:
    _require(len(shape) == 2 and source.shape == shape[::-1], "not a transpose")
    return Type.of(source.dtype, shape)


def scan(*operands: Type, fold: Fold, columns: int | None = None, **_: int) -> tuple[Type, ...]:
    sources, identities = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    _require(all(x.width for x in sources) and _common_shape(*sources), "a fold takes vectors")
    _require([Type(x.dtype) for x in sources] == [*identities], "an identity is a scalar of its field's type")
    _require((sources[0].width or 0) % (columns or 1) == 0, "the lines of a fold are equally long")
    if isinstance(fold, str):
        _require(len(sources) == 1 and sources[0].dtype not in HALVES and fold in FOLDS, "not a fold")
        lanewise(INTEGERS | {BOOL} if fold in BITWISE_FOLDS else NUMBERS)(*sources)
    return sources


def reduce(
    *operands: Type, fold: Fold, columns: int | None = None, axis: int = 1, repeats: bool = False
) -> tuple[Type, ...]:
    sources = scan(*operands, fold=fold, columns=columns)
    lines = columns and ((sources[0].width or 0) // columns if axis else columns)
    return sources if repeats else tuple(Type(x.dtype, lines) for x in sources)


def reduce_warp(source: Type, *, fold: str) -> Type:
    _require(source.dtype in (I32, U32) and source.width == WARP_SIZE and fold != "mul", "not in hardware")
    return Type(source.dtype)


def swizzle(*sources: Type, indices: tuple[int, ...]) -> Type:
    """The sources are laid end to end, whatever their shapes, and the result has one axis."""
    widths = [x.width or 0 for x in sources]
    require_fits_a_warp(max(*widths, len(indices)))
    for index in (min(indices), max(indices)):
        _require(
            0 <= index < sum(widths), f"swizzle index {index} is outside the {sum(widths)} elements given"
        )
    return Type(_common_dtype(*sources), len(indices))


def lookup(source: Type, index: Type) -> Type:
    _require(source.width and index.dtype == I32, "a lookup takes a vector and i32 indices")
    if index.width:
        require_fits_a_warp(source.width)
    return index.with_dtype(source.dtype)


def vote(mask: Type) -> Type:
    _require(mask.dtype == BOOL and mask.width, "a vote takes a mask")
    return Type(BOOL)


def bitmask(mask: Type) -> Type:
    vote(mask)
    _require((mask.width or 0) <= 64, f"a bitmask holds 64 elements, too few for {mask}: extract() a part")
    return Type(U64)


def rank(mask: Type) -> Type:
    vote(mask)
    require_fits_a_warp(mask.width)
    return mask.with_dtype(I32)


def compress(source: Type, mask: Type) -> Type:
    _require(source.width and mask == source.with_dtype(BOOL), "compress takes a vector and a mask as wide")
    require_fits_a_warp(source.width)
    return source


def match_any(source: Type) -> Type:
    _require(source.dtype in (U8, U32, U64) and 0 < (source.width or 0) <= WARP_SIZE, "not a warp of bits")
    return source.with_dtype(U64)


def shuffle(source: Type, lane: Type | None = None, **_: int) -> Type:
    _require(source.width == WARP_SIZE, "a shuffle moves one element per lane")
    _require(lane is None or lane in (Type(I32), Type(I32, WARP_SIZE)), "a source lane is an i32")
    return source


def uniform(source: Type) -> Type:
    return Type(source.dtype)


# Memory


def _access(enabled: Type, buffer: Type, indices: Sequence[Type], payloads: Sequence[Type]) -> Type:
    """Checks what all accesses to memory have in common, and returns the type that is moved."""
    _require(enabled.dtype == BOOL and buffer.is_buffer, "an access starts with a mask and a buffer")
    _require(all(index.dtype == I64 for index in indices), "offsets are i64")
    return Type.of(common_type(*payloads).dtype, _common_shape(*payloads, enabled, *indices))


def load(enabled: Type, buffer: Type, *window_and_payload: Type, columns: int | None = None) -> Type:
    *window, payload = window_and_payload
    _require(not _common_shape(*window), "a load's place is uniform")
    _require(_access(enabled, buffer, window, [payload]) == payload, "a scalar takes no mask")
    return payload


def store(*operands: Type, columns: int | None = None) -> tuple[()]:
    load(*operands)
    return ()


def gather(enabled: Type, buffer: Type, offset: Type, *payloads: Type, **_: int) -> tuple[Type, ...]:
    _require(payloads, "an access moves at least one value")
    _require(WIDEST_ACCESS % (len(payloads) * payloads[0].dtype.itemsize) == 0, "no access has this size")
    return (_access(enabled, buffer, [offset], payloads),) * len(payloads)


def scatter(*operands: Type, unique: bool = False) -> tuple[()]:
    gather(*operands)
    return ()


def atomic(enabled: Type, buffer: Type, offset: Type, *values: Type, fold: str, order: str = "") -> Type:
    _require(len(values) == (2 if fold == "cas" else 1) and values[0].dtype.itemsize >= 4, "not an atomic")
    return _access(enabled, buffer, [offset], values)


def copy_run(
    enabled: Type, tile: Type, tile_offset: Type, array: Type, offset: Type, inside: Type, **_: object
) -> tuple[()]:
    _access(enabled, tile, [tile_offset], [inside])
    _access(inside, array, [offset], [enabled])
    return ()


def load_matrices(enabled: Type, buffer: Type, offset: Type, *, count: int, **_: bool) -> tuple[Type, ...]:
    _require(count in (2, 4), "ldmatrix takes two or four matrices")
    return (_access(enabled, buffer, [offset], [Type(U32, WARP_SIZE)]),) * count


# Other effects


def once_per_warp(enabled: Type, *operands: Type, **_: object) -> tuple[()]:
    _require(enabled == Type(BOOL) and not _common_shape(*operands), "this op happens once per warp")
    return ()


def report(enabled: Type, *details: Type, **_: object) -> tuple[()]:
    _require(enabled.dtype == BOOL, "a fault's condition is a mask or a bool")
    _common_shape(enabled, *details)
    return ()


def each(enabled: Type, *inputs: Type, body: "Body", is_located: bool = False) -> tuple[Type, ...]:
    return tuple(Type.of(x.type.dtype, _common_shape(enabled, *inputs)) for x in body.results)


def accumulate(enabled: Type, *operands: Type, dtype: DType = F32, **_: object) -> tuple[Type, ...]:
    """An op on the tensor cores returns the new value of its accumulator.

    That is its f32 operands, or for factors of f64 its last operand.
    """
    once_per_warp(enabled)
    if dtype == F64:
        return operands[-1:]
    return tuple(
        x if x.width else Type(F32, WARP_SIZE) for x in operands if x.dtype == F32 and not x.is_buffer
    )


def mma_step_f64(enabled: Type, *registers: Type) -> tuple[Type, ...]:
    once_per_warp(enabled)
    return (Type(F64, WARP_SIZE),) * 4
