"""Classifies the arguments of a custom op, and packs its results as torch wants them."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum
from typing import Any, NamedTuple

import torch

from warpsimd.interop.exchange import rebuild_like
from warpsimd.launch.arguments import constant_key, is_special_number
from warpsimd.launch.mapped import Jit, Mapped

Function = Callable[..., Any]


class ArgumentKind(NamedTuple):
    """All that an operator assumes of an argument."""

    schema: str | None  # its type in torch's schema, or None for a constant
    key: Hashable = None  # a constant's cache key, or a tuple's length
    dtype: Any = None
    rank: int = 0
    row: tuple[int, ...] = ()  # the last sizes of a tensor, which a `jit` function takes as a vector


INT, FLOAT, INVALID = ArgumentKind("SymInt"), ArgumentKind("float"), ArgumentKind("")


def kind_of(x: Any, row_rank: int) -> ArgumentKind:
    if type(x) is float or type(x) is int:  # first, for speed
        return FLOAT if type(x) is float else INT
    if isinstance(x, torch.Tensor):
        row = (*map(int, (*x.shape,)[-row_rank:]),) if row_rank else ()
        return ArgumentKind("Tensor", None, x.dtype, x.ndim, row)
    if isinstance(x, str | torch.dtype | Enum | None) or is_special_number(x):
        return ArgumentKind(None, constant_key("", x))
    if callable(x):
        return ArgumentKind(None, x)
    if isinstance(x, tuple | list):
        if not all(isinstance(item, int | torch.SymInt) and type(item) is not bool for item in x):
            return INVALID
        # torch would pass on a plain list of plain ints. So a named tuple, or a tuple that holds an enum, is
        # made a constant to keep its classes.
        is_plain = type(x) in (tuple, torch.Size) or isinstance(x, list)
        is_symbolic = any(isinstance(item, torch.SymInt) for item in x)
        if is_symbolic or (is_plain and not any(map(is_special_number, x))):
            return ArgumentKind("SymInt[]", len(x))
        return ArgumentKind(None, constant_key("", tuple(x) if is_plain else x))
    if isinstance(x, int | torch.SymInt):
        return INT
    return FLOAT if isinstance(x, float | torch.SymFloat) else INVALID


def as_static(x: Any) -> Any:
    """Turns symbolic numbers into plain ones, for which torch.compile makes a graph for each value."""
    if isinstance(x, tuple):
        return rebuild_like(x, map(as_static, x))
    return int(x) if isinstance(x, torch.SymInt) else float(x) if isinstance(x, torch.SymFloat) else x


class Position(int):
    """An index into a call's arguments, then its results, and then their gradients."""


def row_rank(function: Any, name: str) -> int:
    """How many of a tensor's last axes this parameter takes as a vector. Only a `jit` function takes any."""
    if not isinstance(function, Jit):
        return 0
    declared = function._signature.declared.get(name.partition("[")[0])
    return declared.rank if declared else 1


def takes_whole(function: Any, name: str) -> bool:
    """Whether this is a `View` parameter of a `jit` or `elementwise` function, which is not mapped over."""
    declared = isinstance(function, Mapped) and function._signature.declared.get(name.partition("[")[0])
    return bool(declared and declared.is_view)


def split_shape(x: Any, rank: int) -> tuple[Any, tuple[int, ...]]:
    """Splits a tensor's shape into the sizes that are mapped over, and the `rank` fixed ones of its row."""
    batch_rank = max(x.ndim - rank, 0)
    return x.shape[:batch_rank], tuple(map(int, x.shape[batch_rank:]))


def as_tuple(x: Any) -> tuple[Any, ...]:
    return tuple(x) if isinstance(x, tuple | list) else () if x is None else (x,)


def packed(results: Sequence[Any]) -> Any:
    """The results as a torch operator returns them: None, one tensor, or a tuple of several."""
    return results[0] if len(results) == 1 else tuple(results) or None


def tensors_in(values: Iterable[Any]) -> list[Any]:
    return [x for x in values if isinstance(x, torch.Tensor)]


def device_of(values: Iterable[Any]) -> Any:
    return tensors_in(values)[0].device
