"""References and array-library peers. NumPy hands these calls to CuPy when the arrays are CuPy's."""

from typing import Any

import numpy as np


def softmax(x: Any) -> Any:
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def relu_dot(a: Any, b: Any) -> Any:
    return np.maximum(a * b, 0).sum(axis=1)
