"""Lowering: from vectors of any width to the same IR with one element per lane in every value."""

from dataclasses import dataclass

from warpsimd.builder import Builder
from warpsimd.codegen import cross_lane, layout, memory
from warpsimd.codegen.lanes import Lanes, Registers
from warpsimd.dtypes import F64, I64
from warpsimd.ir import WARP_SIZE, Constant, Function, Grid, Op, Value
from warpsimd.ops import OPS, Kind
from warpsimd.verify import verify


@dataclass(frozen=True)
class Lowered:
    function: Function
    may_alias: bool  # an array that is written overlaps another argument
    # Independent warps are packed this many to a block, and their number is a last, extra parameter.
    packed_warps: int | None


def lower(function: Function, may_alias: bool) -> Lowered:
    assert function.grid
    lowering = _Lowering(function, may_alias)
    if function.grid.warps_per_block:
        grid, params, packed_warps = function.grid, function.params, None
        lowering.lower_body()
    else:
        grid, params = Grid.unknown(1, layout.WARPS_PER_BLOCK), function.params + function.grid.num_blocks
        packed_warps = layout.WARPS_PER_BLOCK * WARP_SIZE // lowering.plan.lanes
        lowering.lower_independent_warps(function.grid, grid)
    lowered = Function(function.name, function.where, params, lowering.builder.finish(), grid)
    return Lowered(verify(lowered, lowered=True), may_alias, packed_warps)


def _shares_divisor(op: Op, registers: int) -> bool:
    divisor = op.operands[-1]
    is_variable_scalar = divisor.type.width is None and not isinstance(divisor, Constant)
    return op.name == "div" and divisor.type.dtype != F64 and is_variable_scalar and registers >= 4


class _Lowering:
    def __init__(self, function: Function, may_alias: bool) -> None:
        self.function = function
        self.plan = layout.Plan(function)
        self.builder = Builder(function.where)
        self.lanes = Lanes(self.builder, self.plan.lanes)
        self.ordering = memory.Ordering(self.lanes, may_alias)
        self.lowered: dict[Value, Registers] = {value: [value] for value in function.inputs}

    def lower_independent_warps(self, logical: Grid, physical: Grid) -> None:
        emit, (total,), groups = self.lanes.emit, logical.num_blocks, WARP_SIZE // self.plan.lanes
        warp = emit("add", emit("mul", physical.block_id[0], layout.WARPS_PER_BLOCK), physical.warp_in_block)
        first = emit("mul", warp, groups)
        warp.name = "warp"

        def inside_grid() -> tuple[()]:
            index = first
            if groups > 1:
                # Spare groups repeat the last row, so that they need no mask and cannot fault on their own.
                group = emit("shr", self.lanes.lane_in_warp, self.plan.lanes.bit_length() - 1)
                index = emit("min", emit("add", first, self.lanes.cast(group, I64)), emit("sub", total, 1))
                index.name = "row"
            self.lowered[logical.block_id[0]] = [index]
            self.lowered[logical.warp_in_block] = [Constant.scalar(0)]
            self.lower_body()
            self.builder.where = self.function.where
            return ()

        self.builder.branch(emit("lt", first, total), inside_grid, lambda: ())

    def lower_body(self) -> None:
        for op in self.function.body.ops:
            self.builder.where = op.where
            registers = self._lower(op)
            for result in op.results:
                self.lowered[result] = registers
                for register in registers:
                    if not isinstance(register, Constant):
                        register.name = register.name or result.name

    def _registers(self, value: Value, width: int | None = None) -> Registers:
        """The registers of a value. A scalar is repeated to stand beside a vector of `width`."""
        if value.type.width is None:
            scalar = value if isinstance(value, Constant) else self.lowered[value][0]
            return [scalar] * (len(self.plan[width].starts) if width else 1)
        if not isinstance(value, Constant):
            return self.lowered[value]
        held = self.plan[value.type.width]
        tables = map(held.elements, range(len(held.starts)))
        return [self.lanes.constant(value.data[0].take(x, mode="clip"), x < held.width) for x in tables]

    def _lower(self, op: Op) -> Registers:
        lanes = self.lanes
        width = max(value.type.width or 0 for value in op.operands + op.results) or None
        if op.name in ("load", "store"):
            return self._access(op, width)
        if OPS[op.name].kind is Kind.CROSS_LANE:
            return self._cross_lane(op)
        columns = list(zip(*(self._registers(operand, width) for operand in op.operands), strict=True))
        if op.name == "splat":
            return [scalar for (scalar,) in columns]
        if op.name == "fault":
            for register, (enabled, *details) in enumerate(columns):
                if width:
                    enabled = lanes.emit("and", enabled, lanes.is_live(self.plan[width], register))
                self.builder.emit_all("fault", enabled, *details, **op.attrs)
            return []
        name = "div_shared" if _shares_divisor(op, len(columns)) else op.name
        return [lanes.emit(name, *operands, **op.attrs) for operands in columns]

    def _access(self, op: Op, width: int | None) -> Registers:
        enabled, payload = (self._registers(op.operands[i], width) for i in (0, -1))
        place = [self._registers(value)[0] for value in op.operands[1:-1]]
        self.ordering.before(op.name, place[0])
        if width is None:
            return memory.access_scalar(self.lanes, op.name, enabled[0], place, payload[0])
        return memory.access_vector(self.lanes, self.plan[width], op.name, enabled, place, payload)

    def _cross_lane(self, op: Op) -> Registers:
        lanes, result = self.lanes, op.results[0].type
        if op.name == "iota":
            target = self.plan[result.width]
            return [lanes.cast(lanes.element(target, i), result.dtype) for i in range(len(target.starts))]
        source, vectors = self.plan[op.operands[0].type.width], [self._registers(x) for x in op.operands]
        if op.name == "swizzle":
            return cross_lane.swizzle(lanes, source, vectors, self.plan[result.width], op.attrs["indices"])
        rule = {"reduce": cross_lane.reduce, "any": cross_lane.vote, "bitmask": cross_lane.bitmask}[op.name]
        return [rule(lanes, source, vectors[0], **op.attrs)]  # type: ignore[operator]
