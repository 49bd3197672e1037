"""Functions as torch operators, for autograd and torch.compile.

A torch operator has one schema, but here a parameter may take a tensor in one call and a number in the next,
and only a trace tells how many results there are. So each form of call gets an operator, when it first comes.
"""

import functools
import hashlib
import inspect
import re
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, overload

import numpy as np

from warpsimd.arguments import constant_key
from warpsimd.exchange import rebuilt
from warpsimd.launch import Kernel
from warpsimd.mapped import Jit, Mapped
from warpsimd.torch_tensors import dtype_of

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("warpsimd.torch needs PyTorch: pip install torch", name="torch") from None

__all__ = ["custom_op"]

_Function = Callable[..., Any]

_defining = threading.RLock()
_definitions = Counter[str]()


class _Op(Protocol):
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def opcheck(self, *args: Any, **kwargs: Any) -> dict[str, str]: ...


@overload
def custom_op(
    function: _Function,
    /,
    *,
    backward: _Function | None = ...,
    fake: _Function | None = ...,
    mutates: str | Iterable[str] = ...,
) -> _Op: ...


@overload
def custom_op(
    *, backward: _Function | None = ..., fake: _Function | None = ..., mutates: str | Iterable[str] = ...
) -> Callable[[_Function], _Op]: ...


def custom_op(function: Any = ..., /, *, backward: Any = None, fake: Any = None, mutates: Any = ()) -> Any:
    """Makes a function of tensors work under autograd and `torch.compile(fullgraph=True)`.

    `backward` has a parameter for the gradient of each floating-point result. Its other parameters name what
    is saved for it: any of the function's own, and `result`, or `result_0` and so on for a tuple. It returns
    the gradients of the function's parameters, in order, up to the last floating-point tensor.

    `fake` takes the function's arguments, and returns tensors with the shapes and dtypes of its results.
    A `jit` or `elementwise` function needs none. `mutates` names the parameters that are written in place.

    `op.opcheck(*args, **kwargs)` runs `torch.library.opcheck` on such a call.
    """
    if function is ...:
        return functools.partial(custom_op, backward=backward, fake=fake, mutates=mutates)
    name = getattr(function, "__name__", type(function).__name__)
    family = _Family(function, name, backward, fake, [mutates] if isinstance(mutates, str) else mutates)

    @torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
    def call(*args: Any, **kwargs: Any) -> Any:
        return family(*args, **kwargs)

    def op(*args: Any, **kwargs: Any) -> Any:  # `torch.compile(call)` would step inside `call`
        return call(*args, **kwargs)

    # torch.compile tells functions apart by their code alone.
    op.__code__ = op.__code__.replace(co_name=name)
    functools.update_wrapper(op, function, updated=())
    vars(op)["opcheck"] = family.opcheck
    return op


class _Family:
    """A function, and its operators so far."""

    def __init__(
        self,
        function: _Function,
        name: str,
        backward: Any = None,
        fake: Any = None,
        mutates: Iterable[str] = (),
    ) -> None:
        for role, x in ("function", function), ("backward", backward), ("fake", fake):
            if isinstance(x, Kernel):
                raise TypeError(f"{x._name} needs a grid: give custom_op a function that launches it")
            if not callable(x) and (x is not None or role == "function"):
                raise TypeError(f"custom_op's `{role}` must be a function, not {type(x).__name__}")
        self.function, self.backward, self.mutates = function, backward, {*mutates}
        self.name, self.is_traced = name, isinstance(function, Mapped)
        self.signature = inspect.signature(function)
        self.operators: dict[Hashable, _Operator] = {}

        if isinstance(function, Mapped):
            if fake or mutates:
                raise TypeError(f"{name}() takes no fake= or mutates=: it is traced, and its results are new")
            fake = functools.partial(_traced_results, function)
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
        if self.mutates and torch.is_grad_enabled() and any(x.requires_grad for x in _tensors(inputs)):
            raise RuntimeError(
                f"{self.name}() writes in place, which autograd cannot follow, and an argument requires a "
                "gradient: detach() it, or make the call under torch.no_grad()"
            )
        for x in _tensors(inputs):  # torch would take the derivative to be zero
            if torch.autograd.forward_ad.unpack_dual(x).tangent is not None:
                raise RuntimeError(f"{self.name}() has no forward-mode derivative: use backward()")
        result = operator.op(*inputs)
        return _as_tuple(result) if operator.returns_tuple else result

    def opcheck(self, /, *args: Any, **kwargs: Any) -> dict[str, str]:
        operator, inputs = self._choose(args, kwargs)
        return torch.library.opcheck(operator.op, tuple(inputs))

    def _choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple["_Operator", list[Any]]:
        if "out" in kwargs and "out" not in self.mutates:
            raise TypeError(f"as an op, {self.name}() returns new tensors and takes no out=")
        values = [bool(x) if isinstance(x, torch.SymBool) else x for x in (*args, *kwargs.values())]
        kinds = list(map(_kind, values))
        if isinstance(self.function, Mapped):  # its constants may choose the types of its results
            run_time = self.function._signature.run_time(len(args), *kwargs)
            for place, x in enumerate(values):
                if isinstance(x, tuple) or place not in run_time:
                    values[place] = _static(x)
                    kinds[place] = _Kind(None, constant_key(f"argument {place}", values[place]))
        if (form := (tuple(kwargs), *kinds)) not in self.operators:
            with _defining:
                self.operators[form] = _Operator(self, list(kwargs), kinds, values)
        operator = self.operators[form]
        return operator, [values[place] for place in operator.inputs]


class _Kind(NamedTuple):
    """All that an operator assumes of an argument."""

    schema: str | None  # None for a constant
    key: Hashable = None
    dtype: Any = None
    rank: int = 0


_INT, _FLOAT, _INVALID = _Kind("SymInt"), _Kind("float"), _Kind("")


def _kind(x: Any) -> _Kind:
    if isinstance(x, torch.Tensor):
        return _Kind("Tensor", None, x.dtype, x.ndim)
    if isinstance(x, bool | str | torch.dtype | None) or callable(x):
        return _Kind(None, x)
    if isinstance(x, tuple | list) and all(_kind(item) is _INT for item in x):
        return _Kind("SymInt[]", len(x))
    if isinstance(x, int | torch.SymInt):
        return _INT
    return _FLOAT if isinstance(x, float | torch.SymFloat) else _INVALID


def _static(x: Any) -> Any:
    """torch.compile then makes a graph for each value."""
    if isinstance(x, tuple):
        return rebuilt(x, map(_static, x))
    return int(x) if isinstance(x, torch.SymInt) else float(x) if isinstance(x, torch.SymFloat) else x


class _Place(int):
    """An index into a call's arguments, then its results, and then their gradients."""


class _Operator:
    """The torch operator for one form of call. Constants are built in, and the rest are its inputs."""

    def __init__(self, family: _Family, keywords: list[str], kinds: list[_Kind], values: list[Any]) -> None:
        self.family, self.keywords, self.kinds = family, keywords, kinds
        self.parameters = self._bind()
        written = self._check(values)
        self.inputs = [place for place, kind in enumerate(kinds) if kind.schema]
        self.constants = [None if kind.schema else x for kind, x in zip(kinds, values, strict=True)]

        shells = [torch.empty_like(x, device="meta") if torch.is_tensor(x) else x for x in values]
        example = self._call(family.fake, shells)
        self.returns_tuple = isinstance(example, tuple | list)
        self.results = [(x.dtype, x.ndim) for x in self._results(example, "the fake of ")]

        types = {
            place: f"Tensor(a{place}!)" if place in written else self.kinds[place].schema
            for place in self.inputs
        }
        parameters = ", ".join(f"{kind} arg{place}" for place, kind in types.items())
        schema = f"({parameters}) -> ({', '.join(['Tensor'] * len(self.results))})"
        layouts = [(x.dtype, x.shape, x.stride()) for x in _as_tuple(example)]
        self.op = torch.library.custom_op(
            f"warpsimd::{_new_name(family.name, repr((schema, layouts)))}",
            self._run,
            mutates_args=[f"arg{place}" for place in written],
            schema=schema,
        )
        self.op.register_fake(self._fake)
        if not written and any(dtype.is_floating_point for dtype, _ in self.results):
            backward = _Backward(self)
            self.op.register_autograd(backward.run, setup_context=backward.save)

    def _call(self, function: _Function, values: Sequence[Any]) -> Any:
        count = len(values) - len(self.keywords)
        return function(*values[:count], **dict(zip(self.keywords, values[count:], strict=True)))

    def _bind(self) -> dict[str, Any]:
        """The place of each parameter's argument, or else its default."""
        signature, name = self.family.signature, self.family.name
        try:
            bound = self._call(signature.bind, list(map(_Place, range(len(self.kinds)))))
        except TypeError as error:
            raise TypeError(f"{name}({', '.join(signature.parameters)}): {error}") from None
        bound.apply_defaults()
        parameters: dict[str, Any] = {}
        for key, x in bound.arguments.items():
            if (kind := signature.parameters[key].kind) == inspect.Parameter.VAR_POSITIONAL:
                parameters |= {f"{key}[{i}]": place for i, place in enumerate(x)}
            else:
                parameters |= x if kind == inspect.Parameter.VAR_KEYWORD else {key: x}
        return parameters

    def _check(self, values: list[Any]) -> list[int]:
        """Gives the places that are written to."""
        written: list[int] = []
        for name, place in self.parameters.items():
            if not isinstance(place, _Place):
                continue
            if self.kinds[place] is _INVALID:
                raise TypeError(
                    f"`{name}` cannot be {type(values[place]).__name__} here: an op takes tensors, Python's "
                    "numbers, tuples of ints, strings, None, dtypes and functions"
                )
            if name.partition("[")[0] in self.family.mutates and values[place] is not None:
                if not torch.is_tensor(values[place]):
                    raise TypeError(f"`{name}` is written to, so it must be a tensor")
                written.append(place)
        if not _tensors(values):
            raise TypeError(f"as an op, {self.family.name}() needs a tensor among its arguments")
        return written

    def values(self, inputs: Sequence[Any]) -> list[Any]:
        given = (tuple(x) if isinstance(x, list) else x for x in inputs)
        return [next(given) if kind.schema else x for kind, x in zip(self.kinds, self.constants, strict=True)]

    def _results(self, returned: Any, role: str) -> tuple[Any, ...]:
        results = _as_tuple(returned)
        if not all(map(torch.is_tensor, results)) or not (results or self.family.mutates):
            kinds = ", ".join(type(x).__name__ for x in results) or repr(returned)
            raise TypeError(
                f"{role}{self.family.name}() must return a tensor or a tuple of them, not {kinds}"
            )
        return results

    def _run(self, *inputs: Any) -> Any:
        results = self._results(self._call(self.family.function, self.values(inputs)), "")
        if (found := [(x.dtype, x.ndim) for x in results]) != self.results:
            raise TypeError(
                f"the dtypes and ranks of the results of {self.family.name}() are {found}, but its fake gave "
                f"{self.results}"
            )
        return _packed(results if self.family.is_traced else _fresh(results, _tensors(inputs)))

    def _fake(self, *inputs: Any) -> Any:
        results = _as_tuple(self._call(self.family.fake, self.values(inputs)))
        if not self.family.is_traced:
            results = tuple(x.new_empty(x.shape, device=_device(inputs)) for x in results)
        return _packed(results)


class _Backward:
    """Gives the user's backward what it names, and gives autograd the gradients that it needs."""

    def __init__(self, forward: _Operator) -> None:
        self.forward, self.name, self.function = forward, forward.family.name, forward.family.backward
        self.first_gradient = len(forward.kinds) + len(forward.results)
        self.call: _Function = self.function
        self.gradients: _Function = self._gradients
        name = f"{self.name}_backward"
        if isinstance(self.function, Mapped):
            self.call = _Family(self.function, name)
        elif not hasattr(self.function, "opcheck"):  # it may launch kernels, so it cannot run on fakes
            self.gradients = _Family(self._gradients, name, fake=self._empty_gradients)

    @functools.cached_property
    def _wanted(self) -> dict[str, Any]:
        """The place of each of its arguments, or else a default of the forward function."""
        forward = self.forward
        floats = [i for i, (dtype, _) in enumerate(forward.results) if dtype.is_floating_point]
        if self.function is None:
            return {"gradient": _Place(self.first_gradient + floats[0])}
        names = [f"result_{i}" for i in range(len(forward.results))] if forward.returns_tuple else ["result"]
        known = {name: _Place(i) for i, name in enumerate(names, len(forward.kinds))} | forward.parameters
        parameters = inspect.signature(self.function).parameters
        gradients = [
            name
            for name, x in parameters.items()
            if name not in known and x.default is x.empty and x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)
        ]
        if len(gradients) != len(floats):
            raise TypeError(
                f"the backward of {self.name}() takes a gradient for each floating-point result, so "
                f"{len(floats)}, but it has {gradients}: its other parameters must be among {list(known)}"
            )
        known |= {name: _Place(self.first_gradient + i) for name, i in zip(gradients, floats, strict=True)}
        wanted = {name: known[name] for name in parameters if name in known}
        if isinstance(forward.family.function, Jit) and isinstance(self.function, Jit):
            self._require_scalars(wanted)
        return wanted

    def _require_scalars(self, wanted: dict[str, Any]) -> None:
        """A batch of scalars would pass for one row, and might even broadcast."""
        forward = self.forward
        batch_rank = max(
            forward.kinds[x].rank - _takes_rows(forward.family.function, name)
            for name, x in forward.parameters.items()
            if isinstance(x, _Place) and forward.kinds[x].schema == "Tensor"
        )
        for name, x in wanted.items():
            if isinstance(x, _Place) and x >= len(forward.kinds) and _takes_rows(self.function, name):
                _, rank = forward.results[(x - len(forward.kinds)) % len(forward.results)]
                if 0 < rank == batch_rank:
                    raise TypeError(
                        f"the backward of {self.name}() gets one scalar for each row in `{name}`: annotate "
                        "it as float, int or a scalar type"
                    )

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        values = [*self.forward.values(inputs), *_as_tuple(output)]
        wanted = (x for x in self._wanted.values() if isinstance(x, _Place) and x < len(values))
        ctx.places = [place for place in wanted if torch.is_tensor(values[place])]
        ctx.save_for_backward(*(values[place] for place in ctx.places))
        ctx.outlines = [tuple(x.shape) if torch.is_tensor(x) else x for x in values]

    def run(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        inputs, values = self.forward.inputs, [*ctx.outlines, *gradients]
        needed = [place for place, is_needed in zip(inputs, ctx.needs_input_grad, strict=True) if is_needed]
        shapes = [values[place] if place in needed else None for place in range(len(self.forward.kinds))]
        for place, x in zip(ctx.places, ctx.saved_tensors, strict=True):
            values[place] = x
        arguments = [values[x] if isinstance(x, _Place) else x for x in self._wanted.values()]
        found = dict(zip(needed, self.gradients(*shapes, *arguments), strict=True))
        return tuple(map(found.get, inputs))

    def _empty_gradients(self, *values: Any) -> list[Any]:
        pairs = zip(values, self.forward.kinds, strict=False)
        return [
            torch.empty(x, dtype=kind.dtype, device=_device(values)) for x, kind in pairs if x is not None
        ]

    def _gradients(self, *values: Any) -> list[Any]:
        """It takes the shape of each argument that needs a gradient, or None, and then what is wanted."""
        if self.function is None:  # raised only now, so that a forward pass still compiles
            raise RuntimeError(f"{self.name}() has no backward: pass backward= to warpsimd.torch.custom_op")
        kinds, parameters = self.forward.kinds, self.forward.parameters
        returned = _as_tuple(self.call(**dict(zip(self._wanted, values[len(kinds) :], strict=True))))
        if len(returned) > len(parameters):
            raise TypeError(
                f"the backward of {self.name}() returns {len(returned)} gradients for {[*parameters]}"
            )
        gradients = {}
        for i, (name, place) in enumerate(parameters.items()):
            if not isinstance(place, _Place) or kinds[place].schema != "Tensor":
                continue
            shape, dtype = values[place], kinds[place].dtype
            if dtype.is_floating_point and i >= len(returned):
                raise TypeError(
                    f"the backward of {self.name}() returns no gradient for `{name}`: it needs one, or None, "
                    f"for each of {[*parameters][: i + 1]}"
                )
            if shape is not None and returned[i] is None:
                gradients[place] = torch.zeros(shape, dtype=dtype, device=_device(values))
            elif shape is not None:
                gradients[place] = _summed(returned[i], shape, name).to(dtype)
        return [gradients[place] for place in sorted(gradients)]


def _summed(gradient: Any, shape: tuple[int, ...], name: str) -> Any:
    """Over the axes along which its argument was broadcast."""
    if not torch.is_tensor(gradient):
        raise TypeError(f"the gradient of `{name}` must be a tensor or None, not {type(gradient).__name__}")
    pairs = zip(shape[::-1], gradient.shape[::-1], strict=False)
    if gradient.ndim < len(shape) or any(size != given and size != 1 for size, given in pairs):
        raise ValueError(f"`{name}` has shape {shape}, but its gradient has {tuple(gradient.shape)}")
    return gradient.sum_to_size(shape)


def _takes_rows(function: Any, name: str) -> bool:
    declared = function._signature.declared.get(name.partition("[")[0])
    return isinstance(function, Jit) and not (declared and declared.is_scalar)


def _traced_results(function: Mapped, /, *args: Any, **kwargs: Any) -> Any:
    """Empty tensors, laid out as the results would be. Of the sizes, only a row's width is made static."""
    run_time = function._signature.run_time(len(args), *kwargs)
    values, batches = [*args, *kwargs.values()], []
    stand_ins = values[:]
    for place, x in enumerate(values):
        if torch.is_tensor(x):
            name = run_time[place][0]
            batches.append(x.shape[:-1] if _takes_rows(function, name) else x.shape)
            shape = [1 if isinstance(size, torch.SymInt) else size for size in batches[-1]]
            shape += map(int, x.shape[len(shape) :])
            stand_ins[place] = np.broadcast_to(np.empty((), dtype_of(x, name)), shape)
        elif isinstance(x, torch.SymInt | torch.SymFloat):
            stand_ins[place] = 0 if isinstance(x, torch.SymInt) else 0.0
    traced = function._trace_for(
        (*stand_ins[: len(args)],), dict(zip(kwargs, stand_ins[len(args) :], strict=True))
    )

    batch = torch.broadcast_shapes(*batches)
    order = _memory_order(batch, _tensors(values)) if traced.chunk else [*range(len(batch))]
    results = []
    for kind in traced.result_types:
        row = [kind.width] if kind.width and not traced.chunk else []
        options = {"dtype": getattr(torch, kind.dtype.name), "device": _device(values)}
        results.append(torch.empty_permuted([*batch, *row], order + [len(batch)] * len(row), **options))
    return tuple(results) if traced.returns_tuple else results[0]


def _memory_order(shape: Sequence[int], tensors: list[Any]) -> list[int]:
    """That of the first tensor that is not broadcast, as an elementwise call chooses it."""
    for strides in (x.expand(shape).stride() for x in tensors):
        if all(stride != 0 or size == 1 for size, stride in zip(shape, strides, strict=True)):
            return sorted(range(len(shape)), key=strides.__getitem__, reverse=True)
    return [*range(len(shape))]


def _fresh(results: Sequence[Any], inputs: list[Any]) -> list[Any]:
    """Compiled code counts on the layout that the fake has, and on memory that nothing else uses."""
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
    """torch's disk cache knows an operator by name, so a name should come back only with the same results.

    No name is used twice in a process, since graphs may still call a function that has been redefined.
    """
    words = re.findall("[A-Za-z][A-Za-z0-9]*", name) or ["op"]
    stem = "_".join([*words, hashlib.sha256(description.encode()).hexdigest()[:8]])
    _definitions[stem] += 1
    return f"{stem}_{_definitions[stem]}"


def _as_tuple(x: Any) -> tuple[Any, ...]:
    return tuple(x) if isinstance(x, tuple | list) else () if x is None else (x,)


def _packed(results: Sequence[Any]) -> Any:
    """As torch wants them."""
    return results[0] if len(results) == 1 else tuple(results) or None


def _tensors(values: Iterable[Any]) -> list[Any]:
    return [x for x in values if isinstance(x, torch.Tensor)]


def _device(values: Iterable[Any]) -> Any:
    return _tensors(values)[0].device
