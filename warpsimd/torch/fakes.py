"""The fake of a `jit` or `elementwise` function, which tells torch.compile the layouts of its results."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from warpsimd.interop.torch_tensors import dtype_of
from warpsimd.launch.mapped import Mapped
from warpsimd.torch.arguments import device_of, row_rank, split_shape, takes_whole


def traced_results(function: Mapped[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Returns empty tensors laid out like the results. Of symbolic sizes, only a row's are fixed."""
    run_time = function._run_time(len(args), *kwargs)
    values, batches, mapped = [*args, *kwargs.values()], [], []
    stand_ins = values[:]  # NumPy arrays with no memory, and plain numbers, to trace with
    for position, x in enumerate(values):
        if torch.is_tensor(x):
            name = run_time[position][0]
            sizes, row = split_shape(x, row_rank(function, name))
            if not takes_whole(function, name):
                batches.append(sizes)
                mapped.append(x)
            shape = [*(1 if isinstance(size, torch.SymInt) else size for size in sizes), *row]
            stand_ins[position] = np.broadcast_to(np.empty((), dtype_of(x, name)), shape)
        elif isinstance(x, torch.SymInt | torch.SymFloat):
            stand_ins[position] = 0 if isinstance(x, torch.SymInt) else 0.0
    traced = function._trace_for(
        (*stand_ins[: len(args)],), dict(zip(kwargs, stand_ins[len(args) :], strict=True))
    )

    batch = torch.broadcast_shapes(*batches)
    order = _memory_order(batch, mapped) if traced.chunk else [*range(len(batch))]
    results = []
    for kind in traced.result_types:
        row = () if traced.chunk else kind.shape
        layout = [*order, *range(len(batch), len(batch) + len(row))]  # a row is always innermost
        options = {"dtype": getattr(torch, kind.dtype.name), "device": device_of(values)}
        results.append(torch.empty_permuted([*batch, *row], layout, **options))
    return tuple(results) if traced.returns_tuple else results[0]


def empty_gradients(function: Mapped[..., Any], /, *args: Any, **kwargs: Any) -> dict[int, Any]:
    """Returns, by position, an empty tensor that is laid out like each tensor's gradient from `ws.vjp`."""
    run_time, values = function._run_time(len(args), *kwargs), [*args, *kwargs.values()]
    tensors = {i: x for i, x in enumerate(values) if torch.is_tensor(x)}
    gradients = {i: x.new_empty(x.shape) for i, x in tensors.items()}
    if function._is_elementwise:
        mapped = {i: x for i, x in tensors.items() if not takes_whole(function, run_time[i][0])}
        shape = torch.broadcast_shapes(*(x.shape for x in mapped.values()))
        order = _memory_order(shape, [*mapped.values()])
        for i, x in mapped.items():
            missing = len(shape) - x.ndim
            if all(size == full for size, full in zip([1] * missing + [*x.shape], shape, strict=True)):
                layout = [axis - missing for axis in order if axis >= missing]
                gradients[i] = torch.empty_permuted(x.shape, layout, dtype=x.dtype, device=x.device)
    return gradients


def _memory_order(shape: Sequence[int], tensors: list[Any]) -> list[int]:
    """The memory order of the first tensor that is not broadcast, which an elementwise call follows."""
    for strides in (x.expand(shape).stride() for x in tensors):
        if all(stride != 0 or size == 1 for size, stride in zip(shape, strides, strict=True)):
            return sorted(range(len(shape)), key=strides.__getitem__, reverse=True)
    return [*range(len(shape))]
