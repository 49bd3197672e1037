"""Matrix products on the tensor cores."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, overload

from warpsimd.errors import CompileError, Where
from warpsimd.experimental.copies import as_pending
from warpsimd.experimental.tiles import Tile
from warpsimd.ir.builder import Builder
from warpsimd.ir.dtypes import F32, F64, FP8, HALVES, NAMES, DType
from warpsimd.ir.hardware import MMA_DEPTH, MMA_ROWS, PANEL_BYTES, WARPGROUP, WIDEST_ACCESS
from warpsimd.ir.nodes import ALWAYS, Constant, Type, Value
from warpsimd.ir.semantics.tensor_cores import step_of
from warpsimd.language.grid import warp_in_block, warps_per_block
from warpsimd.language.indices import as_index
from warpsimd.language.operands import Operand, wrap
from warpsimd.language.scalars import f32
from warpsimd.language.simd import Simd
from warpsimd.language.static_types import ElementT, N
from warpsimd.language.tracing import apply, apply_all, current
from warpsimd.language.views import View
from warpsimd.user_code import user_frame

MAX_WGMMA_COLUMNS = 256
_STILL_RUNNING = "the tensor cores may still be adding to this accumulator: read it as wgmma_wait(acc)"


@dataclass(frozen=True, eq=False, repr=False)
class Accumulator:
    """Wraps the `Simd[f32, (16, n)]` that `wgmma` adds to: this warp's 16 rows of the result.

    A row-major `Simd[f32, 16 * n]` works too. The tensor cores write it asynchronously, so only `wgmma_wait`
    can read it, and returns it in the same shape. Any other use is an error.
    """

    _vector: Simd[f32, Any]
    _why_not_a_value: ClassVar[str] = _STILL_RUNNING

    def __post_init__(self) -> None:
        """Raises unless the accumulator wraps a vector of f32."""
        type = self._vector._value.type if isinstance(self._vector, Operand) else None
        if not (type and type.dtype == F32 and type.width):
            raise CompileError(
                "an Accumulator holds a Simd[f32, (16, n)] or a Simd[f32, 16 * n], "
                f"not {type or self._vector.__class__.__name__}"
            )

    def _refuse(self, *_: Any) -> NoReturn:
        """Always raises. Only `wgmma_wait(acc)` can read an accumulator."""
        raise CompileError(_STILL_RUNNING)

    if not TYPE_CHECKING:  # These only raise. A checker that saw them would accept the mistakes.
        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
        __bool__ = __abs__ = __eq__ = __ne__ = __len__ = _refuse
        __neg__ = __lt__ = __le__ = __gt__ = __ge__ = __getitem__ = __array__ = _refuse

        def __getattr__(self, name: str) -> NoReturn:
            """Always raises. The vector that `wgmma_wait(acc)` returns has the methods."""
            raise AttributeError(name) if name.startswith("_") else CompileError(_STILL_RUNNING)

    def __repr__(self) -> str:
        """Shows no elements, since the tensor cores may still be writing them."""
        return "Accumulator(...)"


class _InRegisters(NamedTuple):
    """A factor that is a value. It has what the op needs of a `Tile`."""

    value: Value
    dtype: DType
    shape: tuple[int, ...]
    strides: None = None


def _operand(x: Any, role: str) -> Tile | _InRegisters:
    if not isinstance(x, Operand):
        return Tile.of(x, role)
    if not (type := x._value.type).columns:
        raise CompileError(f"{role} is a tile or a value with two axes, not {type}")
    return _InRegisters(x._value, type.dtype, type.shape)


def _require_fp8_product(name: str, left: Tile | _InRegisters, right: Tile | _InRegisters) -> None:
    if name == "mma":
        raise CompileError("mma does not take fp8: use wgmma, or convert the factors with .cast(f16)")
    if not (left.strides and right.strides):
        raise CompileError("wgmma takes fp8 only as tiles: store the value in shared memory first")
    if left.strides[1] != 1 or right.strides[0] != 1:
        raise CompileError(
            "wgmma takes fp8 only in tiles that are contiguous along k: store `a` as m x k and `b` as n x k, "
            "and pass b.T"
        )


def _require_product(name: str, left: Tile | _InRegisters, right: Tile | _InRegisters) -> None:
    """Checks the types and shapes of the two factors of `mma` or `wgmma`."""
    if left.dtype in FP8 and right.dtype in FP8:
        _require_fp8_product(name, left, right)
    elif left.dtype != right.dtype or not (left.dtype in HALVES or (name, left.dtype) == ("mma", F64)):
        wanted = f"two tiles of f16, of bf16 or of {'f64' if name == 'mma' else 'fp8'}"
        raise CompileError(f"{name} takes {wanted}, not {NAMES[left.dtype]} and {NAMES[right.dtype]}")
    if left.dtype == F64 and not (left.strides and right.strides):
        raise CompileError("mma takes f64 only as tiles: store the value in shared memory first")
    (m, k), (other_k, n), depth = left.shape, right.shape, step_of(left.dtype).depth
    if k != other_k or m % MMA_ROWS or k % depth or n % 8:
        hint = ". A slice has a constant length if it is written [i : i + n]"
        if k != other_k and k == n:
            hint = ". The second may need .T"
        rule = "m and k multiples of 16" if depth == MMA_DEPTH else f"m a multiple of 16, k of {depth}"
        raise CompileError(
            f"{name} takes tiles of m x k and k x n, with {rule} and n of 8, not {m}x{k} "
            f"and {other_k}x{n}{hint}"
        )


def _apply_mma(
    a: Tile | _InRegisters,
    b: Tile | _InRegisters,
    starts: list[Value],
    warp_in_group: Value,
    acc: Any,
    is_wgmma: bool,
) -> Any:
    """Applies the `mma` op. `warp_in_group` says which 16 of a wgmma's 64 rows this warp gets."""
    m, (k, n) = MMA_ROWS if is_wgmma else a.shape[0], b.shape
    sums = F64 if a.dtype == F64 else F32
    matrix, flat = Type.of(sums, (m, n)), Type(sums, m * n)
    if not (isinstance(acc, Operand) and acc._value.type in (matrix, flat)):
        shown = acc._value.type if isinstance(acc, Operand) else type(acc).__name__
        raise CompileError(f"a warp's {m}x{n} sums are a {matrix} or a {flat}, not {shown}")
    left, right = (x.view._buffer if isinstance(x, Tile) else x.value for x in (a, b))
    operands = left, starts[0], right, starts[1], warp_in_group, acc._value
    attrs = {"dtype": a.dtype, "shape": (m, n, k), "a_strides": a.strides, "b_strides": b.strides}
    return wrap(apply("mma", ALWAYS, *operands, **attrs, b_dtype=b.dtype, is_wgmma=is_wgmma))


def _start_of_aligned_rows(tile: Tile) -> Value:
    """Returns the offset of a tile for `mma`, which must have 16-byte aligned rows or columns."""
    alignment = WIDEST_ACCESS // tile.dtype.itemsize
    rule = "the rows or the columns of a tile for mma must lie along memory, and be aligned to 16 bytes"
    if min(tile.strides) != 1 or max(tile.strides) % alignment:
        raise CompileError(f"{rule}, but these have the strides {tile.strides}")
    return tile.start((tile.view._offset & (alignment - 1)) == 0, rule)


def mma(a: View | Simd, b: View | Simd, acc: Simd[ElementT, N]) -> Simd[ElementT, N]:
    """Returns `acc + a @ b`, computed by one warp on the tensor cores.

    `a` and `b` are both f16 or both bf16, of shapes m x k and k x n. m and k are multiples of 16, and n of 8.
    Each is a value with two axes, or a tile of shared memory whose rows or columns are contiguous and aligned
    to 16 bytes. An accumulator that is cast to 16 bits is already in the right lanes to be `a`.
    The accumulator `acc` is a `Simd[f32, (m, n)]` or a row-major `Simd[f32, m * n]`, and so is the result.

    Two tiles of f64 work too, with an accumulator of f64. They give the bits of a chain of `mul_add` along k.
    """
    left, right = _operand(a, "`a` of mma"), _operand(b, "`b` of mma")
    _require_product("mma", left, right)
    starts = [_start_of_aligned_rows(x) if isinstance(x, Tile) else Constant.scalar(0) for x in (left, right)]
    return _apply_mma(left, right, starts, Constant.scalar(0), acc, is_wgmma=False)


def _start_in_panel(tile: Tile) -> Value:
    """Returns the offset of a tile for `wgmma`, which must start on an 8-row by 128-byte swizzle atom."""
    pitch, panel = (tile.buffer.swizzled_row or 0) // tile.dtype.itemsize, PANEL_BYTES // tile.dtype.itemsize
    if sorted(tile.strides) != [1, pitch]:
        raise CompileError("wgmma takes slices, or their transposes, of shared(T, shape, swizzle=128)")
    # These bits of an offset hold the row modulo 8, and the column modulo `panel`.
    row_bits, column_bits = 7 * pitch, panel - 1
    is_aligned = (tile.view._offset & (row_bits | column_bits)) == 0
    return tile.start(is_aligned, f"a tile for wgmma starts at a multiple of 8 rows and of {panel} columns")


def wgmma(a: View | Simd, b: View, acc: Accumulator) -> Accumulator:
    """Starts `acc + a @ b` on the tensor cores, and returns the new accumulator without waiting.

    The four warps of a warpgroup call it together with the same tiles, and each gets 16 of the 64 rows. `a`
    is 64 x k and `b` is k x n, both f16 or both bf16, from `shared(..., swizzle=128)`. k is a multiple of 16,
    and n a multiple of 8 up to 256. The tiles must not change until all four have called `wgmma_wait`.

    `a` may instead be a value that holds this warp's 16 rows, such as an accumulator that is cast to 16 bits.

    On Hopper the two may also be tiles of fp8, in either format. Both must then be contiguous along k, which
    is a multiple of 32, and the sums keep only 13 bits of fraction.
    """
    left, right = _operand(a, "`a` of wgmma"), Tile.of(b, "`b` of wgmma")
    _require_product("wgmma", left, right)
    if left.shape[0] != MMA_ROWS * (WARPGROUP if left.strides else 1) or right.shape[1] > MAX_WGMMA_COLUMNS:
        raise CompileError(
            f"wgmma takes 64 rows of a tile or 16 of a value, and up to {MAX_WGMMA_COLUMNS} columns, "
            f"not {left.shape[0]} and {right.shape[1]}"
        )
    if warps_per_block() < WARPGROUP:
        raise CompileError(f"wgmma takes a block of at least {WARPGROUP} warps, not {warps_per_block()}")
    if not isinstance(acc, Accumulator):
        raise CompileError("wgmma adds to an Accumulator: make one with Accumulator(V.splat(0))")
    starts = [_start_in_panel(x) if isinstance(x, Tile) else Constant.scalar(0) for x in (left, right)]
    warp_in_group = as_index(warp_in_block()) % WARPGROUP
    if (context := current()) and context.block:
        context.block.meet_warpgroup(Where.of(user_frame()), [wrap(x).item() for x in starts])
    else:
        apply_all("meet_warpgroup", ALWAYS, warp_in_group._value, *starts)
    return Accumulator(_apply_mma(left, right, starts, warp_in_group._value, acc._vector, is_wgmma=True))


@overload
def wgmma_wait(acc: Accumulator, *, pending: int = 0) -> Simd[f32, Any]: ...
@overload
def wgmma_wait(acc: None = None, *, pending: int = 0) -> None: ...
def wgmma_wait(acc: Accumulator | None = None, *, pending: int = 0) -> Simd[f32, Any] | None:
    """Waits until this warp's calls of `wgmma` have ended, and returns the contents of `acc`, if it is given.

    The latest `pending` calls, a constant from 0 to 7, may still be running. They must then all come after
    the call that gave `acc`, on every path and in one iteration. The other three warps of the warpgroup may
    still be reading the tiles of any call.
    """
    pending = as_pending(pending)
    if acc is None:
        apply_all("wgmma_wait", ALWAYS, pending=pending)
        return None
    if not isinstance(acc, Accumulator):
        raise CompileError(f"wgmma_wait takes an Accumulator, not {type(acc).__name__}")
    if pending and (context := current()) and context.builder:
        _require_later_calls(context.builder, acc._vector._value, pending)
    return wrap(apply("wgmma_wait", ALWAYS, acc._vector._value, pending=pending))


def _require_later_calls(builder: Builder, accumulator: Value, pending: int) -> None:
    """Raises unless the wait covers the accumulator on every path. Only the GPU would read it too early."""
    surely_run = (op for body in (*builder.enclosing, builder.body) for op in body.ops)
    results = [op.results[0] for op in surely_run if op.attrs.get("is_wgmma")]
    later = results[results.index(accumulator) + 1 :] if accumulator in results else []
    if len(later) < pending:
        raise CompileError(
            f"with pending={pending} this accumulator may be unfinished: {pending} more wgmma call(s) must "
            "come between its own and this wait, on every path and in one iteration"
        )
