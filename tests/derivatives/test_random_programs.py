"""Random programs agree with finite differences. Each commit draws its own. `comparison.py` runs many."""

from itertools import count, islice

import pytest

from tests.derivatives.comparison import WrongGradient, check
from tests.derivatives.programs import generate
from tests.random_programs.seeds import first_seed
from warpsimd.derivatives import lanewise, scans, shifts, straightening
from warpsimd.derivatives.gradients import Gradient
from warpsimd.derivatives.lines import FoldedLines

PROGRAMS, MOST_CHARACTERS = 4, 900  # NVRTC can take a minute over a long program.


@pytest.mark.parametrize("number", range(PROGRAMS))
def test_random_programs(backend, number, record_property):
    seeds = [*islice((x for x in count(first_seed()) if len(generate(x).text) <= MOST_CHARACTERS), PROGRAMS)]
    record_property("random_programs", ("derivatives", " ".join(map(str, seeds))))
    check(seeds[number], backend)


def a_divisor_gets_the_wrong_sign(patch):
    patch.setitem(lanewise.FORMULAS, "div", lambda g, y, a, b: (g / b, g * y / b))


def a_side_that_is_not_taken_adds_its_nan(patch):
    def select(g, y, condition, a, b):
        return None, condition.select(g, 0), condition.select(0, g)

    patch.setitem(lanewise.FORMULAS, "select", select)


def a_sum_keeps_only_one_mask(patch):
    plus = Gradient.plus
    patch.setattr(Gradient, "plus", lambda a, b: plus(a, b).within(a.live))


def any_constant_lets_a_maximum_cancel(patch):
    patch.setattr(shifts, "_shared", lambda values, moves: max(moves, key=lambda x: abs(x.rate)))


def a_scan_forgets_later_elements(patch):
    patch.setattr(scans, "_solved", lambda lines, slopes, offsets: {i: x * 0 for i, x in offsets.items()})


def a_group_keeps_its_gradient_to_itself(patch):
    patch.setattr(
        FoldedLines, "spread_gradient", lambda lines: Gradient(lines.spread(lines.step.spread_gradient))
    )


def an_early_exit_is_lost(patch):
    original = straightening._Straightener._block
    patch.setattr(straightening._Straightener, "_block", lambda self, op: original(self, op)[-1:])


@pytest.mark.parametrize(
    ("plant", "first"),
    [
        (a_divisor_gets_the_wrong_sign, 0),
        (a_side_that_is_not_taken_adds_its_nan, 5),
        (a_sum_keeps_only_one_mask, 0),
        (any_constant_lets_a_maximum_cancel, 94),
        (a_scan_forgets_later_elements, 10),
        (a_group_keeps_its_gradient_to_itself, 46),
        (an_early_exit_is_lost, 1),
    ],
)
def test_a_planted_bug_is_found(plant, first, monkeypatch):
    """`first` is a seed that finds it, which only saves time."""
    for seed in range(first, first + 200):
        with monkeypatch.context() as patch:
            plant(patch)
            try:
                check(seed, "emulator")
            except WrongGradient:
                break
    else:
        pytest.fail("no program noticed")
    print(f"{plant.__name__} shows with seed {seed}")
    check(seed, "emulator")
