"""The rules of the ops that move elements. Each source element gets the sum of its copies' gradients."""

from typing import Any

import numpy as np

from warpsimd.derivatives.gradients import Gradient, Gradients, Step, shape_of
from warpsimd.language.operands import wrap
from warpsimd.language.reduce_and_scan import scan
from warpsimd.language.sorting import sort
from warpsimd.language.swizzles import constant_vector, take
from warpsimd.language.tracing import apply


def _looked_up(vector: Any, index: Any) -> Any:
    return wrap(apply("lookup", vector._value, index._value))


def reshape(step: Step) -> Gradients:
    """It serves `transpose` too, as both are undone by the same op."""

    def undone(x: Any) -> Any:
        is_vector = x is not None and shape_of(x)
        return wrap(apply(step.op.name, x._value, shape=shape_of(step.operands[0]))) if is_vector else x

    value, live, is_zeroed = step.gradient
    return [Gradient(undone(value), undone(live), is_zeroed)]


def broadcast(step: Step) -> Gradients:
    sums = step.spread_gradient.reduce_sum(step.attrs["axis"]).reshape(shape_of(step.operands[0]))
    return [Gradient.of_moved(sums, step.gradient.live is not None)]


def swizzle(step: Step) -> Gradients:
    order = np.argsort(step.attrs["indices"], kind="stable")
    origins, lanes = np.array(step.attrs["indices"])[order], np.arange(len(order))
    # The copies of an element are now neighbours, and the first of them gathers their sum.
    sums, distance = take(step.spread_gradient, order), 1
    while (has_partner := (np.roll(origins, -distance) == origins) & (lanes + distance < len(lanes))).any():
        partners = take(sums, np.where(has_partner, lanes + distance, lanes))
        sums, distance = constant_vector(has_partner).select(sums + partners, sums), 2 * distance
    gradients, start = [], 0
    for source in step.operands:
        elements, start = np.arange(start, start + source.LEN), start + source.LEN
        firsts = np.minimum(np.searchsorted(origins, elements), len(origins) - 1)
        is_copied = origins[firsts] == elements
        value = constant_vector(is_copied).select(take(sums, firsts), 0).reshape(shape_of(source))
        gradients.append(Gradient.of_moved(value, step.gradient.live is not None or not is_copied.all()))
    return gradients


def lookup(step: Step) -> Gradients:
    source, index = step.operands
    elements = source._flat()._lane_ids()
    if not shape_of(index):
        return [step.gradient.within((elements == index).reshape(shape_of(source)))]
    # Sorting makes the copies of an element neighbours, in a fixed order, and the last then gets their sum.
    origins, copies = sort(index.reshape(-1), step.spread_gradient.reshape(-1))
    _, sums = scan(lambda a, b: (b[0], (a[0] == b[0]).select(a[1] + b[1], b[1])), (origins, copies), (-1, 0))
    last = type(elements).splat(0)
    for bit in reversed(range((origins.LEN - 1).bit_length())):
        further = (last + 2**bit).simd_min(origins.LEN - 1)
        last = (_looked_up(origins, further) <= elements).select(further, last)
    value = (_looked_up(origins, last) == elements).select(_looked_up(sums, last), 0)
    return [Gradient.of_moved(value.reshape(shape_of(source)), True)]


def compress(step: Step) -> Gradients:
    return [Gradient.of_moved(step.spread_gradient.expand(step.operands[1]), True)]
