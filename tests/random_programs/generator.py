"""Writes a random kernel of vectors: its variables, helpers and nested statements. Other kinds extend it."""

import re
from contextlib import contextmanager
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

from . import grammar
from .expressions import COLUMNS, ROWS, Expressions

WARPS = ROWS
GRIDS = [WARPS, (2, 3), WARPS, ((1, 3), 2)]
PROGRAMS_PER_KERNEL = 10  # This many consecutive seeds have one kind and one grid, so as to share a launch.
WIDTHS = [1, 2, 3, 7, 8, 12, 16, 20, 24, 30, 31, 32, 32, 32, 33, 35, 48, 63, 65, 100, 130]
ALIGNED_WIDTHS = [40, 64, 64, 72, 96, 128, 128, 200, 256]
BUDGET = 10  # roughly the number of statements in a program
DEEPEST = 3


class Program(NamedTuple):
    """`text` defines `program`, which takes the arrays and returns a digest of all that it computed.

    With a grid, each warp of a kernel calls it. With none, the host calls it, and it returns arrays.
    """

    seed: int
    text: str
    arrays: dict[str, tuple[str, tuple[int, ...]]]  # the element type and the shape of each
    grid: object = None
    card: object = None  # the card to act as, if that matters
    oldest_capability: int = 0


@dataclass(frozen=True)
class Context:
    """What a statement may do at its place in the program."""

    depth: int = 0
    loops: int = 0
    can_break: bool = False
    result: str | None = None  # the form of what `return` gives, if it is allowed
    is_convergent: bool = False  # all the warps of a block get here together


class Writer:
    language = Expressions
    grids = GRIDS
    barred = None  # a pattern for the forms that this kind of program cannot have
    helper_chance = 0.4

    def __init__(self, seed):
        self.seed, self.random = seed, Random(seed)
        self.grid = Random(f"grid {seed // PROGRAMS_PER_KERNEL}").choice(self.grids)
        self.dtypes = self.random.sample(grammar.NUMBERS, 2)
        self.view_shape = ROWS, COLUMNS
        self.choose_sizes()
        self.variables = {"int": ["w"]}
        self.arrays, self.lines = {}, []
        self.helper_cost = 0
        self.indent = 1
        self.names = 0

    def choose_sizes(self):
        self.is_aligned = self.chance(0.25)
        self.width = self.random.choice(ALIGNED_WIDTHS if self.is_aligned else WIDTHS)
        self.budget = BUDGET if self.width <= 64 else BUDGET * 0.7

    def program(self):
        self.write_function(self.outermost(), "mix(digest, v0, v1, *acc, m0, s0, i64(path))")
        head = [f"def program({', '.join(self.arrays)}):", "    w = ws.warp_id()"]
        head += [f"    {name} = {name}[w]" for name in self.arrays if name.startswith("work")]
        return Program(self.seed, "\n".join([*head, *self.lines, ""]), self.arrays, self.grid)

    def outermost(self):
        # A warp that returned would meet the barriers of the next program in its kernel.
        if self.grid != WARPS and self.chance(0.7):
            return Context(is_convergent=True)
        return Context(result="mix(digest, {any_vector}, i64(path))")

    def write_function(self, context, result):
        self.declare_variables()
        if self.chance(self.helper_chance):
            self.helper()
            self.call(Context())
        while self.budget > 0:
            self.statement(context)
        self.write("path += n0 + 32 * n1 + 1024 * state['n'] + 32768 * flag")
        self.write(f"return {result}")

    def chance(self, probability):
        return self.random.random() < probability

    def allowed(self, forms):
        return [form for form in forms if not (self.barred and re.search(self.barred, form))]

    def array(self, role, dtype):
        shapes = {"source": self.view_shape, "work": (WARPS, *self.view_shape), "offsets": (WARPS,)}
        self.arrays[name := f"{role}_{dtype}"] = dtype, shapes.get(role, (COLUMNS,))
        return name

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def expressions(self, dtype=None, depth=2, width=None):
        return self.language(self, dtype or self.random.choice(self.dtypes), width or self.width, depth)

    def write(self, form, dtype=None, depth=1, width=None):
        self.lines.append("    " * self.indent + self.expressions(dtype, depth, width).fill_in(form))

    @contextmanager
    def under(self, header, depth=1, ints=()):
        """Writes a header and indents what follows, in which `ints` are further int variables."""
        self.write(header, depth=depth)
        outer = self.variables
        self.variables = outer | {"int": [*outer["int"], *ints]}
        self.indent += 1
        yield
        self.indent -= 1
        self.variables = outer

    def declare_variables(self):
        first, second = self.dtypes
        a, b = self.random.randrange(1, 13), self.random.randrange(13)
        self.write(f"n0, n1, flag = (w * {a} + {b} & 15) - 5, (w * w >> 1 & 7) - {b % 4}, w & 3 == {a % 4}")
        self.write(f"path, state = 0, dict(n={self.random.choice(['w - 2', 1])})")
        self.first_values()
        self.write("m0, acc = v0 > 1, [v1.cast({T}), type(v0).splat({constant})]", first)
        self.write("s0 = {T}(w + 1)", second)
        with self.under("def tick(n):"):
            self.write("nonlocal path")
            self.write("path = (path * 5 + n) & 0xFFFFFF")
            self.write("return n")
        self.variables = {
            "int": ["w", "n0", "n0", "n1", "n1", "state['n']"],
            (first, self.width): ["v0", "v0", "acc[0]", "acc[1]"],
            (second, self.width): ["v1"],
            (second, None): ["s0"],
            ("bool", self.width): ["m0"],
        }

    def first_values(self):
        self.write("digest = Simd[u32, {N}].iota()")
        for name, dtype in zip(("v0", "v1"), self.dtypes, strict=True):
            self.write(f"{name} = {{V}}.load({self.array('source', dtype)}[w])", dtype)

    def helper(self):
        """Writes a nested function that changes its caller's variables, and a list that it is given."""
        kind = self.dtypes[0], self.width
        result = self.random.choice(["{integer} & 7, {any_scalar}.cast(f32)", "{varying}, {vector_mask}"])
        before = self.budget
        with self.under("def helper(n, items):", ints=["n", "n"]):
            self.variables[kind] = [*self.variables[kind], "items[0]", "items[1]"]
            names = {name for names in self.variables.values() for name in names if name.isidentifier()}
            self.write(f"nonlocal flag, path, digest, {', '.join(sorted(names - {'n', 'w'}))}")
            context = Context(depth=1, result=result)
            self.body(context)
            self.jump(context)
            self.body(context)
            self.write(f"return {result}")
        self.helper_cost = before - self.budget
        self.budget = before

    # Statements

    def body(self, context):
        self.write(f"path = (path * 5 + {len(self.lines)}) & 0xFFFFFF")
        for _ in range(self.random.choice([1, 1, 2, 2, 3])):
            if self.budget > 0:
                self.statement(context)

    def statement(self, context):
        weights = self.weights(context)
        self.budget -= 1 + context.loops / 2  # a loop's body is traced, and run, several times
        self.random.choices([*weights], [*weights.values()])[0](context)

    def weights(self, context):
        nests = context.depth < DEEPEST and self.budget > 2
        return {
            self.assign_vector: 6,
            self.assign_scalar: 3,
            self.reduce: 1.5,
            self.swap: 1,
            self.load: 2,
            self.store: 2,
            self.atomic: 1,
            self.call: 1.5 * bool(self.helper_cost),
            self.jump: 4 * context.can_break + 0.5 * bool(context.result and context.depth),
            self.branch: 4 * nests,
            self.for_loop: 2.5 * (nests and context.loops < 2),
            self.while_loop: 1.5 * (nests and context.loops < 2),
            self.across_block: 4 * context.is_convergent,
        }

    def assign(self, dtype, width, expression, operators=("=",)):
        target = self.random.choice(self.variables[dtype, width])
        self.write(f"{target} {self.random.choice(operators)} {expression}")
        self.write(f"digest = mix(digest, {target})")

    def assign_vector(self, context):
        dtype = self.random.choice([*self.dtypes, *self.dtypes, "bool"])
        operators = ["=", "^="] if dtype == "bool" else ["=", "=", "+=", "-="]
        self.assign(dtype, self.width, self.expressions(dtype).same(), operators)

    def assign_scalar(self, context):
        target = self.random.choice(["n0", "n1", "state['n']", "flag", "s0", "s0"])
        if target == "s0":
            self.assign(self.dtypes[1], None, self.language(self, self.dtypes[1], None, 2).value())
        elif target == "flag":
            self.write("flag = {boolean}", depth=2)
        else:
            self.write(f"{target} = (tick({{integer}} + w) & 15) - 5", depth=2)

    def reduce(self, context):
        self.write("digest = mix(digest, {value}.reduce_{fold}(), {value}.reduce_sum())", depth=0)

    def swap(self, context):
        swaps = ["n0, n1 = n1, n0", "v0, acc[1] = acc[1], v0", "acc[0], acc[1], v0 = acc[1], v0, acc[0]"]
        self.write(self.random.choice([*swaps, "acc.reverse()", "n0, n1, state['n'] = state['n'], n0, n1"]))

    def load(self, context):
        dtype = self.random.choice([*self.dtypes, *self.dtypes, "bool"])
        self.assign(dtype, self.width, self.expressions(dtype, 1).one_of(grammar.LOADS))

    def store(self, context):
        dtype = self.random.choice([*self.dtypes, *self.dtypes, "bool"])
        forms = grammar.STORES + ([] if self.is_aligned else grammar.SCATTERS_WITH_DUPLICATES)
        self.write(self.random.choice(forms), dtype, depth=0)
        if self.random.random() < 0.4:
            self.assign(dtype, self.width, self.expressions(dtype).fill_in("{V}.load({writable}[0])"))

    def atomic(self, context):
        self.write(
            self.random.choice(grammar.ATOMICS), self.random.choice(["i32", "u32", "i64", "u64"]), depth=0
        )

    def call(self, context):
        self.budget -= self.helper_cost / 2 * (1 + context.loops / 2)
        self.write("n1, found = helper({integer} & 7, acc)")
        self.write("digest = mix(digest, found)")

    def jump(self, context):
        jumps = ["break", "continue"] * 2 * context.can_break + [f"return {context.result}"] * bool(
            context.result
        )
        with self.under("if {condition}:"):
            if self.random.random() < 0.4:
                self.statement(replace(context, depth=DEEPEST, is_convergent=False))
            self.write(self.random.choice(jumps))

    def branch(self, context):
        inner = replace(context, depth=context.depth + 1, is_convergent=False)
        others = self.random.choice([[], ["else:"], ["else:"], ["elif {condition}:", "else:"]])
        for header in ["if {condition}:", *others]:
            with self.under(header, depth=2):
                self.body(inner)

    def loop_body(self, context):
        self.body(
            replace(
                context, depth=context.depth + 1, loops=context.loops + 1, can_break=True, is_convergent=False
            )
        )

    def loop_else(self, context):
        if self.random.random() < 0.3:
            with self.under("else:"):
                self.body(replace(context, depth=context.depth + 1, is_convergent=False))

    def for_loop(self, context):
        counter = self.random.choice([self.fresh("k"), self.fresh("k"), "n0"])
        with self.under(f"for {counter} in {self.random.choice(grammar.RANGES)}:", ints=[counter] * 3):
            self.write(f"tick({counter})")
            self.loop_body(context)
        self.loop_else(context)

    def while_loop(self, context):
        trips = self.fresh("trips")
        self.write(f"{trips} = {self.random.choice(['0', '0', '{varying} & 1'])}")
        test = self.random.choice(["True", "$ < 2", "$ < {few}", "$ < 3 and {condition}"])
        with self.under(f"while {test.replace('$', trips)}:", ints=[trips] * 2):
            self.write(f"{trips} += 1")
            if test == "True":
                with self.under(f"if {trips} > {{few}}:"):
                    self.write("break")
            self.loop_body(context)
        if test != "True":
            self.loop_else(context)

    def across_block(self, context):
        kind = self.random.random()
        if kind < 0.4:
            self.write(f"digest = mix(digest, {self.random.choice(grammar.BLOCK_FOLDS)})")
        elif kind < 0.7 or context.depth:
            self.exchange()
        else:
            headers = ["for _ in range(2):", "for _ in range(w // ws.warps_per_block() + 1):"]
            with self.under(self.random.choice([*headers, "if w // ws.warps_per_block() != 1:"])):
                inner = replace(context, depth=1, loops=1)
                self.across_block(inner)
                self.body(inner)

    def exchange(self):
        """Each warp fills its own row of a shared array, and then reads those of the others."""
        dtype = self.random.choice(self.dtypes)
        if (name := f"shared_{dtype}") not in "".join(self.lines):
            self.lines.insert(0, f"    {name} = ws.shared({dtype}, (ws.warps_per_block(), {self.width}))")
        self.write(f"{{value}}.store({name}[ws.warp_in_block()])", dtype)
        self.write("ws.barrier()")
        if dtype in ("i32", "u32", "i64", "u64"):
            self.write(f"ws.atomic_{{commuting}}({name}[0], {{lanes}}, {{operand}})", dtype, depth=0)
            self.write("ws.barrier()")
        reads = ["{V}.load($[{varying} % ws.warps_per_block()])", "{V}.gather($, ({row_indices}, {lanes}))"]
        read = self.random.choice(reads).replace("$", name)
        self.assign(dtype, self.width, self.expressions(dtype, 0).fill_in(read))
        self.write("ws.barrier()")
