"""Fills the holes of the grammar's forms with random expressions."""

import math
import re
from dataclasses import dataclass, replace

from . import grammar
from .grammar import FLOATS, INTEGERS, SIGNED

ROWS, COLUMNS = 6, 272  # of every view that a program of vectors starts from


@dataclass(frozen=True)
class Expressions:
    """Makes source text of one element type and width. A width of None asks for a scalar."""

    program: object
    dtype: str
    width: int | tuple[int, int] | None
    depth: int

    @property
    def shape(self):
        return self.width if isinstance(self.width, tuple) else (self.width or 1,)

    @property
    def size(self):
        return math.prod(self.shape)

    def fill_in(self, form):
        def hole(match):
            words = grammar.WORDS.get(match[1])
            return self.pick(words.split()) if words else str(getattr(self, match[1])())

        return re.sub(r"\{(\w+)\}", hole, form)

    def one_of(self, forms):
        return replace(self, depth=self.depth - 1).fill_in(self.pick(self.program.allowed(forms)))

    def pick(self, options):
        return self.program.random.choice(options)

    def chance(self, probability):
        return self.program.random.random() < probability

    def is_leaf(self):
        return self.depth <= 0 or (self.depth == 1 and self.chance(0.3))

    def affords(self, probability, cost):
        """Decides whether to use a form that compiles to much code: `cost` statements for each register."""
        cost *= self.registers()
        if affordable := self.chance(probability) and cost <= self.program.budget:
            self.program.budget -= cost
        return affordable

    def registers(self):
        return -(-self.size // 32)

    # Types

    def T(self):
        return self.dtype

    def N(self):
        return self.width

    def V(self):
        return f"Mask[{self.width}]" if self.dtype == "bool" else f"Simd[{self.dtype}, {self.width}]"

    # Numbers

    def value(self):
        if self.is_leaf():
            return self.variable()
        if not self.width and self.chance(0.6):
            return replace(self, width=self.program.width).one_of(grammar.SCALARS)
        if self.width and (crossing := self.crossing_lanes()):
            return crossing
        if self.dtype in FLOATS and self.affords(0.2, 1):
            return self.one_of(grammar.MATH)
        if self.dtype in FLOATS and self.affords(0.05, 2):
            return self.one_of(grammar.LONG_FLOAT_LANEWISE)
        special = grammar.FLOAT_LANEWISE if self.dtype in FLOATS else grammar.INTEGER_LANEWISE
        signed = grammar.SIGNED_LANEWISE if self.dtype in SIGNED + FLOATS else []
        return self.one_of(grammar.LANEWISE + special + signed)

    def crossing_lanes(self):
        if self.chance(0.2):
            return self.one_of(grammar.SWIZZLES)
        if self.affords(0.22, 0.5):
            return self.one_of(grammar.FOLDS)
        if self.affords(0.06, 1):
            return self.one_of(grammar.LONG_SWIZZLES)
        if self.affords(0.04, 2):
            return self.one_of(grammar.SORTS)
        if self.width <= 64 and self.affords(0.03, 0.5 if self.width <= 32 else 4):
            return f"{self.with_plain_bits()}.match_any().cast({self.dtype})"
        return self.bitcast() if self.chance(0.05) else None

    def with_plain_bits(self):
        value = replace(self, depth=self.depth - 1).value()
        return f"no_nan({value})" if self.dtype in FLOATS else value

    def bitcast(self):
        source = self.pick(grammar.NUMBERS)
        source_bits, bits = (int(x.lstrip("biuf")) for x in (source, self.dtype))
        width = self.width * bits // source_bits
        if width * source_bits != self.width * bits or width > 2 * max(self.width, 32):
            return None
        return f"{replace(self, dtype=source, width=width).with_plain_bits()}.bitcast({self.dtype})"

    def variable(self):
        if names := self.program.variables.get((self.dtype, self.width)):
            return self.pick(names)
        if not self.width:
            return f"i64({self.varying()}).cast({self.dtype})"
        if self.width != self.program.width:
            return f"{self.vector_leaf()}.resize({self.width}, {self.constant()})"
        return f"{replace(self, dtype=self.pick(self.program.dtypes)).variable()}.cast({self.dtype})"

    def vector_leaf(self):
        return replace(self, width=self.program.width).variable()

    def constant(self):
        if self.dtype == "bool":
            return self.pick(["True", "False"])
        if self.dtype in FLOATS:
            return self.pick(["0.0", "-0.0", "1", "0.1", "-2.5", "3", "1e-5", "1000.0"])
        bits = int(self.dtype[1:])
        edges = [-1, -5, -(2 ** (bits - 1))] if self.dtype in SIGNED else [2**bits - 1]
        return str(self.pick([0, 1, 2, 3, 7, 8, 100, 2 ** (bits - 1) - 1, *edges]))

    def operand(self):
        return self.value() if self.chance(0.6) else self.element()

    def element(self):
        if self.dtype == "bool":
            return self.boolean() if self.chance(0.3) else self.constant()
        return self.constant() if self.chance(0.5) else replace(self, width=None).value()

    def captured(self):
        return self.few() if self.chance(0.3) else replace(self, width=None).value()

    def divisor(self):
        return f"({self.value()} | 1)" if self.chance(0.6) else self.pick([1, 2, 3, 8, 10])

    def same(self):
        return self.mask() if self.dtype == "bool" else self.value()

    vector = value

    def other(self):
        return replace(self, dtype=self.pick([*self.program.dtypes, self.pick(grammar.NUMBERS)])).value()

    def float(self):
        return replace(self, dtype=self.pick(FLOATS)).value()

    def resized(self):
        return replace(self, width=self.pick([1, 2, 5, 16, 31, 32, 33, 64, 70])).same()

    def any_vector(self):
        return replace(self, dtype=self.pick(self.program.dtypes), width=self.program.width).value()

    def any_scalar(self):
        return replace(self, dtype=self.pick(self.program.dtypes), width=None).value()

    # Masks, untyped ints and conditions

    def mask(self):
        masks = replace(self, dtype="bool")
        if self.width and self.depth <= 0 and self.chance(0.5):
            return masks.variable()
        if not self.width or self.is_leaf() or self.chance(0.3):
            return replace(self, dtype=self.pick(self.program.dtypes)).one_of(grammar.COMPARISONS)
        if self.width <= 64 and self.chance(0.15):
            return masks.one_of(["{V}.from_bitmask({mask}.to_bitmask() * 3)"])
        return masks.one_of(grammar.SWIZZLES if self.chance(0.3) else grammar.MASKS)

    def vector_mask(self):
        return replace(self, width=self.program.width).mask()

    def varying(self):
        return self.pick(self.program.variables["int"])

    def few(self):
        return f"({self.varying()} & 3)"

    def integer(self):
        if self.is_leaf():
            return self.varying() if self.chance(0.75) else self.pick([-2, 0, 1, 2, 3, 5])
        return self.one_of(grammar.UNTYPED)

    def condition(self):
        is_simple = self.is_leaf() or self.chance(0.3)
        return replace(self, width=self.program.width).one_of(
            grammar.SIMPLE_CONDITIONS if is_simple else grammar.CONDITIONS
        )

    def boolean(self):
        """The operands of `and` and `or` may differ in type only where Python takes their truth."""
        return self.fill_in(self.pick(["(not {condition})", "(True if {condition} else False)"]))

    # Arguments of swizzles and folds

    def lane(self):
        return self.program.random.randrange(self.width + 2)

    def any_lane(self):
        wrapped = f"{self.integer()} * 7 % {2 * self.width} - {self.width}"
        return wrapped if self.chance(0.6) else self.program.random.randrange(-self.width, self.width)

    def permutation(self):
        return self.program.random.sample(range(self.width), self.width)

    def picks_of_two(self):
        return self.program.random.choices(range(2 * self.width), k=self.width)

    def group(self, most=8192):
        return self.pick([size for size in range(1, min(self.size, most) + 1) if self.size % size == 0][-4:])

    def fold(self):
        return self.pick(
            ["sum", "sum", "product", "min", "max"] + ["and", "or", "xor"] * (self.dtype in INTEGERS)
        )

    def scan_options(self):
        return f"exclusive={self.chance(0.5)}, group={self.pick([None, self.group()])}"

    def sort_options(self):
        group = None if self.width <= 65 and self.chance(0.6) else self.group(most=16)
        return f"descending={self.chance(0.5)}, group={group}"

    def indices_below(self, limit):
        """Returns indices with duplicates, and a few that are out of range at either end."""
        dtype = self.pick(["i32", "i32", "i64", "u32", "u64"] + ["i16", "u16"] + ["i8", "u8"] * (limit < 120))
        source = replace(self, dtype=self.pick(self.program.dtypes)).value()
        spread = f"({source}.cast(u32) + Simd[u32, {self.width}].iota() * {self.pick([0, 1, 5, 11])})"
        return f"(({spread} % {limit + 2}).cast({dtype}) - 1)"

    def lanes(self):
        return self.indices_below(self.size)

    # Memory

    def indices(self):
        return self.indices_below(self.pick([6, 40, COLUMNS + 20]))

    def row_indices(self):
        return self.indices_below(ROWS)

    def run_indices(self):
        return f"{self.indices_below(70)} * {self.pick([1, 4, 4])}"

    def distinct_indices(self):
        dtype, step = self.pick(["i32", "i64"]), self.pick([1, 1, 2, 3, -1])
        return f"(Simd[{dtype}, {self.width}].iota() * {step} + {self.varying()})"

    def readable(self):
        return self.program.array(self.pick(["source", "work"]), self.dtype)

    def writable(self):
        return self.program.array("work", self.dtype)

    def total(self):
        """Names an array that all warps update. It gets one kind of atomic, so that their order is free."""
        kind = self.fill_in("{commuting}")
        return f"{kind}({self.program.array(f'total_{kind}', self.dtype)}"

    def order(self):
        return f", order={self.pick(['relaxed', 'acquire', 'release', 'acq_rel', 'seq_cst'])!r}"

    def row(self):
        return self.pick([0, 0, -1, self.few(), f"{self.few()} - 2"])

    def columns(self):
        n = self.varying()
        stop = self.pick(["", "", f"{n} * 9", f"{self.width} + {n}", self.width - 1])
        if self.program.is_aligned:
            return f"{self.pick(['', 16, f'({n} & 15) * 16'])}:{stop}"
        start = self.pick(["", 3, self.varying(), f"{self.varying()} * 23"])
        steps = [2, 3, -1, -2, f"{self.varying()} | 1"]
        return f"{start}::{self.pick(steps)}" if self.chance(0.3) else f"{start}:{stop}"

    def line(self):
        if not self.program.is_aligned and self.chance(0.1):
            return f":, {self.varying()}"
        return f"{self.row()}, {self.columns()}"

    def tile(self):
        rows = self.pick([":", "1:", f"{self.few()}:", "::-1", "::2"])
        return f"[{rows}, {self.columns()}]" + ".T" * (not self.program.is_aligned and self.chance(0.2))

    def tile_shape(self):
        rows = self.pick([rows for rows in range(1, 13) if self.width % rows == 0][-3:])
        return rows, self.width // rows

    def fill(self):
        return self.same() if self.chance(0.3) else self.element()

    def any_mask(self):
        return self.pick([f", mask={self.mask()}", ""])

    def load_mask(self):
        """Gives an aligned program no vector as a mask, since that rules out wide accesses."""
        if self.chance(0.15):
            return f", mask={self.boolean()}"
        return "" if self.program.is_aligned else self.any_mask()
