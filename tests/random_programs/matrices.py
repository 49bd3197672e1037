"""Kernels whose values have two axes, some of them from the tensor cores."""

import math
from dataclasses import replace

from . import grammar
from .expressions import Expressions
from .generator import GRIDS, WARPS, Context, Writer

ODD_SHAPES = [
    (1, 7), (9, 1), (2, 3), (3, 5), (5, 7), (7, 9), (3, 33), (33, 3), (6, 20), (12, 10), (5, 24), (17, 6),
    (2, 70), (11, 13), (4, 12), (35, 2), (3, 16), (16, 5),
]  # fmt: skip
ROUND_SHAPES = [
    (2, 2), (4, 4), (4, 8), (8, 4), (8, 8), (2, 64), (64, 2), (4, 32), (32, 4), (8, 16), (16, 8), (16, 16),
    (8, 24), (4, 48), (6, 32), (4, 64), (16, 32),
]  # fmt: skip
PRODUCT_SHAPES = [(16, 8), (16, 8), (16, 8), (16, 16), (16, 16), (32, 8), (16, 24), (16, 32), (32, 16)]


def _as_width(shape):
    return tuple(shape) if len(shape) == 2 else shape[0]


def _replaced(shape, axis, size):
    return tuple(size if i == axis else x for i, x in enumerate(shape))


class MatrixExpressions(Expressions):
    """A width may be a pair. The 1-D vectors mostly come from matrices, and so have their layouts."""

    @property
    def is_matrix(self):
        return isinstance(self.width, tuple)

    def of_shape(self, *shape):
        return replace(self, width=_as_width(shape))

    def inner(self, *shape):
        return replace(self, width=_as_width(shape), depth=self.depth - 1)

    def between(self, low, high):
        return self.program.random.randint(low, high)

    # Values

    def crossing_lanes(self):
        if self.could_be_reduced() and self.affords(0.6, 0.2):
            return self.reduced()
        if self.chance(0.35):
            return self.rearranged()
        if not self.is_matrix:
            return super().crossing_lanes()
        if self.affords(0.3, 0.2):
            return self.one_of(grammar.AXIS_FOLDS)
        if self.affords(0.1, 0.3):
            return self.one_of(grammar.FOLDS)
        if self.width[1] <= 8 and self.affords(0.03, 1):
            return self.one_of(["ws.sort({value}, descending={truth})", "ws.sort({other}, {value})[1]"])
        if self.chance(0.1):
            rows, columns = self.width
            return f"({self.inner(rows, 1).value()} - {self.inner(columns).value()})"
        if self.chance(0.04):
            return self.one_of(["{resized}.swizzle_dyn({lanes})"])
        return self.bitcast() if self.chance(0.05) else None

    def bitcast(self):
        if not self.is_matrix:
            return super().bitcast()
        source, (rows, columns) = self.pick(grammar.NUMBERS), self.width
        source_bits, bits = (int(x.lstrip("biuf")) for x in (source, self.dtype))
        if columns * bits % source_bits or bits > 2 * source_bits:
            return None
        wide = replace(self, dtype=source, width=(rows, columns * bits // source_bits))
        return f"{wide.with_plain_bits()}.bitcast({self.dtype})"

    def could_be_reduced(self):
        return self.size <= 70 and self.size in self.shape

    def stacked(self):
        """Returns a matrix that has a line for each element of this shape, and the axis that must go."""
        axes = [i for i in (0, 1) if not self.is_matrix or self.width[i] == 1]
        own = self.program.width
        if fitting := [i for i in axes if own[1 - i] == self.size]:
            return self.of_shape(*own), self.pick(fitting)
        axis = self.pick(axes)
        return self.of_shape(*_replaced((self.size, self.size), axis, self.between(2, 4))), axis

    def reduced(self):
        matrix, axis = self.stacked()
        keywords = f"axis={axis}" + ", keepdims=True" * self.is_matrix
        forms = grammar.VOTES if self.dtype == "bool" else grammar.REDUCTIONS
        return matrix.one_of([form.replace("$", keywords) for form in forms])

    def rearranged(self):
        """Each of these serves vectors and masks alike."""
        ways = [self.reshaped, self.sliced] + [self.joined] * (self.size > 1)
        if self.is_matrix:
            ways += [self.transposed, self.transposed, self.with_replacement]
        if self.could_be_reduced():
            ways += [self.with_new_axis if self.is_matrix else self.line_of_matrix] * 3
        return self.pick(ways)()

    def transposed(self):
        return f"{self.inner(*self.width[::-1]).same()}.T"

    def with_replacement(self):
        return self.one_of(["{same}.replace({any_lane}, {element})"])

    def with_new_axis(self):
        return self.inner(self.size).same() + ("[None]" if self.width[0] == 1 else "[:, None]")

    def line_of_matrix(self):
        matrix, axis = self.stacked()
        return f"{matrix.inner(*matrix.shape).same()}[{':, ' * axis}{self.index_in(matrix.shape[axis])}]"

    def reshaped(self):
        rows = self.pick([rows for rows in range(1, self.size + 1) if self.size % rows == 0])
        shape = self.pick([(self.size,), (rows, self.size // rows), (rows, self.size // rows)])
        return f"{self.inner(*shape).same()}.reshape({self.width})"

    def sliced(self):
        axis = self.between(0, len(self.shape) - 1)
        length = self.shape[axis]
        longer = length + self.pick([0, 1, 2, 8 if length % 8 == 0 else 3, length * (self.size <= 128)])
        source = self.inner(*_replaced(self.shape, axis, longer)).same()
        return f"{source}[{':, ' * axis}{self.slice_of(longer, length)}]"

    def slice_of(self, available, length):
        step = self.pick([x for x in (1, 1, 1, 1, -1, 2, -3) if (length - 1) * abs(x) < available])
        span = (length - 1) * abs(step) + 1
        low = self.pick([0, available - span, self.between(0, available - span)])
        return (
            f"{low}:{low + span}:{step}" if step > 0 else f"{low + span - 1}:{low - 1 if low else ''}:{step}"
        )

    def joined(self):
        axis = self.pick([i for i, size in enumerate(self.shape) if size > 1])
        length = self.shape[axis]
        first = self.pick([length // 2, self.between(1, length - 1)])
        parts = [self.inner(*_replaced(self.shape, axis, size)).same() for size in (first, length - first)]
        return f"ws.concat([{', '.join(parts)}], axis={axis})"

    def variable(self):
        """A shape that no variable has is cut from copies of one."""
        own = self.program.width
        if self.width in (None, own) or ((self.dtype, self.width) in self.program.variables):
            return super().variable()
        text = self.vector_leaf()
        if self.width == own[::-1] and self.chance(0.8):
            return f"{text}.T"
        if self.size == math.prod(own):
            return f"{text}.reshape({self.width})"
        if not self.is_matrix and self.width <= max(own):
            axis = self.pick([i for i in (0, 1) if own[1 - i] >= self.width])
            text, own = f"{text}[{':, ' * axis}{self.between(0, own[axis] - 1)}]", (own[1 - axis],)
        elif not self.is_matrix:
            text, own = f"{text}.reshape(-1)", (math.prod(own),)
        for axis in sorted(range(len(own)), key=lambda i: self.shape[i] / own[i]):
            length, copies = self.shape[axis], -(-self.shape[axis] // own[axis])
            if copies > 1:
                text = f"ws.concat([{text}] * {copies}, axis={axis})"
            if copies * own[axis] > length:
                text += f"[{':, ' * axis}{self.slice_of(copies * own[axis], length)}]"
        return text

    def broadcastable(self):
        """Returns this shape, or one that broadcasts to it."""
        if not self.is_matrix or self.chance(0.5):
            return self
        rows, columns = self.width
        return self.of_shape(*self.pick([(rows, 1), (rows, 1), (1, columns), (columns,)]))

    def operand(self):
        return self.broadcastable().value() if self.chance(0.7) else self.element()

    # Masks

    def mask(self):
        masks = replace(self, dtype="bool")
        if not self.width or self.depth <= 0 or self.chance(0.3):
            return replace(self, depth=min(self.depth, 0)).plain_mask()
        if self.could_be_reduced() and self.chance(0.3):
            return masks.reduced()
        if self.chance(0.3):
            return masks.rearranged()
        return masks.one_of(grammar.MATRIX_MASKS) if self.is_matrix else self.plain_mask()

    def plain_mask(self):
        return super().mask()

    def spread_mask(self):
        return self.broadcastable().mask()

    def by_position(self):
        if not self.is_matrix:
            return self.fill_in("(Simd[i32, {N}].iota() {comparison} {varying} * 4)")
        rows, columns = f"Simd[i32, {self.width[0]}].iota()[:, None]", f"Simd[i32, {self.width[1]}].iota()"
        forms = [
            f"({columns} {{comparison}} {rows} + {{varying}})",
            f"(({rows} < {{varying}} + 3) & ({columns} < {{varying}} * {self.pick([1, 4, 8])}))",
            "(Simd[i32, {N}].iota() {comparison} {varying} * 8)",
        ]
        return self.fill_in(self.pick(forms))

    def index_in(self, length):
        return self.inner(length).lane_of_line()

    def lane_of_line(self):
        return super().any_lane()

    def any_lane(self):
        if not self.is_matrix:
            return self.lane_of_line()
        return f"({self.index_in(self.width[0])}, {self.index_in(self.width[1])})"

    # Memory

    def offset(self):
        return f"{self.program.array('offsets', 'i32')}[w]"

    def columns(self):
        stop = self.pick(["", "", "", f"{self.varying()} * 8", f"{self.shape[-1]} + {self.varying()}"])
        starts = ["", "", 16, f"{self.few()} * 8", f"{self.offset()} * 16"]
        if not self.program.is_aligned and self.chance(0.6):
            starts = [1, 3, self.varying(), self.offset(), f"{self.offset()} * 2"]
            if self.chance(0.3):
                return f"{self.pick(starts)}::{self.pick([2, -1, 3])}"
        return f"{self.pick(starts)}:{stop}"

    def window(self):
        if not self.is_matrix:
            return f"[{self.line()}]"
        return self.tile() + ".T" * self.chance(0.1)

    def at(self):
        starts = ["0", "-1", "-8", "4", "{varying}", "{varying} * 4", "{offset} * 8", "{few} * 16 - 16", "30"]
        at = ", ".join(self.fill_in(self.pick(starts)) for _ in self.shape)
        return f"({at})"

    def index_pair(self):
        rows, columns = self.program.view_shape
        if self.is_matrix and self.chance(0.5):
            down, across = self.of_shape(self.width[0], 1), self.of_shape(self.width[1])
            return f"{down.indices_below(rows)}, {across.indices_below(columns)}"
        return f"{self.broadcastable().indices_below(self.pick([3, rows]))}, {self.indices_below(columns)}"

    def distinct_pair(self):
        if not self.is_matrix:
            return f"{self.few()}, {self.distinct_indices()}"
        down, across = (self.of_shape(size).distinct_indices() for size in self.width)
        return self.pick([f"{down}[:, None], {across}", f"{across}, {down}[:, None]"])

    def fill(self):
        return self.broadcastable().same() if self.chance(0.3) else self.element()

    def any_mask(self):
        return f", mask={self.spread_mask()}" if self.chance(0.4) else ""

    def load_mask(self):
        return f", mask={self.broadcastable().by_position()}" if self.chance(0.3) else super().load_mask()


class WithLines:
    """Adds variables for a matrix's rows, columns and transpose, which control flow carries too."""

    language = MatrixExpressions

    def choose_sizes(self):
        self.is_aligned = self.chance(0.5)
        self.width = self.random.choice(
            ROUND_SHAPES if self.chance(0.3 + 0.4 * self.is_aligned) else ODD_SHAPES
        )
        self.budget = 7 if math.prod(self.width) <= 128 else 4
        self.view_shape = (36, 80) if self.is_aligned or self.chance(0.6) else (35, 77)

    def declare_variables(self):
        super().declare_variables()
        rows, columns = self.width
        widths = [rows, columns, (rows, 1), (1, columns), (columns, rows), rows * columns]
        self.others = []
        for name, width in zip(("u0", "u1"), self.random.sample(widths, 2), strict=True):
            dtype = self.random.choice(self.dtypes)
            self.write(f"{name} = {{value}}", dtype, depth=self.random.choice([0, 1]), width=width)
            self.variables.setdefault((dtype, width), []).append(name)
            self.others.append((dtype, width))

    def some_variable(self):
        """Returns the element type and the width of a variable."""
        if self.chance(0.3):
            return self.random.choice(self.others)
        return self.random.choice([*self.dtypes, *self.dtypes, "bool"]), self.width

    def assign_vector(self, context):
        dtype, width = self.some_variable()
        operators = ["=", "^="] if dtype == "bool" else ["=", "=", "=", "+="]
        self.assign(dtype, width, self.expressions(dtype, width=width).same(), operators)

    def reduce(self, context):
        line = self.expressions(depth=self.random.choice([1, 2]), width=self.random.choice(self.width))
        self.write(f"digest = mix(digest, {line.reduced()})")

    def weights(self, context):
        return super().weights(context) | {self.assign_vector: 9, self.assign_scalar: 1, self.reduce: 2}


class MatrixWriter(WithLines, Writer):
    barred = "first_set|last_set"
    helper_chance = 0.1

    def outermost(self):
        return Context(result="mix(digest, {any_vector}, i64(path))")

    def first_values(self):
        self.write("digest = u32(1)")
        for name, dtype in zip(("v0", "v1"), self.dtypes, strict=True):
            source = self.array("source", dtype) + self.random.choice(["[w:]"] * 4 + [".T[w:]", "[:, w:]"])
            self.write(f"{name} = {{V}}.load({source}, 1)", dtype)

    def weights(self, context):
        return super().weights(context) | {self.load: 3, self.store: 3.5}

    def load(self, context):
        dtype, width = self.some_variable()
        self.assign(dtype, width, self.expressions(dtype, 1, width).one_of(grammar.WINDOW_LOADS))

    def store(self, context):
        dtype, width = self.some_variable()
        forms = grammar.WINDOW_STORES if self.chance(0.9) else grammar.SCATTERS_WITH_DUPLICATES
        width = self.random.choice(self.width) if self.chance(0.15) else width
        self.write(self.random.choice(forms), dtype, depth=self.random.choice([0, 1]), width=width)
        if self.chance(0.3):
            self.write("digest = mix(digest, {V}.load({writable}{window}))", dtype)

    def atomic(self, context):
        form = self.random.choice(grammar.WINDOW_ATOMICS if self.chance(0.6) else grammar.ATOMICS)
        dtype = self.random.choice(["i32", "u32", "i64", "u64"])
        self.write(form, dtype, depth=self.random.choice([0, 0, 1]), width=self.some_variable()[1])


class ProductWriter(MatrixWriter):
    """`v0` starts as a product, so the layout of the tensor cores meets all the operations on matrices."""

    grids = [grid for grid in GRIDS if grid != WARPS]  # noqa: RUF012
    helper_chance = 0

    def choose_sizes(self):
        self.is_aligned, self.view_shape = self.chance(0.7), (36, 80)
        self.width = self.random.choice(PRODUCT_SHAPES)
        self.budget = 4 if math.prod(self.width) <= 256 else 2.5
        self.dtypes = ["f32", self.random.choice([x for x in grammar.NUMBERS if x != "f32"])]

    def program(self):
        return super().program()._replace(oldest_capability=80)

    def first_values(self):
        super().first_values()
        dtype, depth = self.random.choice(["f16", "bf16"]), self.random.choice([16, 16, 32])
        for name, shape in {"left": (self.width[0], depth), "right": (depth, self.width[1])}.items():
            step = self.random.choice([1, 1, -1])
            source = f"{self.array('source', 'i8')}[:, {self.random.randrange(40)}:]"
            tile = f"filled_tile({dtype}, {shape[::step][0]}, {shape[::step][1]}, {source})"
            self.write(f"{name} = {tile}{'.T' * (step < 0)}")
        self.write(f"v0 = {self.product(self.random.choice(['v0', '{V}.splat(0)']))}", "f32")

    def product(self, accumulator):
        if self.chance(0.6):
            return f"mma(left, right, {accumulator})"
        return f"mma(left, right, {accumulator}.reshape(-1)).reshape({self.width})"

    def weights(self, context):
        return super().weights(context) | {self.multiply: 4}

    def multiply(self, context):
        flat = math.prod(self.width)
        if ("f32", flat) in self.variables:
            self.assign("f32", flat, f"mma(left, right, {self.expressions('f32', 1, flat).value()})")
        else:
            self.assign("f32", self.width, self.product(self.expressions("f32", 1).value()))
