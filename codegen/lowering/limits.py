"""What a kernel may take of shared memory, of registers and of the compiler's time."""

from collections import Counter
from itertools import takewhile

from warpsimd.codegen.lowering.conversions import LaidOut
from warpsimd.codegen.lowering.layout_choice import lines_of
from warpsimd.codegen.outlining import ops_of_elements
from warpsimd.errors import CompileError, Where
from warpsimd.ir.combiners import Combiner
from warpsimd.ir.function import Body, Op
from warpsimd.ir.hardware import PORTABLE_SHARED_BYTES, WARP_SIZE

WARPS_PER_BLOCK = 4  # This many independent warps share a block. On an H100, 2 to 16 are as fast.
MAX_LOOKUP_SHUFFLES = 16  # A lookup that would take more shuffles goes through shared memory.
# NVRTC takes minutes for more instructions than this. An instruction on a vector that has more than
# `MAX_UNCROWDED_REGISTERS` in each lane takes it several times as long, and counts as `CROWDED_COST`.
MAX_COST = 200_000
MAX_UNCROWDED_REGISTERS, CROWDED_COST = 64, 4
INSTRUCTIONS_PER_DRAW = 40


def stages_lookup(laid_out: LaidOut, op: Op) -> bool:
    """Returns whether a lookup goes through shared memory, instead of a shuffle per pair of registers."""
    if laid_out.lanes < WARP_SIZE or not op.index.type.width:
        return False
    return laid_out.layouts[op.source].registers * laid_out.layouts[op.index].registers > MAX_LOOKUP_SHUFFLES


def block_and_spare_bytes(laid_out: LaidOut) -> tuple[int, int]:
    """Returns the warps in a block, and the shared memory that is left after all that the kernel must have.

    Independent warps get a block each if they stage much.
    """
    function = laid_out.function
    assert function.grid
    staged = {
        (op.source.type.dtype, op.source.type.width)
        for op in function.body.walk()
        if op.name == "compress" or (op.name == "lookup" and stages_lookup(laid_out, op))
    }
    per_warp = sum(width * dtype.itemsize for dtype, width in staged) * WARP_SIZE // laid_out.lanes
    packed = WARPS_PER_BLOCK if per_warp * WARPS_PER_BLOCK <= PORTABLE_SHARED_BYTES else 1
    warps = function.grid.warps_per_block or packed
    return warps, PORTABLE_SHARED_BYTES - function.shared_bytes - warps * per_warp


def _steps(op: Op) -> int:
    """Estimates the instructions for each register. Each level of a scan shuffles, combines and selects."""
    if op.name == "each":
        return sum(map(_steps, ops_of_elements([op])))
    if op.name == "random":
        return INSTRUCTIONS_PER_DRAW
    fold = op.attrs.get("fold")
    combining = len(fold.body.ops) if isinstance(fold, Combiner) else 1
    return (
        (combining + 2) * lines_of(op)[op.attrs.get("axis", 1)].bit_length()
        if op.name == "scan"
        else combining
    )


def require_compilable(laid_out: LaidOut) -> None:
    """Refuses a function that is too large. Its size is estimated, since lowering it would take long."""
    costs = Counter[Where]()
    for op in laid_out.function.body.walk():
        if op.name not in ("splat", "reshape", "broadcast", "convert") and not op.is_control_flow:
            values = op.results if op.definition.rearranges else op.operands + op.results
            registers = max((laid_out.layouts[x].registers for x in values if x.type.width), default=1)
            costs[op.where] += (
                _steps(op) * registers * (CROWDED_COST if registers > MAX_UNCROWDED_REGISTERS else 1)
            )
    if costs.total() > MAX_COST:
        raise CompileError(
            "this function is too large to compile, most of all this line, since an operation is "
            "repeated for every 32 elements of its vector: use narrower vectors in a ws.range loop, or "
            "for long rows warpsimd.kernels, which has sort and cumsum",
            costs.most_common(1)[0][0],
        )


def require_reached_once(donation: Op, body: Body) -> None:
    """Raises if a warp could skip or repeat `donate_registers`, since the others would wait for ever."""
    around = [
        None,
        *(op.attrs["label"] for op in body.walk() if op.name == "block" and donation in op.bodies[0].walk()),
    ]
    for op in takewhile(lambda x: x is not donation, body.walk()):
        if op.name == donation.name or (op.name == "exit" and op.attrs["label"] in around):
            raise CompileError("call donate_registers only once, and before any `return`", donation.where)
