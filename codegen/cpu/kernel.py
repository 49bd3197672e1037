"""Translates a traced kernel into an LLVM function that runs a range of its blocks."""

from typing import NamedTuple

from warpsimd.codegen.cpu.code import Code, typed
from warpsimd.codegen.cpu.frame import Frame, in_lines
from warpsimd.codegen.cpu.host import DECLARATIONS, Host
from warpsimd.codegen.cpu.scheduling import Scheduler, order_matters, work_of
from warpsimd.codegen.cpu.spelling import spell
from warpsimd.codegen.cpu.target import Target
from warpsimd.codegen.cpu.warps import Warp
from warpsimd.ir.dtypes import I64, U8, U64
from warpsimd.ir.function import Function, Op
from warpsimd.ir.math.terms import Term
from warpsimd.ir.nodes import Value

ENTRY = "kernel"
# `arguments` has 8 bytes for each parameter, and then for each size of the grid.
_HEADER = (
    f"define void @{ENTRY}(ptr noalias %arguments, ptr noalias align 64 %scratch, ptr %report, "
    'ptr %callback, i64 %first, i64 %stop) nounwind "probe-stack"="inline-asm"'
)
ASSUMED_ITERATIONS = 64


class Translation(NamedTuple):
    text: str
    scratch_bytes: int  # what each thread needs, for a block's shared memory and its warps' frames
    reporters: list[Op]  # the faults and prints, in the order of their numbers in a report
    work: int  # an estimate of the ops on strips in one block
    order_matters: bool  # The blocks must run one after another.


def translate(function: Function, target: Target, may_alias: bool) -> Translation:
    """With `may_alias`, an array that is written may overlap another."""
    grid = function.grid
    assert grid
    code = Code(target, spell)
    host, frame, scheduler = Host(code), Frame(code), Scheduler(code, function)
    inputs = {x: _argument(code, x, place) for place, x in enumerate(function.params + grid.num_blocks)}
    shared_bytes = 0
    for buffer in function.shared:
        inputs[buffer] = code.named(code.address("%scratch", U8, code.constant(shared_bytes)), U64)
        shared_bytes += in_lines(buffer.size)

    with code.loop(code.named("%stop", I64), first=code.named("%first", I64)) as block:
        host.spend(scheduler.warps * work_of(function.body, target.lanes, iterations=1))
        if shared_bytes:  # What a block reads there must not depend on which block its thread ran before.
            code.add(f"call void @llvm.memset(ptr %scratch, i8 0, i64 {shared_bytes}, i1 0)")
        rest = block.cast(U64)
        for block_id, count in zip(grid.block_id[:-1], grid.num_blocks, strict=False):
            inputs[block_id] = rest.apply("rem_trunc", rest, inputs[count].cast(U64)).cast(I64)
            rest = rest.apply("div_trunc", rest, inputs[count].cast(U64))
        inputs[grid.block_id[-1]] = rest.cast(I64)
        with scheduler.each_warp() as warp:
            inputs[grid.warp_in_block], host.warp_id = warp, block * scheduler.warps + warp
            addresses = code.gap()
            with scheduler.resuming():
                Warp(frame, host, scheduler, inputs, may_alias).emit(function.body)
    host.finish()

    with code.filling(addresses):
        base = code.gap()
        frame_bytes = frame.place_slots("%frame")
    with code.filling(base):
        offset = (warp * frame_bytes if scheduler.frames > 1 else code.constant(0)) + shared_bytes
        code.add(f"%frame = getelementptr i8, ptr %scratch, {typed(offset)}")
    return Translation(
        f"{DECLARATIONS}\n{code.text(_HEADER)}",
        shared_bytes + scheduler.frames * frame_bytes,
        host.reporters,
        scheduler.warps * work_of(function.body, target.lanes, ASSUMED_ITERATIONS),
        order_matters(function, may_alias),
    )


def _argument(code: Code, value: Value, place: int) -> Term:
    address = code.address("%arguments", I64, code.constant(place))
    if value.type.is_buffer:
        return code.compute(f"load ptr, ptr {address}", U64)  # Only its name is ever used.
    return code.load(address, value.type.dtype)
