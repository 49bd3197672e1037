"""Decides which kind of program a seed gives."""

from itertools import count, islice

from .elements import OwnPathWriter
from .generator import PROGRAMS_PER_KERNEL, Writer
from .mapped import ElementwiseWriter, MatrixRowWriter, NarrowRowWriter, WideRowWriter
from .matrices import MatrixWriter, ProductWriter

KINDS = {
    "vectors": Writer,
    "matrices": MatrixWriter,
    "products": ProductWriter,
    "narrow_rows": NarrowRowWriter,
    "matrix_rows": MatrixRowWriter,
    "wide_rows": WideRowWriter,
    "elementwise": ElementwiseWriter,
    "own_paths": OwnPathWriter,
}
# Batches take these kinds in turn.
ROUND = [*KINDS, "matrices", "narrow_rows", "wide_rows", "matrices", "vectors"]


def kind_of(seed):
    return ROUND[seed // PROGRAMS_PER_KERNEL % len(ROUND)]


def seeds_of_kind(kind, first=0):
    return (seed for seed in count(first) if kind_of(seed) == kind)


def batches_of_kind(kind, first=0):
    return (
        seed // PROGRAMS_PER_KERNEL
        for seed in islice(seeds_of_kind(kind, first), 0, None, PROGRAMS_PER_KERNEL)
    )


def seeds_of_batch(number):
    return range(number * PROGRAMS_PER_KERNEL, (number + 1) * PROGRAMS_PER_KERNEL)


def generate(seed):
    return KINDS[kind_of(seed)](seed).program()
