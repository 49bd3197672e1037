"""Merges the Python states of the paths that meet after a branch, or at the head of a loop.

It walks over the paths' snapshots side by side. Where they hold different numbers or vectors, it asks for a
phi, which is one IR value that stands for the value of whichever path was taken. Views, tuples, lists, dicts
and dataclasses are merged part by part:

    sums = [a, b] on one path,  [a, c] on the other   -->   sums = [a, phi(b, c)]

Anything else must be the same on every path.
"""

import copy
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from enum import Enum
from types import CellType, FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from warpsimd.control.aliases import Aliases, ObjectSet
from warpsimd.control.mixed import IntOrFloat, Mixed
from warpsimd.control.snapshots import Attribute, Contents, Snapshot, contents, overwrite
from warpsimd.errors import CompileError
from warpsimd.ir.builder import value_key
from warpsimd.ir.dtypes import BOOL, F64, I64, NAMES, DType, limits
from warpsimd.ir.nodes import Constant, Type, Value
from warpsimd.ir.type_rules import Shape
from warpsimd.language.broadcasting import broadcasts_to
from warpsimd.language.elements import current_elements
from warpsimd.language.indices import is_vector
from warpsimd.language.operands import Operand, adapt, natural_dtype, typed_value, wrap
from warpsimd.language.origins import mark_if_all, marked
from warpsimd.language.untyped import Number
from warpsimd.language.views import View
from warpsimd.reflection.objects import members

# This is given one value from each path, converts each to a type, and returns the value that stands for them.
MakePhi = Callable[[list[Value], Type], Value]

UNBOUND_ON_SOME_PATHS = "is bound on only some paths: give it a value before the branch or the loop"
# Equal objects of these types are interchangeable. An int gets here only if no run-time number can hold it.
_EQUAL_BY_VALUE = (str, bytes, range, frozenset, complex, int, np.dtype)


class Mismatch(Exception):
    """The paths hold things that cannot be merged. The message names the variable and a remedy."""

    def __init__(self, message: str, owner: object = None) -> None:
        super().__init__(message)
        self.owner = owner  # the container whose keys differ, if that is the cause


class Merge:
    """Works out the merged state. It changes none of the user's objects until `apply` is called.

    Throughout, `name` is the expression that leads to a value, such as `state.sums[0]`, for messages.
    """

    def __init__(
        self,
        paths: Sequence[Snapshot],
        make_phi: MakePhi,
        out_of_scope: set[Value],
        aliases: Aliases,
        shape: Shape,
    ) -> None:
        """`shape` is that of the elements if each has taken its own path, and otherwise empty."""
        self._shape, self._is_in_elementwise = shape, bool(current_elements())
        self._paths, self._make_phi, self._aliases = paths, make_phi, aliases
        # A value from a body that has ended needs a phi even if every path has the same one.
        self._out_of_scope = out_of_scope
        self.unbound: list[tuple[CellType, str]] = []  # the variables that cannot be merged, and why
        # This lists all that the merge generalises. A loop has reached its fixed point when it repeats.
        self.signature: list[Hashable] = []
        self._writes: list[tuple[Any, dict[Any, Any]]] = []  # each object, with its merged contents
        # Each new container, with the objects that it stands for, one from each path, keyed by their ids.
        self._new_containers: dict[tuple[int, ...], tuple[Any, Sequence[Any]]] = {}
        self._shared: list[tuple[str, Any]] = []  # the objects that all the paths have, as a work list
        self._seen: set[int] = set()
        for name, root in paths[0].roots:
            self._add_shared(name, root)
        for name, x in self._shared:  # The list grows during the loop.
            self._merge_in_place(name, x)
        self._new_aliases = [
            (container, self._aliases_of(container, sources))
            for container, sources in self._new_containers.values()
        ]
        # An iteration may make an alias of yet another live container, and then the loop needs another pass.
        live = {*paths[0].objects, *(id(container) for container, _ in self._new_aliases)}
        self.signature += [len(live & others.keys()) for _, others in self._new_aliases]

    def apply(self) -> None:
        for x, settable in self._writes:
            overwrite(x, settable)
        for container, others in self._new_aliases:
            self._aliases.add(container, others)
        self._aliases.take_stale()  # These writes are the tracer's own, so they make no alias stale.

    def _aliases_of(self, container: Any, sources: Sequence[Any]) -> ObjectSet:
        """Returns a new container's sources and their aliases, and the new containers that share one."""
        on_each_path = [self._aliases.with_aliases(source) for source in sources]
        found = {key: x for aliases in on_each_path for key, x in aliases.items()}
        for other, its_sources in self._new_containers.values():
            pairs = zip(its_sources, on_each_path, strict=True)
            if other is not container and any(id(source) in aliases for source, aliases in pairs):
                found[id(other)] = other
        return found

    def _add_shared(self, name: str, x: Any) -> None:
        if id(x) in self._paths[0].objects and id(x) not in self._seen:
            self._seen.add(id(x))
            self._shared.append((name, x))

    def _merge_in_place(self, name: str, x: Any) -> None:
        """Merges the contents that one object has on the different paths."""
        versions = [snapshot.objects[id(x)][1] for snapshot in self._paths]
        cell_names = x.__code__.co_freevars if type(x) is FunctionType else ()  # Its cells come first.
        for index, part in enumerate(versions[0].fixed):
            self._add_shared(cell_names[index] if index < len(cell_names) else f"{name}[{index}]", part)
        try:
            self._writes.append((x, self._merge_contents(name, x, versions)))
        except Mismatch as mismatch:
            if type(x) is not CellType:
                raise
            # The variable may be dead, so it is unbound, and only reading it is an error.
            self._writes.append((x, {}))
            self.unbound.append((x, str(mismatch)))
            if versions[0].settable:
                self.signature.append(name)

    def _merge_contents(self, name: str, owner: Any, versions: list[Contents]) -> dict[Any, Any]:
        keys = [*versions[0].settable]
        if any([*version.settable] != keys for version in versions):
            if type(owner) is CellType:
                raise Mismatch(f"`{name}` {UNBOUND_ON_SOME_PATHS}")
            raise Mismatch(
                f"`{name}` gains or loses items, or reorders its keys, under run-time control flow, which is "
                "traced only once: give it all its items first, and assign to them, or use an array",
                owner,
            )

        def name_of(key: Any) -> str:
            if type(owner) is CellType:
                return name
            return f"{name}.{key.name}" if type(key) is Attribute else f"{name}[{key!r}]"

        return {key: self._merge_values(name_of(key), [x.settable[key] for x in versions]) for key in keys}

    def _merge_values(self, name: str, values: Sequence[Any]) -> Any:
        """Returns the object that stands for `values`, which has one from each path."""
        first = values[0]
        if _number_type(first):
            return self._merge_numbers(name, values)
        for other in values:
            if type(other) is not type(first) or not _can_merge(first, other):
                raise _mismatch(name, first, other)
        if isinstance(first, View):
            return self._merge_views(name, values)
        if isinstance(first, tuple):
            return self._merge_tuples(name, values)
        if all(x is first for x in values):
            self._add_shared(name, first)
            return first
        return first if isinstance(first, _EQUAL_BY_VALUE) else self._merge_containers(name, values)

    def _merge_views(self, name: str, views: Sequence[View]) -> View:
        first = views[0]
        numbers = [first._offset, *first._sizes, *first._strides]
        if all(x is first for x in views) and self._out_of_scope.isdisjoint(x._value for x in numbers):
            return first
        offset, sizes, strides = self._merge_values(name, [(x._offset, x._sizes, x._strides) for x in views])
        if any(map(is_vector, (offset, *sizes, *strides))):
            raise Mismatch(f"`{name}` is another view for each element: choose an index instead")
        return first._part(offset, sizes, strides)

    def _merge_tuples(self, name: str, tuples: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        first, columns = tuples[0], zip(*tuples, strict=True)
        items = [self._merge_values(f"{name}[{i}]", column) for i, column in enumerate(columns)]
        is_unchanged = all(item is old for item, old in zip(items, first, strict=True))
        can_be_rebuilt = type(first) is tuple or hasattr(first, "_fields")
        if is_unchanged and (all(x is first for x in tuples) or not can_be_rebuilt):
            return first
        merged = tuple.__new__(type(first), items)
        self._aliases.add_tuple(merged, tuples)
        return merged

    def _merge_containers(self, name: str, containers: Sequence[Any]) -> Any:
        """Makes a new container that stands for a different one on each path."""
        if (key := tuple(map(id, containers))) not in self._new_containers:
            merged, made_before = copy.copy(containers[0]), dict(self._new_containers)
            self._new_containers[key] = merged, containers  # It is noted first, as it may contain itself.
            versions = [
                path.objects[id(x)][1] if id(x) in path.objects else contents(x)
                for path, x in zip(self._paths, containers, strict=True)
            ]
            try:
                self._writes.append((merged, self._merge_contents(name, merged, versions)))
            except Mismatch:
                self._new_containers = made_before
                raise
            self.signature.append(name)
        return self._new_containers[key][0]

    def _merge_numbers(self, name: str, numbers: Sequence[Any]) -> Any:
        """Merges Python numbers, scalars or vectors, which must all have one type.

        In an elementwise function, a scalar also merges with a vector, and a Python number with either.
        """
        first = numbers[0]
        if all(x is first for x in numbers) and self._out_of_scope.isdisjoint(_values_in(first)):
            return first
        if self._shape and (elements := current_elements()):
            elements.merges_numpy |= any(issubclass(type(x), np.number) for x in numbers)
        kinds = [kind for kind in map(_number_type, numbers) if kind]
        has_mixed = any(type(x) is Mixed for x in numbers)
        has_two_forms = any(isinstance(x, Mixed) for x in numbers)
        is_lenient = len(kinds) == len(numbers) and (self._is_in_elementwise or has_two_forms)
        if not is_lenient and (others := [x for x in numbers if _number_type(x) != kinds[0]]):
            raise _mismatch(name, first, others[0])
        is_untyped = any(typed_value(x) is None for x in numbers)
        if has_mixed or (is_untyped and not all(kind.is_untyped for kind in kinds)):
            return self._merge_forms(name, numbers, Mixed, typed_value)
        is_int_or_float = is_untyped and {kind.type.dtype for kind in kinds} == {I64, F64}
        if has_two_forms or (is_lenient and is_int_or_float):
            return self._merge_forms(name, numbers, IntOrFloat, _float_value)
        dtype = kinds[0].type.dtype
        if others := [x for x, kind in zip(numbers, kinds, strict=True) if kind.type.dtype != dtype]:
            raise _mismatch(name, first, others[0])
        values = [x._value if isinstance(x, Operand) else typed_value(x) or adapt(x, dtype) for x in numbers]
        if len(set(map(value_key, values))) == 1 and values[0] not in self._out_of_scope:
            return first
        phi = self._phi(name, values, dtype)
        self._aliases.merged_number_classes.update(type(x) for x in numbers if not isinstance(x, Operand))
        self.signature.append((name, is_untyped))
        return Number._of(phi) if is_untyped else wrap(phi)

    def _phi(self, name: str, values: list[Value], dtype: DType, seen: Sequence[Value] = ()) -> Value:
        """If Python never has some of the values, `seen` lists the others."""
        widest = max((x.type for x in values), key=lambda x: (x.width or 0, len(x.shape)))
        shape = self._shape or widest.shape
        for x in values:
            if not broadcasts_to(x.type, shape):
                raise Mismatch(f"`{name}` is {x.type} on one path, but the elements have the shape {shape}")
        mark_if_all(phi := self._make_phi(values, Type.of(dtype, shape)), seen or values)
        self.signature.append((name, phi.type, phi.is_marked))
        return phi

    def _merge_forms(
        self, name: str, numbers: Sequence[Any], kind: type[Mixed], value_of: Callable[[Any], Value | None]
    ) -> Mixed:
        """`value_of` gives the value of those that have the form to which the others convert."""
        seen = [*filter(None, map(value_of, numbers))]
        typed, dtype = wrap(seen[0]), seen[0].type.dtype
        values, flags, forms = [], [], []
        for x in numbers:
            value = value_of(x)
            if not (value.type.dtype == dtype if value else _adapts(x, dtype)):
                raise _mismatch(name, typed, x)
            values.append(value or (x._value if isinstance(x, Operand) else adapt(x, dtype)))
            flags.append(x._is_number if type(x) is kind else Constant.scalar(not value, BOOL))
            forms.append(x._number if type(x) is kind else None if value else x)
        # Where the value is typed any number will do, and a constant that is there anyway needs no phi.
        some = next(x for x in forms if x is not None)
        spare = some
        if isinstance(some, Operand):
            zero = Constant.scalar(0, some._value.type.dtype)
            spare = Number._of(marked(zero) if some._value.is_marked else zero)
        number = self._merge_numbers(name, [spare if x is None else x for x in forms])
        self.signature.append((name, None if isinstance(number, Operand) else repr(number)))
        return kind(self._phi(name, values, dtype, seen), self._phi(name, flags, BOOL), number)


def _float_value(number: Any) -> Value | None:
    return adapt(number, F64) if natural_dtype(number) == F64 else None


def _values_in(number: Any) -> list[Value]:
    if isinstance(number, Mixed):
        return [number._value, number._is_number, *_values_in(number._number)]
    return [number._value] if isinstance(number, Operand) else []


def _adapts(number: Any, dtype: DType) -> bool:
    """Whether an untyped value can take this type. Of a run-time one, only the kind is known."""
    try:
        adapt(number.__class__() if isinstance(number, Operand) else number, dtype)
    except CompileError:
        return False
    return True


class _NumberType(NamedTuple):
    type: Type
    is_untyped: bool  # A scalar bool always counts as untyped, so that it merges with a Python bool.


def _number_type(x: Any) -> _NumberType | None:
    """Returns the type of the phi that could stand for `x`, or None if none could."""
    if isinstance(x, Operand):
        return _NumberType(x._value.type, x._adapts or x._value.type == Type(BOOL))
    if isinstance(x, np.generic) and x.dtype in NAMES:
        return _NumberType(Type(x.dtype), x.dtype == BOOL)
    fits = isinstance(x, float) or (isinstance(x, int) and limits(I64)[0] <= x <= limits(I64)[1])
    return _NumberType(Type(natural_dtype(x)), True) if fits and _acts_as_plain_number(x) else None


def _acts_as_plain_number(number: object) -> bool:
    """Whether a run-time number can stand for this int or float, which may be of a subclass.

    It cannot if the subclass adds attributes or methods. An enum is allowed, because whatever could tell the
    difference fails: a run-time number has no `value`, and `is` and `isinstance` are refused.
    """
    class_members = [member for base in type(number).__mro__ for _, member in members(base)]
    return isinstance(number, Enum) or not (members(number) or any(map(callable, class_members)))


def _can_merge(a: Any, b: Any) -> bool:
    """Whether two objects of one class, which are not numbers, agree in all that must be constant."""
    if isinstance(a, View):
        return bool(a._buffer is b._buffer and a._element == b._element and a.ndim == b.ndim)
    if isinstance(a, dict):
        # 1 and 1.0 are equal keys that Python can tell apart. Unequal keys get their own message later.
        has_lookalike_keys = [*a] == [*b] and [*map(type, a)] != [*map(type, b)]
        has_same_default = getattr(a, "default_factory", None) is getattr(b, "default_factory", None)
        return has_same_default and not has_lookalike_keys
    if isinstance(a, list | tuple):
        return not isinstance(a, tuple) or len(a) == len(b)
    if isinstance(a, _EQUAL_BY_VALUE):
        return a is b or bool(a == b and _distinguishing_details(a) == _distinguishing_details(b))
    is_record = isinstance(a, SimpleNamespace) or (dataclasses.is_dataclass(a) and not isinstance(a, type))
    return a is b or is_record


def _distinguishing_details(x: Any) -> object:
    """Returns what can tell two equal values apart, such as `range(0)` and `range(5, 5)`."""
    if isinstance(x, frozenset):
        return sorted(map(repr, x))
    return repr(x) if isinstance(x, range | complex) else [(name, id(part)) for name, part in members(x)]


def _describe(x: object) -> str:
    if isinstance(x, View):
        return f"a {x.ndim}-D view of `{x._name}`"
    if isinstance(x, list | tuple | dict):
        return f"a {type(x).__name__} of {len(x)}"
    return "None" if x is None else x.__class__.__name__


def _mismatch(name: str, a: object, b: object) -> Mismatch:
    typed = [kind.type for kind in map(_number_type, (a, b)) if kind and not kind.is_untyped]
    if vector := next((x for x in typed if x.width), None):
        remedy = f"as in {vector}.splat({'False' if vector.dtype == BOOL else 0})"
    elif typed:
        remedy = f"as in ws.{typed[0]}(0)"
    elif _number_type(a) and _number_type(b):
        remedy = "as in bool(n) or int(flag)" if bool in (a.__class__, b.__class__) else "as in 0.0 for 0"
    else:
        remedy = "as only numbers, vectors, views of one array, dataclasses and containers of one shape vary"
    one, other = _describe(a), _describe(b)
    kinds = f"{one} on one path and {other if one != other else 'a different one'} on another"
    return Mismatch(f"`{name}` is {kinds}: give it one type on every path, {remedy}")
