"""NumPy's broadcasting, which applies once an operand has two axes.

The IR's ops take operands of one shape, so the ops that repeat rows and columns are inserted here. `apply`
calls this module, and is therefore passed in.
"""

import math
from collections.abc import Callable, Sequence

from warpsimd.errors import CompileError
from warpsimd.ir.builder import integer_constant
from warpsimd.ir.dtypes import I32
from warpsimd.ir.hardware import MAX_WIDTH
from warpsimd.ir.nodes import Type, Value
from warpsimd.ir.type_rules import Shape, common_type

Apply = Callable[..., Value]


def _as_matrix(type: Type) -> Shape:
    """Returns the shape with ones in front, so that a 1-D vector is a row."""
    return (1, 1, *type.shape)[-2:]


def _mismatch(a: Type, b: Type) -> CompileError:
    flat, matrix = (b, a) if a.columns else (a, b)
    remedy = (
        "a 1-D vector counts as a row, and v[:, None] makes it a column"
        if not flat.columns and flat.width == matrix.shape[0]
        else "along each axis the sizes must be equal, or one of them 1"
    )
    return CompileError(f"{a} and {b} do not broadcast together: {remedy}")


def broadcast_shape(types: Sequence[Type]) -> Shape:
    """Returns the two sizes of the result of an op on `types`, of which at least one has two axes."""
    shape = []
    for axis in (0, 1):
        long = [type for type in types if _as_matrix(type)[axis] > 1]
        shape.append(_as_matrix(long[0])[axis] if long else 1)
        for other in long[1:]:
            if _as_matrix(other)[axis] != shape[axis]:
                raise _mismatch(long[0], other)
    if math.prod(shape) > MAX_WIDTH:
        names = " and ".join(dict.fromkeys(str(type) for type in types if type.width))
        raise CompileError(
            f"{names} broadcast to {tuple(shape)}, but a value with two axes has at most {MAX_WIDTH} "
            "elements: work on it in tiles"
        )
    return tuple(shape)


def broadcast_type(*types: Type) -> Type:
    """Returns the type of a lanewise result, and raises if the operands cannot be combined."""
    if not any(type.columns for type in types):
        return common_type(*types)
    for other in types:
        if other.dtype != types[0].dtype:
            common_type(types[0], other)  # This raises the usual error.
    return Type.of(types[0].dtype, broadcast_shape(types))


def broadcasts_to(type: Type, shape: Shape) -> bool:
    """Returns whether a value of `type` can stand for one of `shape`. A scalar always can."""
    if len(shape) < 2:
        return type.shape in ((), shape)
    return all(size in (1, wanted) for size, wanted in zip(_as_matrix(type), shape, strict=True))


def broadcast_to(apply: Apply, value: Value, shape: Shape) -> Value:
    """Repeats a vector until it has `shape`, which `broadcasts_to` must allow. A scalar is unchanged."""
    type = value.type
    if type.shape in ((), shape):
        return value
    if type.width == math.prod(shape):
        return apply("reshape", value, shape=shape)
    if type.width == 1:
        element = apply("lookup", apply("reshape", value, shape=(1,)), integer_constant(0, I32))
        return apply("splat", element, shape=shape)
    return apply("broadcast", value, shape=shape, axis=_as_matrix(type).index(1))


def broadcast_together(apply: Apply, operands: Sequence[Value]) -> tuple[Value, ...]:
    """Gives all the vectors among `operands` one shape. At least one of them has two axes."""
    shape = broadcast_shape([operand.type for operand in operands])
    return tuple(broadcast_to(apply, operand, shape) for operand in operands)
