"""Symbols: numbers that have one call's values, and note in a path what host code does with them.

Arithmetic gives a new symbol. A comparison gives a plain bool, and its outcome becomes a condition of the
path. Every other use *pins* the symbol, which makes its whole value a condition. A symbol is no subclass of
`int` or `float`, so C code cannot read its value unnoticed.
"""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np

from warpsimd.symbolic.paths import Atom, Path, Unrepeatable
from warpsimd.symbolic.polynomials import Interval, Polynomial

_T = TypeVar("_T")

LARGEST = 2**64  # Bounds must be finite, so an int that could be anything is checked to be within this.
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "truediv": "/"}
_PINNING = "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"
_CONVERSIONS = int, float, complex, hash, repr, str, format, round, math.floor, math.ceil, math.trunc


@cache
def within(low: int, high: int) -> Callable[..., Interval]:
    """The `bounds` of an atom whose operands, if it has any, make no difference."""
    return lambda *operands: Interval(low, high)


class Symbol:
    """A number of any type. `example` is its value in this run, and `isinstance` sees the class of that."""

    __slots__ = ("example", "path", "polynomial")

    def __init__(self, path: Path, polynomial: Polynomial, example: Any) -> None:
        self.path, self.polynomial, self.example = path, polynomial, example

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.example)

    def pin(self) -> Any:
        """Returns the plain number, and makes the path hold only for that."""
        _step("{}({}) == {}", (_bits, self, _bits(self.example)), True)
        return self.example

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.example, name)
        if name not in ("dtype", "shape", "ndim"):  # These go with the type.
            self.pin()
        return attribute

    def __bool__(self) -> bool:
        return bool(_step("bool({})", (self,), bool(self.example)))

    def __neg__(self) -> Any:
        return _step("-{}", (self,), -self.example)

    def __abs__(self) -> Any:
        return _step("abs({})", (self,), abs(self.example))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.pin(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*pinned(inputs), **options)


def _bits(number: Any) -> bytes:
    return np.asarray(number).tobytes()


def _operator(name: str, sign: str | None, is_reflected: bool) -> Callable[[Symbol, Any], Any]:
    function = divmod if name == "divmod" else getattr(operator, f"__{name}__")

    def apply(self: Symbol, other: Any) -> Any:
        operands = (other, self) if is_reflected else (self, other)
        if other is None or isinstance(other, str):
            return NotImplemented
        if sign and isinstance(other, int | float | np.generic):
            return _step(f"{{}} {sign} {{}}", operands, on_examples(function, *operands))
        return function(*pinned(operands))

    return apply


def _conversion(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *rest: function(self.pin(), *rest)


for _name in *_COMPARISONS, *_ARITHMETIC, *_PINNING, "divmod":
    setattr(Symbol, f"__{_name}__", _operator(_name, (_COMPARISONS | _ARITHMETIC).get(_name), False))
    if _name not in _COMPARISONS:
        setattr(Symbol, f"__r{_name}__", _operator(_name, _ARITHMETIC.get(_name), True))
for _function in *_CONVERSIONS, operator.index, operator.invert, operator.pos:
    setattr(Symbol, f"__{_function.__name__}__", _conversion(_function))


def _for_integers(method: Callable[["Integer", "Integer"], Any]) -> Callable[["Integer", Any], Any]:
    """Passes a method its other operand as an `Integer`. Any but an int goes to `Symbol`'s method."""
    general = getattr(Symbol, method.__name__)

    def apply(self: "Integer", other: Any) -> Any:
        if type(other) is Integer and other.path is self.path:
            return method(self, other)
        if type(other) is int or type(other) is bool:
            return method(self, Integer(self.path, Polynomial.of_number(int(other)), other))
        return general(self, other)

    return apply


class Integer(Symbol):
    """A Python int, kept as a polynomial."""

    __slots__ = ()
    __hash__ = Symbol.__hash__

    def pin(self) -> Any:
        self.path.assume(self.polynomial, self.example, self.example)
        return self.example

    def _made(self, polynomial: Polynomial, example: int) -> Any:
        return example if polynomial.is_constant else Integer(self.path, polynomial, example)

    def _holds_below(self, limit: "Integer", margin: int) -> bool:
        """Whether it is less than `limit + margin`."""
        difference = self.polynomial.plus(limit.polynomial.scaled(-1))
        if is_below := self.example < limit.example + margin:
            self.path.assume(difference, high=margin - 1)
        else:
            self.path.assume(difference, low=margin)
        return bool(is_below)

    @_for_integers
    def __lt__(self, other: "Integer") -> bool:
        return self._holds_below(other, 0)

    @_for_integers
    def __le__(self, other: "Integer") -> bool:
        return self._holds_below(other, 1)

    @_for_integers
    def __gt__(self, other: "Integer") -> bool:
        return not self._holds_below(other, 1)

    @_for_integers
    def __ge__(self, other: "Integer") -> bool:
        return not self._holds_below(other, 0)

    @_for_integers
    def __eq__(self, other: "Integer") -> bool:
        """A number that differs from a constant is assumed to stay on its side, which gives bounds."""
        difference = self.polynomial.plus(other.polynomial.scaled(-1))
        are_variables = not (
            self.polynomial.is_constant or other.polynomial.is_constant or difference.is_constant
        )
        if are_variables and 0 < abs(self.example - other.example) <= LARGEST:
            return symbol(self.path, "({} == 0)", (difference,), False)
        return not self._holds_below(other, 0) and self._holds_below(other, 1)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __bool__(self) -> bool:
        return self != 0

    @_for_integers
    def __add__(self, other: "Integer") -> Any:
        return self._made(self.polynomial.plus(other.polynomial), self.example + other.example)

    @_for_integers
    def __sub__(self, other: "Integer") -> Any:
        return self._made(self.polynomial.plus(other.polynomial.scaled(-1)), self.example - other.example)

    @_for_integers
    def __rsub__(self, other: "Integer") -> Any:
        return other - self

    @_for_integers
    def __mul__(self, other: "Integer") -> Any:
        return self._made(self.polynomial.times(other.polynomial), self.example * other.example)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self._made(self.polynomial.scaled(-1), -self.example)

    def __abs__(self) -> Any:
        """It does not branch, so that one path serves two arrays in either order."""
        if self.path.is_never_negative(self.polynomial):
            return self
        scale, core, constant = self.polynomial.split()
        if constant:
            scale, core = 1, self.polynomial
        atom = self.path.atom(Atom("abs({})", (core,), _bounds_of_magnitude))
        return self._made(atom.scaled(abs(scale)), abs(self.example))

    @_for_integers
    def __divmod__(self, other: "Integer") -> Any:
        path, (quotient, remainder) = self.path, on_examples(divmod, self, other)
        dividend, divisor = self.polynomial, other.polynomial
        # Dividing both by this leaves the quotient as it is, and makes the divisor positive.
        common = math.gcd(*(x for _, x in (*dividend, *divisor))) * (1 if other.example > 0 else -1)
        dividend, divisor = (
            Polynomial([(atoms, x // common) for atoms, x in y]) for y in (dividend, divisor)
        )
        path.assume(divisor, low=1)
        if (whole := dividend.divided_exactly(divisor)) is not None:
            return self._made(whole, quotient), 0
        sign, rounded = 1, dividend
        if dividend and dividend[-1][1] < 0:  # The quotient in `-(-a // b)` then needs no negation.
            sign, rounded = -1, dividend.scaled(-1).plus(divisor).plus(Polynomial.of_number(-1))
        whole = path.atom(Atom("{} // {}", (rounded, divisor), _bounds_of_quotient)).scaled(sign)
        if (dividend := path.without_multiples(dividend, divisor)).is_constant and divisor.is_constant:
            return self._made(whole, quotient), remainder
        rest = path.atom(Atom("{} % {}", (dividend, divisor), _bounds_of_remainder)).scaled(common)
        return self._made(whole, quotient), self._made(rest, remainder)

    @_for_integers
    def __rdivmod__(self, other: "Integer") -> Any:
        return other.__divmod__(self)

    def __floordiv__(self, other: Any) -> Any:
        return self.__divmod__(other)[0]

    def __rfloordiv__(self, other: Any) -> Any:
        return self.__rdivmod__(other)[0]

    def __mod__(self, other: Any) -> Any:
        return self.__divmod__(other)[1]

    def __rmod__(self, other: Any) -> Any:
        return other % self.pin() if isinstance(other, str | bytes) else self.__rdivmod__(other)[1]

    def bit_length(self) -> int:
        """Gives a plain int, since this is how sizes are sorted into classes."""
        if self.example < 0:
            return int(self.pin()).bit_length()
        bits: int = self.example.bit_length()
        self.path.assume(self.polynomial, (1 << bits) // 2, (1 << bits) - 1)
        return bits


def _bounds_of_magnitude(x: Interval) -> Interval:
    return Interval(max(x.low, -x.high, 0), max(-x.low, x.high))


def _bounds_of_quotient(dividend: Interval, divisor: Interval) -> Interval:
    corners = [a // max(b, 1) for a in dividend for b in divisor]
    return Interval(min(corners), max(corners))


def _bounds_of_remainder(dividend: Interval, divisor: Interval) -> Interval:
    if dividend.low == dividend.high and divisor.low == divisor.high:
        return Interval(dividend.low % divisor.low, dividend.low % divisor.low)
    return Interval(0, divisor.high - 1)


def as_int(x: Any) -> int:
    """Like `operator.index`, but it does not pin an `Integer`."""
    return x if type(x) is Integer else operator.index(x)  # type: ignore[return-value]


def _map_symbols(change: Callable[[Symbol], Any], x: Any) -> Any:
    """Applies `change` to a symbol, or to those in nested tuples. A tuple with none is returned as it is."""
    if isinstance(x, Symbol):
        return change(x)
    if isinstance(x, tuple) and type(x) is not Polynomial:
        items = [_map_symbols(change, item) for item in x]
        return x if all(map(operator.is_, items, x)) else tuple.__new__(type(x), items)
    return x


def pinned(x: _T) -> _T:
    """Replaces each symbol, also in nested tuples, by its plain number, and pins it."""
    return _map_symbols(lambda symbol: symbol.pin(), x)


def examples(x: _T) -> _T:
    """The same, but it pins nothing. So the result must not decide anything."""
    return _map_symbols(lambda symbol: symbol.example, x)


def on_examples(function: Callable[..., _T], *operands: Any) -> _T:
    """Calls a function on the examples. If it raises, they are pinned, since the caller may catch that."""
    try:
        return function(*examples(operands))
    except Exception:
        pinned(operands)
        raise


def polynomials(x: Any, path: Path) -> Any:
    """Replaces each symbol by its polynomial. One from an earlier run is a plain number by now."""
    return _map_symbols(lambda symbol: symbol.polynomial if symbol.path is path else symbol.example, x)


def symbol(path: Path, source: str, operands: tuple[Any, ...], example: Any) -> Any:
    """A number of the type of `example`, of whose value nothing is known. A bool is pinned at once."""
    if type(example) is bool:
        return bool(Integer(path, path.atom(Atom(source, operands, within(0, 1))), int(example)).pin())
    if type(example) is not int:
        return Symbol(path, path.atom(Atom(source, operands)), example)
    if abs(example) > LARGEST:
        raise Unrepeatable
    polynomial = path.atom(Atom(source, operands, within(-2 * LARGEST, 2 * LARGEST)))
    path.assume(polynomial, -LARGEST, LARGEST)
    return Integer(path, polynomial, example)


def _path_of(operands: tuple[Any, ...]) -> Path | None:
    paths: list[Path] = []
    _map_symbols(lambda symbol: paths.append(symbol.path), operands)
    return max(paths, key=lambda path: path.is_open, default=None)


def _step(source: str, operands: tuple[Any, ...], example: Any) -> Any:
    path = _path_of(operands)
    return symbol(path, source, polynomials(operands, path), example) if path and path.is_open else example


def recomputed(function: Callable[..., _T], *numbers: Any) -> _T:
    """Returns `function(*numbers)`, where a replay calls the function again for its own numbers.

    In a `replayed_operation`, passing a size or a number to C code, as in `float(x)` or `np.float32(x)`, ties
    the replay to that one value. This does not. The function takes numbers and tuples of them, depends on
    nothing else, and returns one number.
    """
    if not (path := _path_of(numbers)):
        return function(*numbers)
    uses, result = path.uses, on_examples(function, *numbers)
    has_used_a_symbol = path.uses != uses or isinstance(result, Symbol)
    if has_used_a_symbol or np.ndim(cast(Any, result)):
        raise Unrepeatable
    found = _step("{}(" + "{}, " * len(numbers) + ")", (function, *numbers), result)
    if isinstance(found, Symbol):
        _step("type({}) is {}", (found, type(result)), True)
    return found
