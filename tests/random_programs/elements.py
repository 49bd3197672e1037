"""Elementwise functions in which each element takes its own path, and one of them may fault."""

import math
from dataclasses import replace

from . import grammar
from .generator import DEEPEST, Context, Program, Writer
from .mapped import ElementwiseExpressions, ElementwiseWriter


class OwnPathExpressions(ElementwiseExpressions):
    def condition(self):
        if self.chance(0.35):
            return replace(self, width=self.program.width, depth=min(self.depth, 1)).mask()
        return super().condition()

    def value(self):
        if self.width and not self.is_leaf() and self.chance(0.25):
            kind = grammar.FLOAT_PATHS if self.dtype in grammar.FLOATS else grammar.INTEGER_PATHS
            return self.one_of(kind + grammar.PATHS)
        return super().value()


class OwnPathWriter(ElementwiseWriter):
    """Its `w` differs between elements, and so do all its numbers. Some are called for the rows of `jit`."""

    language = OwnPathExpressions
    helper_chance = 0.25

    def choose_sizes(self):
        self.is_aligned, self.width, self.budget = self.chance(0.4), 32, 5
        self.leading = self.random.choice([(7,), (33,), (45,), (3, 5), (2, 20), (9, 3), (2, 2, 6)])
        self.is_inlined, self.may_fault = self.chance(0.3), self.chance(0.25)

    def program(self):
        result = "v0, m0, mix(digest, v1, s0, i64(path)), path"
        self.write_function(Context(result=result), result)
        places = f"np.arange({math.prod(self.leading)}).reshape({self.leading})"
        views = (self.view(dtype, self.leading) for dtype in self.dtypes)
        arguments = f"{places} % 5, {places}, {', '.join(views)}, np.arange(7, dtype='u1') * 9"
        parameters, options = "row, place, v0, v1, table: ws.View", f"checked={self.chance(0.5)}"
        if "fault" in "".join(self.lines):
            options = "checked=True"
        lines = [f"@ws.elementwise({options})", f"def function({parameters}):", *self.lines]
        if self.is_inlined:
            lines += [f"@ws.jit({options})", f"def rows({parameters}):"]
            lines += ["    return function(row, place, v0, v1, table)"]
        called = "rows" if self.is_inlined else "function"
        lines += [f"def program({', '.join(self.arrays)}):", f"    return {called}({arguments})", ""]
        return Program(self.seed, "\n".join(lines), self.arrays)

    def helper(self):
        kind = self.dtypes[0], self.width
        with self.under("def helper(n, items):", ints=["n", "n"]):
            self.variables[kind] = [*self.variables[kind], "items[0]", "items[1]"]
            self.write("nonlocal flag, path, digest, n0, n1, v0, v1, s0, m0")
            context = Context(depth=2, result="{integer} & 7, {mask}")
            self.jump(context)
            self.body(context)
            self.write(f"return {context.result}")
        self.helper_cost = 1

    def weights(self, context):
        own = {self.look_up: 1.5, self.mix_forms: 1, self.fault: 6 * (self.may_fault and context.depth > 0)}
        return (
            Writer.weights(self, context)
            | dict.fromkeys([self.load, self.store, self.atomic, self.reduce], 0)
            | own
        )

    def look_up(self, context):
        """The elements on the other side have an index that is out of range."""
        index = self.random.choice(["{varying} * 3", "v0.cast(i8)", "v1.cast(u16)"])
        name = self.fresh("index")  # With one name, an int would have to fit another look-up's type.
        self.write(f"{name} = {index}")
        with self.under(f"if 0 <= {name} < 7:"):
            self.write(f"digest = mix(digest, table[{name}])")

    def mix_forms(self, context):
        """On one path this is a Python float, which must not be rounded until it meets a typed value."""
        dtype, number = self.random.choice(["f16", "bf16", "f32"]), self.random.randrange(1, 50) / 10
        self.write(f"either = {number} if {{mask}} else v0.cast({dtype})")
        self.write(f"digest = mix(digest, (v1 > 1).cast({dtype}) + (either * 7 - {{few}}) / 3)")

    def fault(self, context):
        """Only one element can fault, and only here, so that all backends report the same."""
        chosen, self.may_fault = self.random.randrange(math.prod(self.leading)), False
        if self.chance(0.3):
            with self.under(f"if place == {chosen}:"):
                self.statement(replace(context, depth=DEEPEST, result=None, can_break=False))
                self.write("raise ValueError('a fault')")
        else:
            self.write(self.random.choice(grammar.FAULTS).replace("$", f"(place - {chosen})") + "  # a fault")
