"""Functions for `ws.jit` and `ws.elementwise`, with a call on views of all sorts."""

import math
from dataclasses import replace

from warpsimd.experimental import Card
from warpsimd.runtime.cards import H100

from . import grammar
from .expressions import Expressions
from .generator import Context, Program, Writer
from .matrices import WithLines

NARROW_WIDTHS = [1, 2, 3, 4, 4, 5, 7, 8, 8, 12, 16, 16, 20, 24, 31, 32, 32, 33, 48, 64, 64, 100, 128]
# With one multiprocessor, a few rows count as many. The older cards have no clusters.
CARDS = [H100, H100._replace(multiprocessors=1), Card(86, 84, 99 * 1024), Card(75, 1, 64 * 1024)]
ALIGNMENT = 16  # This many elements of any type are a whole number of the widest accesses.


class MappedWriter(Writer):
    """Its function has the parameters `w`, `v0` and `v1`, and returns some of its variables."""

    barred = "readable"
    decorator = "jit"
    helper_chance = 0.1
    card = None
    transposes = 0.1  # the chance that an array's axes are in another order in memory

    def program(self):
        own = self.expressions().shape if self.decorator == "jit" else ()
        vectors = {"v0": self.dtypes[0], "v1": self.dtypes[1], "m0": "bool"}
        results = {
            name: (vectors[name], own) for name in self.random.sample([*vectors], self.count_results())
        }
        results["digest"] = "u32", own if self.has_vector_digest else ()
        results["mix(u32(1), s0, i64(path))"] = "u32", ()
        results |= self.more_results()
        result = ", ".join(results)
        self.write_function(Context(result=result), result)

        inputs = {name: self.input(name, vectors[name], own) for name in ("v0", "v1")}
        parameters = self.parameters(inputs)
        arguments = [*parameters.values()]
        if self.chance(0.5):
            outs = [self.output(inputs.get(name), *type) for name, type in results.items()]
            arguments.append(f"out=({', '.join(outs)})")
        lines = [f"@ws.{self.decorator}", f"def function({', '.join(parameters)}):", *self.lines]
        lines += [
            f"def program({', '.join(self.arrays)}):",
            f"    return function({', '.join(arguments)})",
            "",
        ]
        return Program(self.seed, "\n".join(lines), self.arrays, card=self.card)

    def count_results(self):
        return self.random.choice([1, 1, 2, 3])

    def more_results(self):
        return {}

    def parameters(self, inputs):
        """Returns the text of each parameter and of its argument."""
        rows = f"np.arange({math.prod(self.leading)}).reshape({self.leading}) % 11"
        return {"row: i64": rows, **{name: text for name, (text, _) in inputs.items()}}

    def declare_variables(self):
        self.write("w = int(row)")
        super().declare_variables()

    def first_values(self):
        self.write("digest = type(v0.cast(u32)).splat(1)" if self.has_vector_digest else "digest = u32(1)")

    def weights(self, context):
        return super().weights(context) | dict.fromkeys([self.load, self.store, self.atomic], 0)

    # Arrays

    def view(self, dtype, shape):
        """Adds an array, and returns the text of a view of it that has this shape."""
        order = [*range(len(shape))]
        if self.chance(self.transposes):
            self.random.shuffle(order)
        sizes, slices, is_plain = [], [], self.is_aligned or self.chance(0.3)
        for axis in order:
            step = 1 if is_plain else self.random.choice([1] * 6 + [2, -1])
            start = 0 if is_plain else self.random.choice([0, 0, 1, 2])
            stop = start + shape[axis] * abs(step)
            sizes.append(stop + (-stop % ALIGNMENT if axis == order[-1] and self.chance(0.5) else 0))
            slices.append(
                f"{start}:{stop}:{step}" if step > 0 else f"{stop - 1}:{start - 1 if start else ''}:-1"
            )
        self.arrays[name := self.fresh("array")] = dtype, tuple(sizes)
        inverse = [order.index(axis) for axis in range(len(shape))]
        return f"{name}[{', '.join(slices)}]" + f".transpose({inverse})" * (order != sorted(order))

    def input(self, name, dtype, own):
        """Returns the text of an argument, and whether a result could take its place."""
        leading = self.leading
        if name == "v1" and self.chance(0.4):
            leading = [self.random.choice([1, size]) for size in leading][self.random.choice([0, 0, 1]) :]
        stored = [*leading, *own] or [1]
        if name == "v1" and self.chance(0.15):
            shape, stored[self.random.randrange(len(stored))] = tuple(stored), 1
            return f"np.broadcast_to({self.view(dtype, stored)}, {shape})", False
        return self.view(dtype, stored), stored == [*self.leading, *own]

    def output(self, argument, dtype, own):
        text, could_be_written = argument or (None, False)
        return text if could_be_written and self.chance(0.7) else self.view(dtype, (*self.leading, *own))


class NarrowRowWriter(MappedWriter):
    """Rows that share a warp take their own paths, each in its own few lanes."""

    def choose_sizes(self):
        self.is_aligned, self.has_vector_digest = self.chance(0.5), self.chance(0.7)
        self.width = self.random.choice(NARROW_WIDTHS)
        self.leading = self.random.choice([(1,), (3,), (7,), (9,), (2, 3), (18,), (5, 7), (37,)])
        self.budget = 4
        if self.chance(0.7):  # A wider vector would give each row more lanes.
            self.barred += "|resized"

    def weights(self, context):
        return super().weights(context) | {self.reduce: 4}

    def reduce(self, context):
        total = self.expressions(depth=1).one_of(grammar.ROW_TOTALS)
        self.write(f"digest = mix(digest, {total}, i64({{mask}}.{{mask_query}}()))", depth=0)


class MatrixRowWriter(WithLines, MappedWriter):
    barred = "readable|first_set|last_set"
    has_vector_digest = False
    transposes = 0.3

    def choose_sizes(self):
        super().choose_sizes()
        self.leading = self.random.choice([(1,), (3,), (5,), (2, 3)])
        self.budget /= 2

    def parameters(self, inputs):
        row, *views = super().parameters(inputs).items()
        typed = zip(views, self.dtypes, strict=True)
        return dict([row, *((f"{name}: Simd[{x}, {self.width}]", text) for (name, text), x in typed)])


class WideExpressions(Expressions):
    def registers(self):
        return 1  # Spreading gives a lane about as many at any width.

    def crossing_lanes(self):
        if self.width != self.program.width:
            return None
        if self.program.group and self.affords(0.3, 1):
            return self.one_of(grammar.GROUP_FOLDS)
        if self.program.allowed(grammar.WIDE_SCANS) and self.affords(0.2, 1.5):
            return self.one_of(grammar.WIDE_SCANS)
        return self.one_of(grammar.WIDE_ROWS) if self.chance(0.3) else None

    def variable(self):
        if self.width in (None, self.program.width):
            return super().variable()
        return f"extra.cast({self.dtype})"

    def mask(self):
        if self.width == self.program.width and self.depth <= 0 and self.chance(0.5):
            return "m0"
        if self.width and self.depth > 0 and self.chance(0.6):
            return replace(self, dtype="bool").one_of(grammar.WIDE_MASKS)
        return replace(self, dtype=self.pick(self.program.dtypes)).one_of(grammar.COMPARISONS)

    def group(self):
        return self.program.group

    def any_lane(self):
        if self.chance(0.5):
            return f"({self.varying()} * {self.pick([1, 7919, 104729])} % {2 * self.width} - {self.width})"
        return self.pick([0, -1, self.program.random.randrange(-self.width, self.width)])


class WideRowWriter(MappedWriter):
    """Some also have a parameter `extra`, of another width."""

    language = WideExpressions
    barred = "readable|resized"
    helper_chance = 0
    transposes = 0.03

    def choose_sizes(self):
        self.is_aligned, self.has_vector_digest = self.chance(0.6), self.chance(0.7)
        self.card, self.budget = self.random.choice(CARDS), 2.5
        ranges = {
            (257, 1100): 30,
            (1100, 9000): 30,
            (9000, 40_000): 36,
            (40_000, 2**18): 3,
            (2**18, 2**20): 1,
        }
        (low, high), self.group = self.random.choices([*ranges], [*ranges.values()])[0], None
        self.width = self.random.randint(low, high)
        if self.chance(0.3):
            self.width = min((1 << (self.width - 1).bit_length()) + self.random.choice([0, 0, -1, 1]), 2**20)
        elif self.chance(0.5):
            self.group = self.random.choice([2, 4, 16, 32, 64, 128, 256, 3, 12, 20, 96])
            self.width = max(self.width // self.group, 256 // self.group + 1) * self.group
            if (
                self.group.bit_count() > 1
            ):  # Such groups rule out the folds of a whole row that have an order.
                self.barred += r"|^(?!.*group=).*(reduce|scan)"
        elif self.is_aligned:
            self.width += -self.width % ALIGNMENT
        self.leading = self.random.choice([(1,), (2,), (3,), (2, 2), (5,)][: 1 + 40_000 // self.width])
        if self.card.multiprocessors == 1 and self.width <= 2100 and self.chance(0.7):
            self.leading = self.random.choice([(9,), (17,), (3, 6)])  # So many rows get the fewest warps.
        self.extra = self.random.choice([None] * 10 + [5, 200, 300, 1024, 5000])

    def count_results(self):
        return self.random.choice([1, 1, 1, 2])

    def more_results(self):
        return {"extra + s0": (self.dtypes[1], (self.extra,))} if self.extra else {}

    def parameters(self, inputs):
        extra = {"extra": self.view(self.dtypes[1], (*self.leading, self.extra))} if self.extra else {}
        return super().parameters(inputs) | extra

    def weights(self, context):
        nests = not context.depth
        control = {self.branch: 2.5 * nests, self.for_loop: 1.5 * nests, self.while_loop: nests}
        return super().weights(context) | control | {self.assign_vector: 8, self.reduce: 3}

    def body(self, context):
        self.assign_vector(context)
        if self.chance(0.3):
            self.statement(context)

    def assign_vector(self, context):
        dtype = self.random.choice([*self.dtypes, *self.dtypes, "bool"])
        depth = 1 if context.depth or self.chance(0.5) else 2
        self.assign(dtype, self.width, self.expressions(dtype, depth).same())

    def reduce(self, context):
        width = self.extra if self.chance(0.5) else None
        self.write(
            f"digest = mix(digest, {self.expressions(depth=1, width=width).one_of(grammar.ROW_TOTALS)})"
        )


class ElementwiseExpressions(Expressions):
    def crossing_lanes(self):
        return None

    def mask(self):
        if self.width and self.depth > 0 and self.chance(0.5):
            return replace(self, dtype="bool").one_of(grammar.MASKS)
        if self.width and self.chance(0.3):
            return "m0"
        return replace(self, dtype=self.pick(self.program.dtypes)).one_of(grammar.COMPARISONS)


class ElementwiseWriter(MappedWriter):
    """Its scalars come from a number that is passed at run time, so all the elements take one path."""

    language = ElementwiseExpressions
    decorator = "elementwise"
    barred = r"readable|resized|\{N\}|group|\{vector(_mask)?\}|any_vector"
    has_vector_digest = True
    helper_chance = 0
    transposes = 0.5

    def choose_sizes(self):
        self.is_aligned, self.width, self.budget = self.chance(0.4), 32, 1.5
        sizes = [1, 2, 3, 5, 8, 16, 17, 24, 32, 33, 40, 64, 70, 130, 300]
        while True:
            self.leading = tuple(self.random.choices(sizes, k=self.random.choice([1, 2, 2, 2, 2, 3, 3])))
            if math.prod(self.leading) <= 3000:
                break

    def count_results(self):
        return self.random.choice([1, 1, 2])

    def parameters(self, inputs):
        return {"row": str(self.random.randrange(6)), **{name: text for name, (text, _) in inputs.items()}}

    def weights(self, context):
        return super().weights(context) | {self.reduce: 0, self.branch: not context.depth}
