"""Writes a random differentiable function from a seed. No formula is used outside its domain.

In a template, each $v stands for a new vector expression, $s for a scalar one, $m for a matrix, $c for a
mask and $b for a row's condition. A digit names an expression that is used twice, as in $v1.
"""

import random
import re
from typing import NamedTuple

# In these, $x has the kind of the result, and $p is a condition of that kind.
LANEWISE = [
    "($x + $x)", "($x - $x)", "($x * $x)", "(-$x)", "(0.7 - $x)", "($x / (abs($x) + 1))", "($x * t)",
    "$x.mul_add($x, $x)", "$x.simd_max($x)", "$x.simd_min(0.3)", "$x.simd_clamp(-0.8, 0.9)", "abs($x)",
    "$x.sin()", "$x.cos()", "$x.tanh()", "$x.sigmoid()", "$x.erf()", "$x.atan()", "np.arcsinh($x)",
    "$x.sin().exp()", "$x.cos().exp_m1()", "$x.sin().sinh()", "(abs($x) + 0.5).ln()", "($x.sin() / 2).asin()",
    "(abs($x) + 0.5).rsqrt()", "(abs($x) + 0.5).cbrt()", "$x.hypot(abs($x) + 0.5)", "$x.atan2(abs($x) + 0.5)",
    "(abs($x) + 0.5).powf($x.sin())", "($x.sin() ** 3)", "np.logaddexp($x, $x)", "$x.copysign(x0)",
    "(($x + 0.123) % (abs($x) + 1.1))", "(($x + 0.123).floor() * $x)",
    "(($x + 0.123).cast(i32).cast(f64) + $x)", "$x.cast(narrow).sin().cast(f64)", "$p.select($x, $x)",
    "$p.select($x, 0.4)", "($p.cast(f64) * $x)", "($x1 > 0.21).select($x1.sqrt() * $x1.ln(), $x)",
    "(abs($x1) < 0.93).select($x1.acos(), $x)",
]  # fmt: skip
VECTORS = [
    "($v * $s)", "($s - $v)", "($v / (abs($s) + 1))", "V.splat($s)", "$b.select($v, $v)", "$v.simd_max($s)",
    "($v.scan_sum() / N)", "($v.scan_sum(exclusive=True) / N)", "$v.scan_max()", "$v.scan_min(group=C)",
    "$v.scan_max(exclusive=True).simd_max(-1)", "($v.reduce_sum(group=C) / C)", "$v.reduce_max(group=R)",
    "ws.scan(recurrence, ($v.sigmoid(), $v), (1, 0))[1]", "$v.reverse()", "$v.rotate_elements_left(2)",
    "ws.scan(recurrence, ($v.sigmoid(), $v), (1, $s), exclusive=True, group=C)[1]", "ws.sort($v)",
    "$v.shift_elements_right(1, $s)", "ws.concat_swizzle($v, $v, [i * i % (2 * N) for i in range(N)])",
    "$v.interleave($v)[1]", "$v.replace(N // 2, $s)", "$v.swizzle_dyn((x0 * N / 2).cast(i32))",
    "$v.compress($c, $s)", "$v.expand($c)", "$m.reshape(-1)", "$m.T.reshape(-1)", "helper($v, $v, $s)",
    "softmax(bounded($v) * 2, bounded($s) + 2)", "nearly_softmax(bounded($v), $c)",
    "($v1 - $v1.reduce_max())",
]  # fmt: skip
SCALARS = [
    "($v.reduce_sum() / N)", "$v.reduce_max()", "$v.reduce_min()",
    "(1 + bounded($v) / (2 * N)).reduce_product()", "$v[N // 3]", "$v[x0.reduce_argmax()]", "$m[-1, 0]",
    "log_sum_exp(bounded($v) * 2)", "($m.reduce_max(0).reduce_sum() / C)",
    "ws.reduce(lambda a, b: a.hypot(b), abs($v) + 0.1, 0).ln()",
]  # fmt: skip
MATRICES = [
    "$v.reshape(R, C)", "$v.reshape(C, R).T", "($m * $v[:C])", "($m - $v[:R][:, None])",
    "($m.scan_sum(0) / R)", "($m * $m.reduce_sum(1, keepdims=True) / C)", "($m - $m.reduce_min(0))",
    "$m.scan_max(1)", "$m[::-1]",
]  # fmt: skip
# No gradient crosses these. No argument is zero, but the padding of a chunk is.
NOT_DIFFERENTIATED = [
    "while n < x0 * 2:\n    n += 1",
    "assert x0 != 0",
    "if x0 == 0:\n    raise ValueError",
]
ACROSS_LANES = {"v": VECTORS, "s": SCALARS, "m": MATRICES}
VARIABLES = {"v": ["x", "y", "z"], "s": ["s", "t"]}
ROWS = [(1, 1), (1, 3), (2, 2), (3, 5), (4, 8), (7, 5), (3, 43)]  # A row's width is the product.

PRELUDE = """
def bounded(x):
    return 1.5 * x / (1 + x * x).sqrt()

def recurrence(earlier, later):
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]

def softmax(x, temperature):
    e = ((x - x.reduce_max()) / temperature).exp()
    return e / e.reduce_sum()

def nearly_softmax(x, mask):
    e = mask.select((x - x.reduce_max()).exp(), 1)
    return e / e.reduce_sum()

def log_sum_exp(x):
    return (x - x.reduce_max()).exp().reduce_sum().ln() + x.reduce_max()
"""


class Program(NamedTuple):
    """`text` defines `program(x, y, z, s)`. With a `row`, it is for `jit`, and `s` has a scalar for each."""

    text: str
    row: tuple[int, int] | None


class _Writer:
    def __init__(self, rng, has_rows, results):
        self.rng, self.has_rows, self.results, self.loops = rng, has_rows, results, 0

    def filled(self, template, kind, depth):
        named = {}

        def fill(match):
            own = {"x": kind, "p": "b" if kind == "s" else "c"}.get(match[1], match[1])
            text = self.condition(own, depth) if own in "bc" else self.expression(own, depth)
            return named.setdefault(match[0], text) if match[2] else text

        return re.sub(r"\$([a-z])(\d?)", fill, template)

    def condition(self, kind, depth):
        operand = self.expression("v" if kind == "c" else "s", min(depth, 1))
        return f"({operand} {self.rng.choice('<>')} {self.rng.uniform(-0.5, 0.7):.4f}1)"

    def expression(self, kind, depth):
        if depth <= 0 or self.rng.random() < 0.15:
            return self.rng.choice(VARIABLES.get(kind) or [f"{x}.reshape(R, C)" for x in VARIABLES["v"]])
        crosses = kind == "m" or (self.has_rows and self.rng.random() < 0.55)
        template = self.rng.choice(ACROSS_LANES[kind] if crosses else LANEWISE)
        return self.filled(
            template.replace("x0", "x0[0]") if kind == "s" and not crosses else template, kind, depth - 1
        )

    def kind(self):
        return self.rng.choice("vvs") if self.has_rows else "v"

    def test(self):
        return self.condition("b" if self.has_rows else "c", 1)

    def returned(self, depth):
        """Every variable reaches the first result, so that no statement is dead."""
        first, *others = (self.expression(kind, depth) for kind in self.results)
        return "return " + ", ".join([f"{first} + x * y + z * s * n + t * k", *others])

    def block(self, nesting, count):
        return [line for _ in range(count) for line in self.statement(nesting)]

    def nested(self, header, nesting, *last):
        lines = [*self.block(nesting - 1, self.rng.randint(not last, 2)), *last]
        return [header, *("    " + line for line in lines)]

    def statement(self, nesting):
        rng, choice = self.rng, self.rng.random()
        if not nesting or choice < 0.45:
            if not self.has_rows and rng.random() < 0.2:  # It is a Python number on only some paths.
                return [f"k = {rng.choice(['0.5', '-1.25', 'x', 'bounded(y * k)'])}"]
            if rng.random() < 0.15:
                return (
                    rng.choice(NOT_DIFFERENTIATED)
                    .replace("x0", "x0[0]" if self.has_rows else "x0")
                    .split("\n")
                )
            kind = self.kind()
            step = f" + i{self.loops} * 0.1" if self.loops else ""
            target = rng.choice(VARIABLES[kind] if self.has_rows else "xyzst")
            return [f"{target} = bounded({self.expression(kind, rng.randint(1, 3))}{step})"]
        if choice < 0.65:
            lines = self.nested(f"if {self.test()}:", nesting)
            lines += self.nested(f"elif {self.test()} and {self.test()}:", nesting) * (rng.random() < 0.3)
            return lines + self.nested("else:", nesting) * (rng.random() < 0.5)
        if choice < 0.82 or self.loops == 2:
            way = rng.choice(["break", "continue"]) if self.loops and rng.random() < 0.7 else self.returned(1)
            return self.nested(f"if {self.test()}:", nesting, way)
        self.loops += 1
        counter = f"i{self.loops} in {rng.choice(['range', 'ws.range'])}({rng.randint(2, 3)})"
        lines = self.nested(f"for {counter}:", nesting, *self.statement(nesting - 1))
        self.loops -= 1
        return lines

    def function(self, header, count):
        lines = ["x0, t, k, n = x, s * s - 1, 0.75, 1", *self.block(3, count), self.returned(2)]
        return "\n".join([header, *("    " + line for line in lines), ""])


def generate(seed):
    """Even seeds give `jit` functions, and odd ones `elementwise` functions."""
    rng, has_rows = random.Random(seed), seed % 2 == 0
    results = ["v", *rng.choices("vsm" if has_rows else "v", k=rng.randint(0, 2))]
    writer = _Writer(rng, has_rows, results)
    text = writer.function(f"def program(x, y, z, s{': f64' * has_rows}):", rng.randint(1, 3))
    if "helper(" in text:
        helper = _Writer(rng, False, "v").function(
            "def helper(x, y, scale):\n    z, s = x * scale, y + scale", 1
        )
        text = f"@ws.elementwise\n{helper}\n{text}"
    return Program(text, rng.choice(ROWS) if has_rows else None)
