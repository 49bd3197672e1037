"""`matmul`, which applies NumPy's rules for shapes and dtypes and hands plain matrices to the dispatch."""

import math
from collections.abc import Hashable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

import warpsimd as ws
from warpsimd.experimental import card, is_array, recomputed, replayed_operation
from warpsimd.kernels import signatures
from warpsimd.kernels.arrays import (
    BF16,
    FLOATS,
    FP8,
    HALVES,
    Array,
    DType,
    Shape,
    as_dtype,
    broadcast,
    compute_dtype,
    require_array,
    view_as,
)
from warpsimd.kernels.gemm.dispatch import multiply
from warpsimd.kernels.gemm.epilogues import Epilogue, apply_epilogue
from warpsimd.kernels.gemm.variants import HOPPER
from warpsimd.kernels.movement import contiguous, write_result
from warpsimd.kernels.pointwise import astype
from warpsimd.kernels.promotion import promotion_type, resolve_dtypes

elementwise_epilogue = ws.elementwise(apply_epilogue)  # It is only traced, to check an epilogue.


class Shapes(NamedTuple):
    """The shape of the caller's result, and the shapes of `a`, `b` and `out` as the kernels see them.

    For the kernels a vector is a matrix of one row or column, and needless batch axes are gone.
    """

    result: Shape
    a: Shape
    b: Shape
    out: Shape


def _shapes(a: Shape, b: Shape) -> Shapes:
    def refused(reason: str) -> ValueError:
        return ValueError(f"matmul cannot multiply the shapes {a} and {b}: {reason}")

    if not (a and b):
        raise refused("each needs at least one axis")
    *a_batches, m, depth = a if len(a) > 1 else (1, *a)
    *b_batches, b_depth, n = b if len(b) > 1 else (*b, 1)
    if depth != b_depth:
        raise refused(f"the rows of the first have {depth} elements, and the columns of the second {b_depth}")
    pairs = [*zip_longest(reversed(a_batches), reversed(b_batches), fillvalue=1)][::-1]
    if any(x != y and 1 not in (x, y) for x, y in pairs):
        raise refused("their batch axes do not broadcast together")
    batches = tuple(y if x == 1 else x for x, y in pairs)
    # The axis that made a vector into a matrix is not in the result.
    result = batches + ((m,) if len(a) > 1 else ()) + ((n,) if len(b) > 1 else ())
    if math.prod(b_batches) == 1:  # With a single B, the matrices of A are stacked into one tall matrix.
        m *= math.prod(batches)
        return Shapes(result, (m, depth), (depth, n), (m, n))

    def squeezed(sizes: Sequence[int]) -> Shape:
        """Drops the batch axes along which the result has length 1."""
        padded = (1,) * (len(batches) - len(sizes)) + tuple(sizes)
        return tuple(size for size, full in zip(padded, batches, strict=True) if full != 1)

    return Shapes(
        result, (*squeezed(a_batches), m, depth), (*squeezed(b_batches), depth, n), (*squeezed(batches), m, n)
    )


def product_dtype(a: Array, b: Array) -> DType:
    return resolve_dtypes(np.multiply, a.dtype, b.dtype)[-1]


def _fp8_result(a: Array, b: Array, wanted: Any) -> DType:
    """Checks a product that has an operand of fp8, and returns the dtype of its result."""
    if a.dtype not in FP8 or b.dtype not in FP8:
        raise TypeError(
            f"matmul multiplies fp8 only by fp8, not {a.dtype} by {b.dtype}: convert one with astype"
        )
    result = BF16 if wanted is None else as_dtype(wanted, fp8=True)
    if compute_dtype(result) != np.float32:
        raise TypeError(f"a product of fp8 is float32, float16, bfloat16 or fp8, not {result}")
    if (capability := card(a).capability) != HOPPER:
        raise TypeError(
            f"a product of fp8 needs the tensor cores of sm_{HOPPER}, but this GPU is sm_{capability}: "
            "convert the operands to bfloat16 with astype"
        )
    return result


def _dtypes(a: Array, b: Array, wanted: Any) -> tuple[Sequence[DType], DType]:
    """Returns the dtypes in which the kernels read the operands, and that of the result."""
    if a.dtype in FP8 or b.dtype in FP8:
        return (a.dtype, b.dtype), _fp8_result(a, b, wanted)
    product = product_dtype(a, b)
    result = product if wanted is None else as_dtype(wanted)
    if resolve_dtypes(np.multiply, product, result)[-1] != result:
        raise TypeError(
            f"`dtype` can only widen a product of {product}, but it is {result}: use astype on the result"
        )
    are_integers = product.kind in "iu" and result.kind in "iu"
    kernels_widen = are_integers or (product in HALVES and result == np.float32)
    return [product if kernels_widen else result] * 2, result


def _reshape(x: Array, shape: Shape) -> Array:
    """Returns a view with any strides if there is one, and otherwise a copy made by our own kernel."""
    if x.ndim == len(shape) and x.shape == shape:
        return x
    view = view_as(x, shape)
    return contiguous(x).reshape(shape) if view is None else view


def _broadcast_extra(x: Array, index: int, shapes: Shapes) -> Array:
    """Broadcasts `extras[index]` to the result and reshapes it to `shapes.out`. A number is unchanged."""
    if not is_array(x):
        return x
    try:
        whole = broadcast(x, shapes.result)
    except ValueError:
        raise ValueError(
            f"`extras[{index}]` has shape {x.shape}, which does not broadcast to the result's {shapes.result}"
        ) from None
    return _reshape(whole, shapes.out)


def _require_elementwise(epilogue: Epilogue, dtype: DType, extras: Sequence[Array]) -> None:
    """Refuses an epilogue that works across lanes, by tracing it under `ws.elementwise` on empty arrays.

    The result of such an epilogue would depend on which elements a kernel happens to hold together.
    """
    dummies = [np.empty(0, x.dtype) if is_array(x) else x.__class__(1) for x in extras]
    with ws.backend("emulator"):
        elementwise_epilogue(epilogue, dtype, np.empty(0, compute_dtype(dtype)), *dummies)


@signatures.on_arrays
@replayed_operation
def matmul(
    a: Array,
    b: Array,
    /,
    *,
    dtype: Any = None,
    epilogue: Epilogue = None,
    extras: Sequence[Array | float] = (),
    out: Array | None = None,
) -> Array:
    """Returns the matrix product `a @ b`, as `numpy.matmul` does, optionally with a fused epilogue.

    A 1-D operand is a vector, batch axes broadcast, and a 0-d operand is a ValueError. Axes may be empty, and
    K = 0 gives zeros. f32 is multiplied in f32, never in TF32. f16 and bf16 are accumulated in f32 and
    rounded once. Integers wrap around, and bools give the logical or of ands.

    The result has the dtype of `a * b`, or `dtype` if that is given, in which it is then accumulated too: f32
    from f16 or bf16, say, or i32 from i8. A narrower `dtype` is a TypeError. `out` must have exactly the
    result's shape and dtype.

    Two operands of fp8, in either format, give bf16, or a `dtype` of f32, f16 or fp8. The tensor cores add
    128 terms at a time to 13 bits, and those sums are added in f32. Scales go in the epilogue. On a GPU other
    than Hopper this is a TypeError.

    Each element goes through `epilogue(accumulator, *extras)` before it is converted to that dtype. The
    epilogue is an elementwise function of vectors, which sees f16 and bf16 as f32. An extra is a number, or
    an array that broadcasts to the result. Each new function object is compiled anew, so define it once.
    A product of bools takes no epilogue.
    """
    require_array(a, "a", fp8=True)
    require_array(b, "b", fp8=True)
    shapes, (operand_dtypes, dtype) = _shapes(a.shape, b.shape), _dtypes(a, b, dtype)
    if not isinstance(extras, tuple | list) or not (callable(epilogue) or (epilogue is None and not extras)):
        raise TypeError("`epilogue` is a function of vectors, and `extras` a tuple of its further arguments")
    if dtype == np.bool_:
        if epilogue is not None:
            raise TypeError(
                "a product of bools takes no epilogue, bias or activation: convert an operand first"
            )
        return astype(matmul(astype(a, np.int32), astype(b, np.int32)), bool, out=out)
    # A Python float adapts to the accumulator's dtype, which a NumPy scalar would not.
    extras = [recomputed(float, x) if isinstance(x, np.generic) and x.dtype in FLOATS else x for x in extras]
    if epilogue is not None:
        if not isinstance(epilogue, Hashable):
            raise TypeError(
                f"a kernel is keyed by its epilogue, but a {type(epilogue).__name__} cannot be hashed"
            )
        for index, x in enumerate(extras):
            promotion_type(x, f"extras[{index}]")  # This refuses what is neither an array nor a number.
        _require_elementwise(epilogue, dtype, extras)
    kernel_extras = [_broadcast_extra(x, index, shapes) for index, x in enumerate(extras)]

    def write(target: Array) -> None:
        left, right = (
            x if x.dtype == T else astype(x, T) for x, T in zip((a, b), operand_dtypes, strict=True)
        )
        multiply(
            _reshape(left, shapes.a),
            _reshape(right, shapes.b),
            _reshape(target, shapes.out),
            epilogue,
            *kernel_extras,
        )

    return write_result(write, shapes.result, dtype, out, a, b, *filter(is_array, extras))
