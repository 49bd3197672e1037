"""What the definition of an op consists of: its kind, the names of its operands, and its traits.

`ops.py` has the definitions themselves. Passes ask a definition about an op, and keep no lists of names.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from warpsimd.ir.nodes import Type

Attrs: TypeAlias = Mapping[str, Any]
# Where a named operand is among all of them: a slice if it is variadic, and None if it is left out.
Position: TypeAlias = int | slice | None


class Kind(Enum):
    LANEWISE = auto()  # Element i depends only on element i of each operand. A scalar is broadcast.
    CROSS_LANE = auto()  # It is pure, but its result depends on other lanes, or on their order.
    READ = auto()  # Its first operand, `enabled`, is a predicate. It is removed if unused, but never merged.
    EFFECT = auto()  # It has the same predicate, and is never removed or merged.
    CONTROL = auto()  # It is `if`, `loop`, `block` or `exit`.


class Use(Enum):
    """What an op does to the elements of a buffer."""

    READ = auto()
    WRITE = auto()
    UPDATE = auto()  # It reads and then writes them.


class Operands:
    """One item for each operand of an op, as attributes with the operands' names.

    The items may be IR values, NumPy data or C expressions. A variadic operand gives a sequence of them, and
    an optional one that is left out gives None.
    """

    def __init__(self, positions: Mapping[str, Position], items: Sequence[Any]) -> None:
        for name, position in positions.items():
            setattr(self, name, None if position is None else items[position])

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"there is no operand {name!r} among {', '.join(vars(self))}")


class Signature:
    """The names of an op's operands, in order, as in "enabled buffer row?columns *payloads".

    - `name?attr` is optional. It is present if the op has that attribute and the attribute is true, or in the
      form `name?attr=text` if the attribute equals that text.
    - `*name` is variadic. Several of these share the operands that are left in equal parts.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.names: list[str] = []
        self._variadic: list[str] = []
        self._conditions: dict[str, tuple[str, str]] = {}  # the attribute and text of each optional operand
        self._known_positions: dict[tuple[int, ...], Mapping[str, Position]] = {}
        for word in text.split():
            name, _, condition = word.removeprefix("*").partition("?")
            self.names.append(name)
            if word.startswith("*"):
                self._variadic.append(name)
            if condition:
                attr, _, wanted = condition.partition("=")
                self._conditions[name] = attr, wanted

    def positions(self, count: int, attrs: Attrs) -> Mapping[str, Position]:
        """Returns where each name is among `count` operands. A count that does not fit is a TypeError."""
        is_present = [
            attrs.get(attr) == wanted if wanted else bool(attrs.get(attr))
            for attr, wanted in self._conditions.values()
        ]
        if (key := (count, *is_present)) not in self._known_positions:
            absent = [name for name, present in zip(self._conditions, is_present, strict=True) if not present]
            self._known_positions[key] = self._assign_positions(count, absent)
        return self._known_positions[key]

    def _assign_positions(self, count: int, absent: list[str]) -> Mapping[str, Position]:
        singles = len(self.names) - len(self._variadic) - len(absent)
        each_variadic = (count - singles) // max(len(self._variadic), 1)
        if count < singles or count != singles + each_variadic * len(self._variadic):
            raise TypeError(f"{count} operands do not fit the names ({self.text})")
        positions: dict[str, Position] = {}
        start = 0
        for name in self.names:
            if name in absent:
                positions[name] = None
            elif name in self._variadic:
                positions[name] = slice(start, start + each_variadic)
                start += each_variadic
            else:
                positions[name] = start
                start += 1
        return positions

    def bind(self, items: Sequence[Any], attrs: Attrs) -> Operands:
        """Gives the operands' names to `items`, which has one entry for each operand."""
        return Operands(self.positions(len(items), attrs), items)


class Definition(NamedTuple):
    """All that the passes know about an op, apart from its lowering rule, its CUDA and its LLVM."""

    kind: Kind
    signature: Signature
    # Given the operands' types and the attributes, it returns the results' types or raises a CompileError.
    rule: Callable[..., Type | tuple[Type, ...]]
    # Given the operands' NumPy data and the attributes, it returns the results' data.
    meaning: Callable[..., Any]
    by_name: bool = False  # The meaning takes one `Operands` instead of positional arguments.
    bodies: int = 0  # the number of nested bodies

    # Lowering
    lowered_away: bool = False  # Lowering replaces it with other ops, so it has no CUDA.
    # Given a `Term` and the attributes, it computes the op from the simpler ones that replace it.
    expansion: Callable[..., Any] | None = None
    rearranges: bool = False  # Each element of its result is a fixed element of its operands.
    needs_whole_warp: bool = False  # It cannot run in part of a warp, so narrow rows cannot share a warp.
    depends_on_card: bool = False  # Its lowering differs between compute capabilities.
    needs_sm_90a: bool = False  # Its CUDA compiles only for that architecture.

    # Memory
    # The operands whose elements it accesses, and how. It may be a function of the attributes.
    buffers: Mapping[str, Use] | Callable[[Attrs], Mapping[str, Use]] = MappingProxyType({})
    # Given an `Operands` of NumPy data and the attributes, it returns a `Footprint` for each of `buffers`.
    footprint: Callable[..., Any] | None = None
    strided: bool = False  # It moves one `payload` to or from a `Window` of `buffer`.
    indexed: bool = False  # Each lane moves its `payloads` to or from its own `offset` in `buffer`.
    # The names of a buffer and of the lanes' offsets into it, which lowering rewrites if that is a tile.
    lane_offset: tuple[str, str] | None = None
    element_size: int | None = None  # the bytes that its offsets count, if no operand or attribute says so

    # Synchronisation
    synchronises: bool = False  # It waits for other warps, or lets them go on.
    asynchronous: bool = False  # It starts, or waits for, work that may go on while the warp does.
    # With the arguments of the meaning, it returns which warps must wait before they can run the op.
    blocked: Callable[..., Any] | None = None
    deadlock: str = ""  # the message if they wait for ever, with the attributes as format fields

    # Arithmetic
    is_comparison: bool = False  # It compares its operands, and gives bools.
    is_shuffle: bool = False  # It is a warp shuffle, which `ws.explain` counts.
    is_costly: bool = False  # A branch that skips it is faster than computing both sides and selecting.
    narrows: bool = False  # On i64 it can run in 32 bits, if the operands and the result fit.
    takes_halves: bool = False  # Its CUDA takes f16 and bf16 directly, not widened to f32.
    keeps_low_bits: bool = False  # The low n bits of an integer result depend only on the operands' low n.
    copies_bits: bool = False  # It hands on an operand's bits unchanged, so it never makes a NaN.
    combines_lanes: bool = False  # It does arithmetic on many elements to make each element of its result.

    def uses(self, attrs: Attrs) -> Mapping[str, Use]:
        """Returns `buffers` for an op with these attributes."""
        return self.buffers(attrs) if callable(self.buffers) else self.buffers
