"""Lowering of loads and stores into per-lane accesses, as wide as the layout allows."""

from warpsimd.codegen.lanes import Lanes, Registers
from warpsimd.codegen.layout import Layout
from warpsimd.dtypes import BOOL, I32, I64
from warpsimd.ir import Constant, Value

PER_LANE = {"load": "gather", "store": "scatter"}


def access_vector(
    lanes: Lanes, layout: Layout, name: str, enabled: Registers, place: list[Value], payload: Registers
) -> Registers:
    """`payload` is the fill of a load, or what a store writes."""
    buffer, offset, stride, count = place
    count = lanes.cast(lanes.emit("min", count, layout.width), I32)
    first = lanes.cast(lanes.element(layout, 0), I64)
    base = lanes.emit("add", offset, lanes.emit("mul", first, stride))

    def in_runs_of(run: int) -> Registers:
        results: Registers = []
        for i in range(0, len(payload), run):
            inside = lanes.emit("and", lanes.emit("lt", lanes.element(layout, i), count), enabled[i])
            position = lanes.emit("add", base, lanes.emit("mul", stride, layout.starts[i]))
            results += lanes.builder.emit_all(PER_LANE[name], inside, buffer, position, *payload[i : i + run])
        return results

    # A view that ends inside a run is taken element by element. Only the last warp of a row meets one.
    ragged = lanes.emit("ne", lanes.emit("and", count, layout.run - 1), 0)
    if ragged.type.width:
        ragged = lanes.emit("any", ragged)
    return list(lanes.builder.branch(ragged, lambda: in_runs_of(1), lambda: in_runs_of(layout.run)))


def access_scalar(lanes: Lanes, name: str, enabled: Value, place: list[Value], payload: Value) -> Registers:
    buffer, offset, _, count = place
    enabled = lanes.emit("and", enabled, lanes.emit("lt", 0, count))
    if name == "store":
        enabled = lanes.emit("and", enabled, lanes.emit("eq", lanes.lane, 0))
    return list(lanes.builder.emit_all(PER_LANE[name], enabled, buffer, offset, payload))


class Ordering:
    """Lanes may run apart, so the warp is synchronised between accesses that could touch one element."""

    def __init__(self, lanes: Lanes, may_alias: bool) -> None:
        self.builder = lanes.builder
        self.may_alias = may_alias
        self.read: set[Value] = set()
        self.written: set[Value] = set()

    def before(self, name: str, buffer: Value) -> None:
        rivals = self.written | self.read if name == "store" else self.written
        if buffer in rivals or (self.may_alias and rivals):
            self.builder.emit_all("sync_warp", Constant.scalar(True, BOOL))
            self.read, self.written = set(), set()
        (self.written if name == "store" else self.read).add(buffer)
