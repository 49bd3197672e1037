"""`ws.vjp`, and the checks on a call of what it returns."""

from collections.abc import Iterable
from functools import cached_property
from inspect import Parameter
from typing import Any

from warpsimd.errors import CompileError
from warpsimd.interop.torch_tensors import call_uncompiled, is_being_compiled
from warpsimd.ir.dtypes import FLOATS, NAMES
from warpsimd.ir.nodes import Constant, Type
from warpsimd.language.operands import wrap
from warpsimd.language.tracing import current
from warpsimd.launch.annotations import Declared
from warpsimd.launch.arguments import Argument, ConstArgument, classify
from warpsimd.launch.backward.gradients import argument_gradients
from warpsimd.launch.mapped import Mapped
from warpsimd.launch.mapped_call import MappedCall
from warpsimd.launch.replay import Replayer, every_slot
from warpsimd.reflection.objects import FunctionWrapper
from warpsimd.runtime.arrays import Array, is_array


class Derivative(FunctionWrapper):
    """The backward of a `jit` or `elementwise` function, as `ws.vjp` returns it."""

    _function: Mapped[..., Any]

    def __init__(self, function: Mapped[..., Any], wrt: frozenset[str] | None) -> None:
        self._function, self._wrt, self.__name__ = function, wrt, f"{function._name}_backward"
        self._count = 1  # of the gradients in the last call

    def __call__(self, /, *args: object, **kwargs: object) -> tuple[Any, ...]:
        """Takes the gradient of each floating-point result, and then the function's own arguments."""
        if is_being_compiled():
            return (*call_uncompiled(self.__call__, args, kwargs),)
        if current():
            raise CompileError(f"{self!r} launches kernels, so it cannot be called inside one")
        gradients: tuple[Any, ...] = self._replayer.call(args, kwargs)
        return gradients

    def __repr__(self) -> str:
        return f"ws.vjp({self._function._name})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Derivative, (self._function, self._wrt)

    @cached_property
    def _replayer(self) -> Replayer:
        return Replayer(self._run, [], every_slot)

    def _run(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        if "out" in kwargs:
            raise TypeError(f"{self!r} returns new arrays, and takes no out=")
        forward, types, given = self._split(args, kwargs)
        floats = [position for position, x in enumerate(types) if x.dtype in FLOATS]
        seeds = [classify("", None, Declared())] * len(types)
        for number, (position, x) in enumerate(zip(floats, given, strict=True)):
            seeds[position] = self._seed(forward, types[position], number, x)
        bound = forward.bound
        wanted = {
            position: x
            for position, (name, x) in enumerate(zip(bound.names, bound.arguments, strict=True))
            if isinstance(x, Array) and x.dtype in FLOATS and self._asks_for(name)
        }
        passed = (seeds[position] for position, x in zip(floats, given, strict=True) if is_array(x))
        arrays = [*bound.arrays, *(x for x in passed if isinstance(x, Array))]
        gradients = argument_gradients(forward, seeds, wanted, arrays)
        if not arrays:  # As for the function itself, vectors give vectors.
            gradients = {position: wrap(Constant.vector(x)) for position, x in gradients.items()}
        return tuple(map(gradients.get, range(len(bound.arguments))))

    def _asks_for(self, name: str) -> bool:
        return self._wrt is None or not self._wrt.isdisjoint({name, _parameter_of(self._function, name)})

    def _split(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[MappedCall, list[Type], tuple[Any, ...]]:
        """Returns the forward call, the types of its results, and the gradients that come before it.

        Only a trace tells how many those are, so each count that the signature allows is tried.
        """
        function, errors, floats = self._function, dict[int, Exception](), 0
        names = ", ".join(function._signature.names)
        usage = f"{self!r} takes a gradient for each floating-point result, and then ({names})"
        for count in dict.fromkeys([self._count, *range(1, len(args) + 1)]):
            try:
                function._signature.signature.bind(*args[count:], **kwargs)
            except TypeError:
                continue
            try:
                forward = MappedCall(function, function._is_elementwise, args[count:], {**kwargs})
                types = forward.trace().result_types
            except Exception as error:
                errors[count] = error
                continue
            if (floats := sum(x.dtype in FLOATS for x in types)) == count <= len(args):
                self._count = count
                return forward, types, args[:count]
            miscount = f"{usage}: there are {floats} such results, but {count} gradients"
            errors[count] = TypeError(
                miscount if floats else f"{self!r} has no floating-point result to differentiate"
            )
        no_fit = TypeError(f"{usage}, which these {len(args)} arguments do not fit")
        raise errors.get(floats) or next(iter(errors.values()), no_fit)

    def _seed(self, forward: MappedCall, result: Type, number: int, given: Any) -> Argument:
        """Checks the gradient of one result."""
        name, shape = f"gradient {number}", forward.shape + (() if forward.chunk else result.shape)
        seed = classify(name, given, Declared())
        if isinstance(seed, ConstArgument) and given is not None:
            raise TypeError(f"{name} of {self!r} is an array, a number or None, not {type(given).__name__}")
        if isinstance(seed, Array) and seed.dtype != result.dtype:
            raise TypeError(f"{name} holds {NAMES[seed.dtype]}, but its result is {NAMES[result.dtype]}")
        if isinstance(seed, Array) and seed.shape != shape:
            raise ValueError(f"{name} has shape {seed.shape}, but its result has {shape}")
        return seed


def _parameter_of(function: Mapped[..., Any], name: str) -> str | None:
    """Returns the parameter that takes an argument, whose name may be `args[1]` or a key of `**kwargs`."""
    parameters, (stem, bracket, _) = function._signature.signature.parameters, name.partition("[")
    if bracket:
        return stem if stem in parameters and parameters[stem].kind == Parameter.VAR_POSITIONAL else None
    keywords = (x.name for x in parameters.values() if x.kind == Parameter.VAR_KEYWORD)
    return name if name in parameters else next(keywords, None)


def vjp(function: Mapped[..., Any], wrt: str | Iterable[str] | None = None) -> Derivative:
    """Derives the backward of a `jit` or `elementwise` function: its vector-Jacobian product.

    Call the result with a gradient for each floating-point result, and then the function's arguments. A
    gradient has its result's shape and dtype. A number stands for all its elements, and None for no gradient.

    The call returns a tuple with an entry for each parameter. That is None, unless the argument is an array
    of floats and, if `wrt` names parameters, one of those. Then it has the argument's shape and dtype, and is
    summed over the axes along which that was broadcast.

    It is a CompileError if a gradient would pass through a run-time loop, a `ws.View` or a value's bits.
    """
    if not isinstance(function, Mapped):
        raise TypeError(f"ws.vjp() takes a function under ws.jit or ws.elementwise, not {function!r}")
    if wrt is None:
        return Derivative(function, None)
    if not isinstance(wrt, Iterable):
        raise TypeError(f"wrt= takes the names of parameters, not {wrt!r}")
    names, parameters = [wrt] if isinstance(wrt, str) else [*wrt], function._signature.signature.parameters
    for name in names:
        if not (isinstance(name, str) and _parameter_of(function, name)):
            raise ValueError(
                f"wrt= names {name!r}, but the parameters of {function._name}() are {[*parameters]}"
            )
    return Derivative(function, frozenset(names))
