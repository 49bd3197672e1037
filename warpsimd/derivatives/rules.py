"""What `ws.vjp` does with each op. One that is in neither table only steps, or has no floats to carry."""

from collections.abc import Callable

from warpsimd.derivatives import lanewise, moves, reductions, scans
from warpsimd.derivatives.gradients import Gradients, Step
from warpsimd.ir.ops import OPS

RULES: dict[str, Callable[[Step], Gradients]] = {
    **{name: lanewise.pass_back for name in ("math", *lanewise.FORMULAS, *lanewise.SLOPES) if name in OPS},
    "reshape": moves.reshape,
    "transpose": moves.reshape,
    "broadcast": moves.broadcast,
    "swizzle": moves.swizzle,
    "lookup": moves.lookup,
    "compress": moves.compress,
    "reduce": reductions.reduction,
    "scan": scans.scan,
}

_STOP = "pass the result through ws.stop_gradient()"
_MEMORY = f"the contents of a ws.View: leave it out of wrt=, or under torch detach() it, or {_STOP}"
_TENSOR_CORES = f"the tensor cores: write the backward by hand, or {_STOP}"
# Each completes "a gradient cannot pass through".
REFUSALS = {
    "bitcast": f"a value's bits: compute with the float itself, or {_STOP}",
    **dict.fromkeys(["load", "store", "gather", "scatter", "atomic", "copy"], _MEMORY),
    **dict.fromkeys(["mma", "wgmma_wait"], _TENSOR_CORES),
}
