"""Portable SIMD in Python, with a GPU warp as the vector unit."""

import importlib as _importlib
import os as _os
import typing as _typing

# In a clone with no symbolic links, as on Windows, codegen/ and kernels/ are found beside this folder.
if _os.path.isfile(_os.path.join(__path__[0], "codegen")):
    __path__.append(_os.path.dirname(_os.path.realpath(__path__[0])))

from warpsimd import random as random
from warpsimd.control.ranges import rolled_range as range
from warpsimd.debug.compare import compare
from warpsimd.debug.costs.reports import explain
from warpsimd.debug.sanitizer.sanitize import sanitize
from warpsimd.debug.show import show
from warpsimd.errors import CompileError, Error, KernelFault
from warpsimd.language import hints as _hints
from warpsimd.language import numpy_functions as _numpy_functions
from warpsimd.language import pickled_names as _pickled_names
from warpsimd.language.access import scatter_run
from warpsimd.language.atomics import (
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_exchange,
    atomic_load,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_store,
    atomic_xor,
)
from warpsimd.language.blocks import barrier, shared
from warpsimd.language.dependencies import start_next_kernel, wait_for_previous_kernel
from warpsimd.language.grid import (
    block_id,
    element_id,
    num_blocks,
    num_warps,
    row_id,
    warp_id,
    warp_in_block,
    warps_per_block,
)
from warpsimd.language.reduce_and_scan import reduce, scan
from warpsimd.language.scalars import (
    bf16,
    f8e4m3,
    f8e5m2,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    u8,
    u16,
    u32,
    u64,
)
from warpsimd.language.shapes import concat
from warpsimd.language.simd import Mask, Simd
from warpsimd.language.slopes import stop_gradient
from warpsimd.language.sorting import sort
from warpsimd.language.swizzles import concat_swizzle
from warpsimd.language.untyped import cdiv
from warpsimd.language.views import View
from warpsimd.launch.annotations import Const
from warpsimd.launch.backward.vjp import vjp
from warpsimd.launch.focus import focus
from warpsimd.launch.graphs import graph
from warpsimd.launch.kernel import kernel
from warpsimd.launch.mapped import elementwise, jit
from warpsimd.launch.tuning import autotune
from warpsimd.runtime.backends import backend
from warpsimd.runtime.gpu import has_gpu, synchronize

__all__ = [
    "CompileError", "Const", "Error", "KernelFault", "Mask", "Simd", "View", "atomic_add", "atomic_and",
    "atomic_cas", "atomic_exchange", "atomic_load", "atomic_max", "atomic_min", "atomic_or", "atomic_store",
    "atomic_xor", "autotune", "backend", "barrier", "bf16", "block_id", "cdiv", "compare", "concat",
    "concat_swizzle", "element_id", "elementwise", "explain", "f8e4m3", "f8e5m2", "f16", "f32", "f64",
    "focus", "graph", "has_gpu", "i8", "i16", "i32", "i64", "jit", "kernel", "num_blocks", "num_warps",
    "range", "reduce", "row_id", "sanitize", "scan", "scatter_run", "shared", "show", "sort",
    "start_next_kernel", "stop_gradient", "synchronize", "u8", "u16", "u32", "u64", "vjp",
    "wait_for_previous_kernel", "warp_id", "warp_in_block", "warps_per_block",
]  # fmt: skip

_numpy_functions.install()
_pickled_names.install()

if _typing.TYPE_CHECKING:  # A checker that saw __getattr__ would accept any name.
    from warpsimd import experimental as experimental
    from warpsimd import kernels as kernels
    from warpsimd import torch as torch
else:

    def __getattr__(name: str) -> _typing.Any:
        if name in ("experimental", "kernels", "torch"):  # these are imported on first use
            return _importlib.import_module(f"warpsimd.{name}")
        if pickled_class := _pickled_names.unexported_class(name):
            return pickled_class
        raise _hints.no_attribute("module 'warpsimd'", name, _hints.spelling(name, Simd))
