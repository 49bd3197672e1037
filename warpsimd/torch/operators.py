"""Registers a function with torch.

A torch operator has one schema, but here a parameter may take a tensor in one call and a number in the next,
and only a trace tells how many results there are. So an operator is defined for each combination of argument
kinds, on the first call that has it.
"""

import functools
import hashlib
import inspect
import re
import threading
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from warpsimd.captured.guards import Guards
from warpsimd.captured.scan import guards_of_host_code
from warpsimd.launch.arguments import constant_key
from warpsimd.launch.kernel import Kernel
from warpsimd.launch.mapped import Jit, Mapped
from warpsimd.reflection.objects import FunctionWrapper
from warpsimd.runtime import recording
from warpsimd.torch.arguments import (
    INVALID,
    ArgumentKind,
    Function,
    Position,
    as_static,
    as_tuple,
    device_of,
    kind_of,
    packed,
    row_rank,
    takes_whole,
    tensors_in,
)
from warpsimd.torch.backward import Backward, Forward
from warpsimd.torch.derived import DerivedBackward
from warpsimd.torch.fakes import traced_results

_defining = threading.RLock()
_definitions = Counter[str]()


class OperatorFamily(FunctionWrapper):
    """A function under `custom_op`, with the torch operators that have been defined for it so far."""

    def __init__(
        self,
        function: Function,
        name: str,
        backward: Any = None,
        fake: Any = None,
        mutates: Iterable[str] = (),
        has_exact_fake: bool = False,
    ) -> None:
        """With `has_exact_fake`, the results are new and have the fake's strides, so none is copied."""
        for role, x in ("function", function), ("backward", backward), ("fake", fake):
            if isinstance(x, Kernel):
                raise TypeError(f"{x._name} needs a grid: give custom_op a function that launches it")
            if not callable(x) and (x is not None or role == "function"):
                raise TypeError(f"custom_op's `{role}` must be a function, not {type(x).__name__}")
        self.function, self.backward, self.mutates = function, backward, {*mutates}
        self._function = self.__wrapped__ = function  # searches for captured state follow this
        self.name, self.is_traced = name, isinstance(function, Mapped)
        self.signature, self.has_exact_fake = inspect.signature(function), has_exact_fake or self.is_traced
        self.operators: dict[Hashable, Operator] = {}
        self._row_ranks: dict[Hashable, list[int | None]] = {}  # by the count and keywords of a call

        if isinstance(function, Mapped):
            if fake or mutates:
                raise TypeError(f"{name}() takes no fake= or mutates=: it is traced, and its results are new")
            fake = functools.partial(traced_results, function)
        if not (fake or mutates):
            raise TypeError(
                f"the shapes of the results of {name}() cannot be traced: pass fake=, a function that "
                "returns empty tensors like them, or mutates= if it only writes to its arguments"
            )
        if unknown := self.mutates - self.signature.parameters.keys():
            raise ValueError(f"mutates= names `{unknown.pop()}`, which is not a parameter of {name}()")
        if mutates and backward:
            raise TypeError(f"{name}() writes to its arguments, so torch allows it no backward")
        self.fake = fake or (lambda *args, **kwargs: None)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        operator, inputs = self._choose(args, kwargs)
        if self.mutates and torch.is_grad_enabled() and any(x.requires_grad for x in tensors_in(inputs)):
            raise RuntimeError(
                f"{self.name}() writes in place, which autograd cannot follow, and an argument requires a "
                "gradient: detach() it, or make the call under torch.no_grad()"
            )
        for x in tensors_in(inputs) if forward_ad._current_level >= 0 else ():
            if forward_ad.unpack_dual(x).tangent is not None:  # torch would take the derivative to be zero
                raise RuntimeError(f"{self.name}() has no forward-mode derivative: use backward()")
        result = operator.op(*inputs)
        return as_tuple(result) if operator.returns_tuple else result

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"operators": {}}

    def opcheck(self, /, *args: Any, **kwargs: Any) -> dict[str, str]:
        operator, inputs = self._choose(args, kwargs)
        return torch.library.opcheck(operator.op, tuple(inputs))

    def _choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple["Operator", list[Any]]:
        """Finds or defines the operator for a call, and returns it with its inputs."""
        if "out" in kwargs and "out" not in self.mutates:
            raise TypeError(f"as an op, {self.name}() returns new tensors and takes no out=")
        values, key = [*args, *kwargs.values()], [form := (len(args), *kwargs)]
        if (ranks := self._row_ranks.get(form)) is None:
            ranks = self._row_ranks[form] = self._ranks_for(len(args), *kwargs)
        for position, x in enumerate(values):
            rank = ranks[position]
            # This equals the tensor's `ArgumentKind`, which would take several times as long to make.
            if type(x) is torch.Tensor and rank == 0:
                key.append(("Tensor", None, x.dtype, x.ndim, ()))
                continue
            if isinstance(x, torch.SymBool):
                x = values[position] = bool(x)
            if rank is None or (self.is_traced and isinstance(x, tuple)):
                values[position] = as_static(x)
                key.append(ArgumentKind(None, constant_key(f"argument {position}", values[position])))
            else:
                key.append(kind_of(x, rank))
        operator = self.operators.get(tuple(key))
        if operator is None or not (operator.guards.hold() or operator.still_fits(values)):
            kinds = [*map(ArgumentKind._make, key[1:])]
            with _defining:
                operator = self.operators[tuple(key)] = Operator(self, list(kwargs), kinds, values)
        return operator, [values[i] for i in operator.inputs] if operator.has_constants else values

    def _ranks_for(self, count: int, *keywords: str) -> list[int | None]:
        """For each argument, how many of a tensor's axes are a row, or None where a trace takes a constant.

        The types of a traced function's results depend on its constants and its rows.
        """
        positions = range(count + len(keywords))
        if not isinstance(function := self.function, Mapped):
            return [0 for _ in positions]
        run_time = function._run_time(count, *keywords)
        return [row_rank(function, run_time[i][0]) if i in run_time else None for i in positions]


class Operator:
    """The torch operator for one combination of argument kinds. Its constants are built in.

    `kinds` has an entry for each argument of the call, and `inputs` the positions of those that torch is
    given. `results` has the dtype and rank of each result. `batch_rank` counts the axes that a `jit` or
    `elementwise` function is mapped over, and `rows` has the shape of each result beyond those axes. `views`
    has the positions of the arguments that it takes whole.
    """

    def __init__(
        self, family: OperatorFamily, keywords: list[str], kinds: list[ArgumentKind], values: list[Any]
    ) -> None:
        self.family, self.keywords, self.kinds = family, keywords, kinds
        self.parameters = self._bind()
        written = self._check_arguments(values)
        self.inputs = [position for position, kind in enumerate(kinds) if kind.schema]
        self.constants = [None if kind.schema else x for kind, x in zip(kinds, values, strict=True)]
        self.has_constants = len(self.inputs) < len(kinds)
        self._takes_inputs_as_they_are = all(kind.schema not in (None, "SymInt[]") for kind in kinds)

        example, self.guards = self._example(values)
        self.returns_tuple = isinstance(example, tuple | list)
        self.results = [(x.dtype, x.ndim) for x in self._results(example, "the fake of ")]
        given = ((name, x) for name, x in self.parameters.items() if isinstance(x, Position))
        self.views = {int(x) for name, x in given if takes_whole(family.function, name)}
        self.batch_rank = max(0 if i in self.views else x.rank - len(x.row) for i, x in enumerate(kinds))
        self.rows = self._rows(as_tuple(example))

        types = {
            position: f"Tensor(a{position}!)" if position in written else self.kinds[position].schema
            for position in self.inputs
        }
        parameters = ", ".join(f"{kind} arg{position}" for position, kind in types.items())
        schema = f"({parameters}) -> ({', '.join(['Tensor'] * len(self.results))})"
        layouts = [(x.dtype, x.shape, x.stride()) for x in as_tuple(example)]
        self.op = torch.library.custom_op(
            f"warpsimd::{_new_name(family.name, repr((schema, layouts)))}",
            self._run,
            mutates_args=[f"arg{position}" for position in written],
            schema=schema,
        )
        self.op.register_fake(self._fake)
        self._derived: DerivedBackward | None = None
        if not written and any(dtype.is_floating_point for dtype, _ in self.results):
            forward = self._as_forward()
            if isinstance(family.function, Mapped) and family.backward is None:
                self._derived = DerivedBackward(forward, family.function, self.guards, OperatorFamily)
            backward = self._derived or Backward(forward, family.backward, OperatorFamily)
            self.op.register_autograd(backward.run, setup_context=backward.save)

    def _as_forward(self) -> Forward:
        return Forward(
            name=self.family.name,
            is_jit=isinstance(self.family.function, Jit),
            kinds=self.kinds,
            parameters=self.parameters,
            inputs=self.inputs,
            values=self.values,
            call=self._call,
            results=self.results,
            returns_tuple=self.returns_tuple,
            batch_rank=self.batch_rank,
            views=self.views,
        )

    def _example(self, values: list[Any]) -> tuple[Any, Guards]:
        """Calls the fake. Returns its results, and guards on the Python state that they may depend on."""
        on_meta = [torch.empty_like(x, device="meta") if torch.is_tensor(x) else x for x in values]
        with recording.Recording().active() as log:
            example = self._call(self.family.fake, on_meta)
        if not self.family.is_traced:
            log.guards.append(guards_of_host_code(self.family.fake, *self.constants))
        return example, Guards.joined(log.guards)

    def still_fits(self, values: list[Any]) -> bool:
        """Whether a change of state has left the results as they were, so that no new operator is needed."""
        example, guards = self._example(values)
        results = self._results(example, "the fake of ")
        key = isinstance(example, tuple | list), [(x.dtype, x.ndim) for x in results], self._rows(results)
        if fits := key == (self.returns_tuple, self.results, self.rows):
            self.guards = guards
        return fits

    def _call(self, function: Function, values: Sequence[Any]) -> Any:
        if not self.keywords:
            return function(*values)
        count = len(values) - len(self.keywords)
        return function(*values[:count], **dict(zip(self.keywords, values[count:], strict=True)))

    def _bind(self) -> dict[str, Any]:
        """Maps each parameter's name to the `Position` of its argument, or else to its default."""
        signature, name = self.family.signature, self.family.name
        try:
            bound = self._call(signature.bind, list(map(Position, range(len(self.kinds)))))
        except TypeError as error:
            raise TypeError(f"{name}({', '.join(signature.parameters)}): {error}") from None
        bound.apply_defaults()
        parameters: dict[str, Any] = {}
        for key, x in bound.arguments.items():
            if (kind := signature.parameters[key].kind) == inspect.Parameter.VAR_POSITIONAL:
                parameters |= {f"{key}[{i}]": position for i, position in enumerate(x)}
            else:
                parameters |= x if kind == inspect.Parameter.VAR_KEYWORD else {key: x}
        return parameters

    def _check_arguments(self, values: list[Any]) -> list[int]:
        """Checks the kinds of the arguments, and returns the positions of those that are written to."""
        written: list[int] = []
        for name, position in self.parameters.items():
            if not isinstance(position, Position):
                continue
            if self.kinds[position] == INVALID:
                raise TypeError(
                    f"`{name}` cannot be {type(values[position]).__name__} here: an op takes tensors, "
                    "Python's numbers, tuples of ints, strings, None, dtypes and functions"
                )
            if name.partition("[")[0] in self.family.mutates and values[position] is not None:
                if not torch.is_tensor(values[position]):
                    raise TypeError(f"`{name}` is written to, so it must be a tensor")
                written.append(position)
        if not tensors_in(values):
            raise TypeError(f"as an op, {self.family.name}() needs a tensor among its arguments")
        return written

    def values(self, inputs: Sequence[Any]) -> list[Any]:
        """All the arguments of the function: the operator's inputs, with the constants put back."""
        if self._takes_inputs_as_they_are:
            return [*inputs]
        given = (tuple(x) if isinstance(x, list) else x for x in inputs)
        return [next(given) if kind.schema else x for kind, x in zip(self.kinds, self.constants, strict=True)]

    def _results(self, returned: Any, role: str) -> tuple[Any, ...]:
        results = as_tuple(returned)
        if not all(map(torch.is_tensor, results)) or not (results or self.family.mutates):
            kinds = ", ".join(type(x).__name__ for x in results) or repr(returned)
            raise TypeError(
                f"{role}{self.family.name}() must return a tensor or a tuple of them, not {kinds}"
            )
        return results

    def _rows(self, results: Sequence[Any]) -> list[Any]:
        return [tuple(map(int, x.shape[self.batch_rank :])) for x in results if self.family.is_traced]

    def _run(self, *inputs: Any) -> Any:
        returned = self._call(self.family.function, self.values(inputs))
        if self._derived and not self._derived.state.hold():
            self._derived.state = self._example(self.values(inputs))[1]
        # The usual result, one new tensor, gets the checks below in a quicker form.
        if self.family.is_traced and type(returned) is torch.Tensor:
            shape = (*returned.shape,)
            if [(returned.dtype, len(shape))] == self.results and [shape[self.batch_rank :]] == self.rows:
                return returned
        results = self._results(returned, "")
        if results and not self.results:
            raise TypeError(
                f"{self.family.name}() returns a tensor: pass a fake= that does too, or return None"
            )
        if (found := [(x.dtype, x.ndim) for x in results]) != self.results:
            raise TypeError(
                f"the dtypes and ranks of the results of {self.family.name}() are {found}, but its fake gave "
                f"{self.results}"
            )
        if (rows := self._rows(results)) != self.rows:
            raise TypeError(
                f"the rows of the results of {self.family.name}() are now {rows}, but were {self.rows} when "
                "this graph was compiled: call torch.compiler.reset()"
            )
        return packed(results if self.family.has_exact_fake else _fresh(results, tensors_in(inputs)))

    def _fake(self, *inputs: Any) -> Any:
        results = as_tuple(self._call(self.family.fake, self.values(inputs)))
        if not self.family.has_exact_fake:
            results = tuple(x.new_empty(x.shape, device=device_of(inputs)) for x in results)
        return packed(results)


def _fresh(results: Sequence[Any], inputs: list[Any]) -> list[Any]:
    """Copies any result that is not contiguous or that shares memory, which compiled code rules out."""
    taken = [x.untyped_storage() for x in inputs]
    fresh = []
    for x in results:
        is_shared = any(0 <= x.data_ptr() - memory.data_ptr() < memory.nbytes() for memory in taken)
        if is_shared or x.storage_offset() or not (x.numel() and x.is_contiguous()):
            x = x.clone(memory_format=torch.contiguous_format)
        taken.append(x.untyped_storage())
        fresh.append(x)
    return fresh


def _new_name(name: str, description: str) -> str:
    """A name for a new operator, with a hash of its `description`, since torch's disk cache goes by name.

    No name is used twice in a process, since graphs may still call a function that has been redefined.
    """
    words = re.findall("[A-Za-z][A-Za-z0-9]*", name) or ["op"]
    stem = "_".join([*words, hashlib.sha256(description.encode()).hexdigest()[:8]])
    _definitions[stem] += 1
    return f"{stem}_{_definitions[stem]}"
