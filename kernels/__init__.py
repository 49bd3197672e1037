"""Tensor operations, written with warpsimd's public API alone.

These rules hold for all of them:

- They take arrays of NumPy, CuPy, torch and any library with DLPack, and `Tensor`s, of any rank and strides.
  Lists are not arrays. If some arguments are torch tensors or `Tensor`s, the result is of the same kind as
  the first of those. Otherwise it is a NumPy array on the host, or a CuPy array on the GPU.
- Elements are bools, integers of 8 to 64 bits, f16, bf16, f32 or f64. Result dtypes follow NumPy's rules.
  bf16 is promoted as f16 is, and the two together give f32. Both are computed in f32.
- fp8 can be converted, moved and multiplied by `matmul`. Any other arithmetic on it is a TypeError.
- A result with no axes is a 0-d array, not a scalar.
- `out=` takes an array of exactly the result's shape and dtype, which is then returned. It may have any
  strides and may overlap the inputs, but its own elements may not share memory.
- Calls on the GPU are asynchronous, except for `compress`, `nonzero` and `bincount`.
- The elementwise operations also take the vectors, masks and scalars of a kernel, but then no `out=`.
"""

if __name__ != "warpsimd.kernels":  # a second copy under another name would have distinct classes
    raise ImportError("import this package as warpsimd.kernels")

from warpsimd.kernels.activations import gelu, gelu_backward, silu
from warpsimd.kernels.counting import bincount, compress, nonzero
from warpsimd.kernels.flash.attention import attention
from warpsimd.kernels.gemm.matmul import matmul
from warpsimd.kernels.indexing import take, take_along_axis
from warpsimd.kernels.joining import concatenate, split, stack
from warpsimd.kernels.layers import Linear, linear
from warpsimd.kernels.movement import contiguous
from warpsimd.kernels.normalization import layer_norm, log_softmax, rms_norm, softmax
from warpsimd.kernels.ordering import argsort, sort, topk
from warpsimd.kernels.pointwise import (
    abs,
    add,
    astype,
    clip,
    cos,
    divide,
    equal,
    exp,
    floor,
    greater,
    greater_equal,
    isnan,
    less,
    less_equal,
    log,
    masked_fill,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    power,
    relu,
    rsqrt,
    sigmoid,
    sin,
    sqrt,
    subtract,
    tanh,
    where,
)
from warpsimd.kernels.reductions import all, any, argmax, argmin, max, mean, min, prod, std, sum, var
from warpsimd.kernels.scans import cumsum
from warpsimd.kernels.scattering import scatter_add
from warpsimd.kernels.searching import searchsorted
from warpsimd.kernels.tensor import Tensor

__all__ = [
    "Linear", "Tensor", "abs", "add", "all", "any", "argmax", "argmin", "argsort", "astype", "attention",
    "bincount", "clip", "compress", "concatenate", "contiguous", "cos", "cumsum", "divide", "equal", "exp",
    "floor", "gelu", "gelu_backward", "greater", "greater_equal", "isnan", "layer_norm", "less", "less_equal",
    "linear", "log", "log_softmax", "masked_fill", "matmul", "max", "maximum", "mean", "min", "minimum",
    "multiply", "negative", "nonzero", "not_equal", "power", "prod", "relu", "rms_norm", "rsqrt",
    "scatter_add", "searchsorted", "sigmoid", "silu", "sin", "softmax", "sort", "split", "sqrt", "stack",
    "std", "subtract", "sum", "take", "take_along_axis", "tanh", "topk", "var", "where",
]  # fmt: skip

Tensor.__module__ = Linear.__module__ = __name__  # Pickles then name a path that cannot move.
