"""The PTX of the ops on mbarriers, tiles and tensor cores, as statements in C."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from warpsimd.ir.definitions import Operands
from warpsimd.ir.dtypes import NAMES
from warpsimd.ir.function import Op
from warpsimd.ir.hardware import PANEL_BYTES

# From CUDA 12.8 on, TMA can load into `shared::cta`. The generated source tests the version itself, since a
# saved file may be built by another compiler.
_HAS_SHARED_CTA_LOADS = "__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208"
_MBARRIER_BYTES, _HALF_BYTES = 8, 2

# These are the operands of an asm statement, each as a constraint and a C expression.
_Arguments = list[tuple[str, str]]


class Texts(NamedTuple):
    """The C text of what an op uses and makes."""

    operands: Operands
    results: Sequence[str]  # These are variables. If the op has an accumulator, they start with its value.
    tensor_map: str = ""  # the kernel's parameter, for a `copy_box`


def _asm(text: str, *arguments: _Arguments) -> str:
    """Returns an asm statement. Each `$` in the text stands for the next list of arguments, outputs first."""
    flat: _Arguments = []
    for argument in arguments:
        text = text.replace("$", ", ".join(f"%{len(flat) + i}" for i in range(len(argument))), 1)
        flat += argument
    outputs, inputs = (
        ", ".join(f'"{kind}"({x})' for kind, x in flat if (kind[0] in "+=") == is_output)
        for is_output in (True, False)
    )
    return f'asm volatile("{text};" : {outputs} : {inputs} : "memory");'


def _each(constraint: str, expressions: Sequence[str]) -> _Arguments:
    return [(constraint, x) for x in expressions]


def _shared_address(buffer: str, offset: str, size: int) -> str:
    """Returns the 32-bit address in shared memory of an element of `size` bytes."""
    return f"shared_address({buffer}) + u32({offset}) * {size}"


def _in_shared(buffer: str, offset: str, size: int) -> _Arguments:
    return [("r", _shared_address(buffer, offset, size))]


def _barrier_address(c: Texts) -> _Arguments:
    return _in_shared(c.operands.barrier, c.operands.barrier_index, _MBARRIER_BYTES)


def _barrier_pointer(c: Texts) -> str:
    return f"&{c.operands.barrier}[{c.operands.barrier_index}]"


def _copy_box(op: Op, c: Texts) -> str:
    size, (rows, columns) = op.element_size, op.attrs["shape"]
    tile, array = _in_shared(c.operands.tile, c.operands.tile_offset, size), [("l", f"&{c.tensor_map}")]
    corner = _each("r", [f"i32({x})" for x in c.operands.corner])
    copy = f"cp.async.bulk.tensor.{len(corner)}d"
    if op.target is op.array:
        return "if (is_elected()) " + _asm(
            f"{copy}.global.shared::cta.bulk_group [$, {{$}}], [$]", array, corner, tile
        )
    barrier = _barrier_address(c)
    expect = _asm(f"mbarrier.expect_tx.shared::cta.b64 [$], {rows * columns * size}", barrier)
    # On sm_120, a load into `shared::cluster` is a slow call into the driver. Old compilers have no other.
    rest = "global.mbarrier::complete_tx::bytes [$], [$, {$}], [$]"
    new, old = (_asm(f"{copy}.shared::{x}.{rest}", tile, array, corner, barrier) for x in ("cta", "cluster"))
    return f"if (is_elected()) {{ {expect} if constexpr ({_HAS_SHARED_CTA_LOADS}) {new} else {old} }}"


def _copy_run(op: Op, c: Texts) -> str:
    size, array = op.element_size, c.operands.array
    if size != op.array.type.dtype.itemsize:
        array = f"((u{8 * size}*){array})"
    byte_count = size * op.attrs["run"]
    target = _in_shared(c.operands.tile, c.operands.tile_offset, size)
    source = [("l", f"&{array}[{c.operands.offset}]")]
    bytes_to_read = [("r", f"({c.operands.inside}) ? {byte_count} : 0")]  # The rest is filled with zeros.
    cache = "cg" if byte_count == 16 else "ca"  # Only a copy of 16 bytes can bypass L1.
    return _asm(f"cp.async.{cache}.shared.global [$], [$], {byte_count}, $", target, source, bytes_to_read)


def _load_matrices(op: Op, c: Texts) -> str:
    form = f"x{op.attrs['count']}{'.trans' if op.attrs['transposed'] else ''}"
    return _asm(
        f"ldmatrix.sync.aligned.m8n8.{form}.shared.b16 {{$}}, [$]",
        _each("=r", c.results),
        _in_shared(c.operands.buffer, c.operands.offset, _HALF_BYTES),
    )


def _mma_step(op: Op, c: Texts) -> str:
    half, x = NAMES[op.attrs["dtype"]], c.operands
    text = f"mma.sync.aligned.m16n8k16.row.col.f32.{half}.{half}.f32 {{$}}, {{$}}, {{$}}, {{%0, %1, %2, %3}}"
    return _asm(text, _each("+f", c.results), _each("r", [x.a0, x.a1, x.a2, x.a3]), _each("r", [x.b0, x.b1]))


def _mma_step_f64(op: Op, c: Texts) -> str:
    x = c.operands
    return f"mma_f64({', '.join([*c.results, x.a0, x.a1, x.a2, x.a3, x.b0, x.b1])});"


def _descriptor(tile: str, offset: str, panel_gap: int | None) -> _Arguments:
    """Returns wgmma's matrix descriptor for an operand, which is K-major if it has no `panel_gap`."""
    leading_bytes, stride_bytes = _HALF_BYTES * panel_gap if panel_gap else 16, 8 * PANEL_BYTES
    return [("l", f"descriptor(shared_address({tile}), u32({offset}), {leading_bytes}, {stride_bytes})")]


def _wgmma_step(op: Op, c: Texts) -> str:
    half, x, (a_gap, b_gap) = NAMES[op.attrs["dtype"]], c.operands, op.attrs["panel_gaps"]
    name = f"wgmma.mma_async.sync.aligned.m64n{2 * len(c.results)}k16.f32.{half}.{half}"
    a_flag, b_flag = (int(gap is not None) for gap in (a_gap, b_gap))  # These say whether it is transposed.
    if op.name == "wgmma_step":
        left, a, flags = "$", _descriptor(x.a, x.a_offset, a_gap), f"{a_flag}, {b_flag}"
    else:
        left, a, flags = "{$}", _each("r", [x.a0, x.a1, x.a2, x.a3]), f"{b_flag}"
    adds = not op.attrs["overwrites"]
    accumulator, b = _each("+f" if adds else "=f", c.results), _descriptor(x.b, x.b_offset, b_gap)
    return _asm(f"{name} {{$}}, {left}, $, {int(adds)}, 1, 1, {flags}", accumulator, a, b)


def _donate_registers(op: Op, c: Texts) -> str:
    shrink = _asm(f"setmaxnreg.dec.sync.aligned.u32 {op.attrs['kept']}")
    grow = _asm(f"setmaxnreg.inc.sync.aligned.u32 {op.attrs['others']}")
    return f"if ({c.operands.is_donor}) {shrink} else {grow}"


def _with_accumulator(instruction: str, c: Texts) -> str:
    """Lists the accumulator among the asm's operands, so that the compiler moves no use of it across."""
    return _asm(instruction, _each("+f", c.results))


# Each gives the statement for an op. The printer declares the results, and puts the predicate around it.
INSTRUCTIONS: dict[str, Callable[[Op, Texts], str]] = {
    "mbarrier_init": lambda op, c: (
        f"mbarrier_init({c.operands.barrier}, {op.attrs['count']}, {op.attrs['arrivals']}, "
        f"{int(op.attrs['is_fenced'])});"
    ),
    "mbarrier_arrive": lambda op, c: f"mbarrier_arrive({_barrier_pointer(c)});",
    "mbarrier_wait": lambda op, c: (
        f"mbarrier_wait({_barrier_pointer(c)}, {c.operands.parity}, {op.attrs['arrivals']});"
    ),
    "mbarrier_await_runs": lambda op, c: _asm("cp.async.mbarrier.arrive.shared.b64 [$]", _barrier_address(c)),
    "copy_box": _copy_box,
    "copy_run": _copy_run,
    "load_matrices": _load_matrices,
    "mma_step": _mma_step,
    "mma_step_f64": _mma_step_f64,
    "meet_warpgroup": lambda op, c: "",  # The wgmma instructions wait for the warpgroup themselves.
    "wgmma_start": lambda op, c: _with_accumulator("wgmma.fence.sync.aligned", c),
    "wgmma_step": _wgmma_step,
    "wgmma_step_of_value": _wgmma_step,
    "materialise": lambda op, c: _asm("// These are computed by now", _each("r", c.operands.registers)),
    "donate_registers": _donate_registers,
    "wgmma_wait": lambda op, c: _with_accumulator(f"wgmma.wait_group.sync.aligned {op.attrs['pending']}", c),
    "order": lambda op, c: _asm(op.attrs["instruction"]),
}
