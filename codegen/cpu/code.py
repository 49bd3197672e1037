"""The text of one LLVM function, with its registers, variables, branches and constant tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import accumulate, count
from typing import Any, TypeAlias

import numpy as np

from warpsimd.codegen.cpu.ramps import Ramp, ramp_after
from warpsimd.codegen.cpu.target import Target
from warpsimd.ir.dtypes import BOOL, F32, F64, I32, I64, U8, Data, DType, bit_width, unsigned
from warpsimd.ir.math.terms import Emitter, Term
from warpsimd.ir.nodes import Constant, Type, Value

Lines: TypeAlias = "list[str | Lines]"  # An inner list is a gap that can be filled later.
_Side: TypeAlias = Callable[[], Sequence[Term]]

_NAMES: dict[DType, str] = {BOOL: "i1", F32: "float", F64: "double"}  # Narrower floats are kept as bits.
_UNLIKELY = ', !prof !{!"branch_weights", i32 1, i32 2000}'


class Register(Value):
    """A value in LLVM. It is a scalar whenever all the lanes of a strip are known to hold the same."""

    def __init__(self, type: Type, text: str) -> None:
        super().__init__(type)
        self.text = text
        self.ramp: Ramp | None = None


@cache
def type_text(dtype: DType, lanes: int | None = None) -> str:
    return vector_of(_NAMES.get(dtype) or f"i{bit_width(dtype)}", lanes)


def vector_of(element: str, lanes: int | None) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def lanes_of(*terms: Term) -> int | None:
    return next((x.value.type.width for x in terms if x.value.type.width), None)


def ramp_of(x: Term) -> Ramp | None:
    return x.value.ramp if isinstance(x.value, Register) else None


def with_ramp(x: Term, ramp: Ramp | None) -> Term:
    """Notes that a vector is this ramp, unless something is known of it already."""
    if isinstance(x.value, Register) and lanes_of(x) and not x.value.ramp:
        x.value.ramp = ramp
    return x


def _literals(numbers: Data) -> list[str]:
    bits = numbers.view(unsigned(numbers.dtype)).ravel().tolist()
    if numbers.dtype in (F32, F64):
        return [f"bitcast (i{bit_width(numbers.dtype)} {x} to {type_text(numbers.dtype)})" for x in bits]
    return [*map(str, bits)]


def text_of(x: Term) -> str:
    if isinstance(x.value, Register):
        return x.value.text
    assert isinstance(x.value, Constant)
    return _literals(x.value.data)[0]


def typed(x: Term) -> str:
    return f"{type_text(x.dtype, lanes_of(x))} {text_of(x)}"


class Code:
    """Appends instructions. Its values are `Term`s, whose operators are spelled by `spell`."""

    def __init__(self, target: Target, spell: Callable[..., Term]) -> None:
        self.target = target
        self.entry: Lines = []  # the variables, which LLVM turns into registers
        self.lines: Lines = []
        self.tables: dict[bytes, str] = {}
        self._numbers = count()

        def emit(name: str, /, *operands: Value, **attrs: Any) -> Value:
            result = spell(self, name, *(terms := [*map(self.term, operands)]), **attrs)
            return with_ramp(result, ramp_after(name, operands, [*map(ramp_of, terms)], result.value)).value

        self.emitter = Emitter(emit, self._if_any)

    # Values

    def term(self, value: Value) -> Term:
        return Term(value, self.emitter)

    def named(self, text: str, dtype: DType, lanes: int | None = None) -> Term:
        return self.term(Register(Type(dtype, lanes), text))

    def constant(self, number: Any, dtype: DType = I64) -> Term:
        return self.term(Constant.scalar(number, dtype))

    def vector(self, numbers: Data) -> Term:
        elements = ", ".join(f"{type_text(numbers.dtype)} {x}" for x in _literals(numbers))
        return self.named(f"<{elements}>", numbers.dtype, len(numbers))

    def iota(self, lanes: int, dtype: DType = I32) -> Term:
        return self.vector(np.arange(lanes).astype(dtype))

    def add(self, line: str) -> None:
        self.lines.append(line)

    def assign(self, instruction: str) -> str:
        """Adds an instruction, and returns the name of its result."""
        self.add(f"{(name := f'%v{next(self._numbers)}')} = {instruction}")
        return name

    def compute(self, instruction: str, dtype: DType, lanes: int | None = None) -> Term:
        return self.named(self.assign(instruction), dtype, lanes)

    def spread(self, x: Term, lanes: int | None) -> Term:
        """Repeats a scalar in each lane. A vector stays as it is."""
        if lanes_of(x) or not lanes:
            return x
        if isinstance(x.value, Constant):
            return self.named(f"splat ({typed(x)})", x.dtype, lanes)
        one = self.compute(f"insertelement {type_text(x.dtype, 1)} poison, {typed(x)}, i32 0", x.dtype, 1)
        return self.shuffle(one, np.zeros(lanes))

    def shuffle(self, x: Term, indices: Data, following: Term | None = None) -> Term:
        """Indices past the end of `x` take from the vector `following`."""
        if not lanes_of(x):
            return x
        operands = ", ".join(map(typed, (x, following or x, self.vector(indices.astype(I32)))))
        return self.compute(f"shufflevector {operands}", x.dtype, len(indices))

    def concatenate(self, parts: Sequence[Term]) -> Term:
        """The parts are vectors of one width, and their number is a power of two."""
        while len(parts) > 1:
            both = np.arange(2 * (lanes_of(*parts) or 1))
            parts = [self.shuffle(x, both, y) for x, y in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    def deinterleaved(self, runs: Term, count: int) -> list[Term]:
        """Returns a vector for each place in a run of `count` elements."""
        return [self.shuffle(runs, np.arange(place, lanes_of(runs), count)) for place in range(count)]

    def element(self, x: Term, lane: Term) -> Term:
        return self.compute(f"extractelement {typed(x)}, {typed(lane)}", x.dtype) if lanes_of(x) else x

    def with_element(self, x: Term, lane: Term, element: Term) -> Term:
        if not (lanes := lanes_of(x)):
            return element
        return self.compute(f"insertelement {typed(x)}, {typed(element)}, {typed(lane)}", x.dtype, lanes)

    def any(self, mask: Term) -> Term:
        return (
            self.compute(f"call i1 @llvm.vector.reduce.or({typed(mask)})", BOOL) if lanes_of(mask) else mask
        )

    def bitmask(self, mask: Term) -> Term:
        bits = self.assign(f"bitcast {typed(mask)} to i{lanes_of(mask)}")
        return self.compute(
            f"{'bitcast' if lanes_of(mask) == 64 else 'zext'} i{lanes_of(mask)} {bits} to i64", I64
        )

    # Memory, in which a bool is a byte

    def address(self, base: str, dtype: DType, index: Term) -> str:
        """A vector of indices gives a vector of addresses."""
        return self.assign(f"getelementptr i{bit_width(dtype)}, ptr {base}, {typed(index)}")

    def load(self, address: str, dtype: DType, lanes: int | None = None) -> Term:
        if dtype == BOOL:
            return ~self.load(address, U8, lanes).equals(0)
        return self.compute(f"load {type_text(dtype, lanes)}, ptr {address}, align 1", dtype, lanes)

    def store(self, address: str, x: Term) -> None:
        self.add(f"store {typed(x.cast(U8) if x.dtype == BOOL else x)}, ptr {address}, align 1")

    def load_strided(self, address: str, dtype: DType, stride: Term, lanes: int) -> Term:
        if stride.value.is_always(1):
            return self.load(address, dtype, lanes)
        return self._assembled([self.load(x, dtype) for x in self._steps(address, dtype, stride, lanes)])

    def store_strided(self, address: str, stride: Term, x: Term) -> None:
        if stride.value.is_always(1):
            return self.store(address, x)
        for lane, place in enumerate(self._steps(address, x.dtype, stride, lanes_of(x) or 1)):
            self.store(place, self.element(x, self.constant(lane)))

    def _steps(self, address: str, dtype: DType, stride: Term, count: int) -> Iterator[str]:
        return accumulate(range(count - 1), lambda x, _: self.address(x, dtype, stride), initial=address)

    def _assembled(self, elements: Sequence[Term]) -> Term:
        result = self.named("poison", elements[0].dtype, len(elements))
        for lane, x in enumerate(elements):
            result = self.with_element(result, self.constant(lane), x)
        return result

    def gather(self, base: str, dtype: DType, index: Term) -> Term:
        """Every index must be valid, since a mask would cost a branch for each lane on many CPUs."""
        return self.gather_runs(base, dtype, index, 1)[0]

    def gather_runs(self, base: str, dtype: DType, index: Term, count: int) -> list[Term]:
        """Gives each lane `count` consecutive elements, by one load."""
        if dtype == BOOL:
            return [~x.equals(0) for x in self.gather_runs(base, U8, index, count)]
        if not (lanes := lanes_of(index)):
            return [self.load(self.address(base, dtype, index + step), dtype) for step in range(count)]
        if count == 1 and self.target.gathers(dtype):
            return [
                self.masked_gather(base, index, self.constant(True, BOOL), self.named("poison", dtype, lanes))
            ]
        places = [self.address(base, dtype, self.element(index, self.constant(i))) for i in range(lanes)]
        if count == 1:
            return [self._assembled([self.load(x, dtype) for x in places])]
        return self.deinterleaved(self.concatenate([self.load(x, dtype, count) for x in places]), count)

    def masked_gather(self, base: str, index: Term, mask: Term, fill: Term) -> Term:
        lanes = lanes_of(index)
        addresses = f"{vector_of('ptr', lanes)} align 1 {self.address(base, fill.dtype, index)}"
        others = ", ".join(typed(self.spread(x, lanes)) for x in (mask, fill))
        call = f"call {type_text(fill.dtype, lanes)} @llvm.masked.gather({addresses}, {others})"
        return self.compute(call, fill.dtype, lanes)

    def table(self, numbers: Data) -> str:
        """Returns the address of a constant array."""
        return self.tables.setdefault(numbers.tobytes(), f"@table{len(self.tables)}")

    # Control flow

    def variable(self, dtype: DType, lanes: int | None = None) -> Variable:
        return Variable(self, self.on_stack(type_text(dtype, lanes)), dtype, lanes)

    def on_stack(self, type: str) -> str:
        """Returns the address of new memory, which the whole function shares."""
        with self.filling(self.entry):
            return self.assign(f"alloca {type}")

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, label: str) -> None:
        """Starts a basic block, which the one before it falls into."""
        self.lines += f"br label %{label}", f"{label}:"

    def end(self, terminator: str) -> None:
        """Ends a basic block. Whatever follows before the next `start` is never run."""
        self.lines += terminator, f"{self.label()}:"

    def jump(self, label: str) -> None:
        self.end(f"br label %{label}")

    def jump_if(self, condition: Term, label: str, is_rare: bool = False) -> None:
        hint, otherwise = _UNLIKELY if is_rare else "", self.label()
        self.lines += f"br {typed(condition)}, label %{label}, label %{otherwise}{hint}", f"{otherwise}:"

    @contextmanager
    def when(self, condition: Term, is_rare: bool = False) -> Iterator[None]:
        self.jump_if(condition, then := self.label(), is_rare)
        self.jump(after := self.label())
        self.start(then)
        yield
        self.start(after)

    def if_rarely(self, condition: Term, then: _Side, otherwise: _Side, lanes: int | None) -> list[Term]:
        """Computes only one of two lists of values, and expects that to be the second."""
        self.jump_if(condition, rare := self.label(), is_rare=True)
        self.jump(other := self.label())
        self.start(rare)
        results, after = [self.variable(x.dtype, lanes or lanes_of(x)).set(x) for x in then()], self.label()
        self.jump(after)
        self.start(other)
        for result, x in zip(results, otherwise(), strict=True):
            result.set(x)
        self.start(after)
        return [result.get() for result in results]

    def _if_any(self, mask: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        usual, condition = self.term(otherwise()), self.term(mask)
        lanes = lanes_of(condition, usual)
        (result,) = self.if_rarely(self.any(condition), lambda: [self.term(then())], lambda: [usual], lanes)
        return result.value

    @contextmanager
    def loop(self, stop: int | Term, step: int = 1, first: Term | None = None) -> Iterator[Term]:
        """Yields each index, from `first` or 0. There must be at least one."""
        if first is None and isinstance(stop, int) and stop <= step:
            yield self.constant(0)
            return
        counter = self.variable(I64).set(first or self.constant(0))
        self.start(head := self.label())
        yield (index := counter.get())
        counter.set(following := index + step)
        self.jump_if(following < stop, head)

    @contextmanager
    def each_lane(self, mask: Term, lanes: int | None, is_rare: bool = False) -> Iterator[Term]:
        """Yields the number of each lane that is true, in order. With no `lanes`, that is at most lane 0."""
        with self.when(self.any(mask), is_rare):
            if not lanes:
                yield self.constant(0)
                return
            remaining = self.variable(I64).set(self.bitmask(self.spread(mask, lanes)))
            self.start(head := self.label())
            yield self.compute(f"call i64 @llvm.cttz({typed(bits := remaining.get())}, i1 1)", I64)
            remaining.set(others := bits & (bits - 1))
            self.jump_if(~others.equals(0), head)

    def gap(self) -> Lines:
        """Leaves room here for instructions that `filling` adds later."""
        self.lines.append(gap := list[Any]())
        return gap

    @contextmanager
    def filling(self, gap: Lines) -> Iterator[None]:
        lines, self.lines = self.lines, gap
        yield
        self.lines = lines

    def text(self, header: str) -> str:
        """Returns the function and its tables."""
        body = [x if x.endswith(":") else f"  {x}" for x in _flattened([self.entry, self.lines])]
        escape = "\\"
        tables = [
            f'{name} = private constant [{len(data)} x i8] c"{escape}{data.hex(escape)}", align 64'
            for data, name in self.tables.items()
        ]
        return "\n".join([f"{header} {{", *body, "}", *tables, ""])


def _flattened(lines: Lines) -> Iterator[str]:
    for line in lines:
        yield from [line] if isinstance(line, str) else _flattened(line)


class Variable:
    """A value that can be set again, in place of LLVM's phi nodes."""

    def __init__(self, code: Code, address: str, dtype: DType, lanes: int | None) -> None:
        self.code, self.address, self.dtype, self.lanes = code, address, dtype, lanes

    def get(self) -> Term:
        type = type_text(self.dtype, self.lanes)
        return self.code.compute(f"load {type}, ptr {self.address}", self.dtype, self.lanes)

    def set(self, x: Term) -> Variable:
        self.code.add(f"store {typed(self.code.spread(x, self.lanes))}, ptr {self.address}")
        return self


class Spill:
    """A vector on the stack, for a loop over its lanes. LLVM would store it anew in each iteration."""

    def __init__(self, code: Code, x: Term) -> None:
        self.code, self.x, self.dtype, self.lanes = code, x, x.dtype, lanes_of(x)
        if self.lanes:
            self.address = code.on_stack(type_text(unsigned(x.dtype), self.lanes))
            code.store(self.address, x)

    def __getitem__(self, lane: Term) -> Term:
        return (
            self.code.load(self.code.address(self.address, self.dtype, lane), self.dtype)
            if self.lanes
            else self.x
        )

    def __setitem__(self, lane: Term, element: Term) -> None:
        self.code.store(self.code.address(self.address, self.dtype, lane), element)

    def whole(self) -> Term:
        return self.code.load(self.address, self.dtype, self.lanes)
