"""What a trace cannot keep faithful. Each function marks the line that its error must name."""

import array
import contextlib
import functools
import itertools
import random
from collections import OrderedDict, deque
from dataclasses import dataclass

import numpy as np
import pytest

import warpsimd as ws
from tests.support import raises_at
from warpsimd import Simd, f32

V = Simd[f32, 4]
CASES = []
COUNT, LOG = 0, [0]


def refused(match):
    return lambda function: CASES.append(pytest.param(function, match, id=function.__name__))


@refused(r"`total` is int on one path and Simd\[f32, 4\] on another.*Simd\[f32, 4\].splat\(0\)")
def a_number_becomes_a_vector(x, n):
    total = 0
    for _ in range(n):
        total += V.load(x)  # here


@refused(r"`best` is f32 on one path and int on another.*ws.f32\(0\)")
def a_scalar_meets_a_number(x, n):
    best = 0
    if n:
        best = x[0]
    x[1] = best  # here


@refused(r"the result is .*ws.f32\(0\)")
def a_conditional_expression_mixes_types(x, n):
    x[0] = x[1] if n else 0  # here


@refused(r"ws.f32\(0\)")
def max_mixes_types(x, n):
    x[0] = max(x[1], 0)  # here


@refused("int on one path and float on another")
def an_int_becomes_a_float(x, n):
    scale = 1
    while n > scale:  # here
        scale *= 1.5


@refused("the result is .*None")
def a_helper_returns_on_one_path(x, n):
    def half(value):
        if n:
            return value / 2  # here

    x[0] = half(x[1])


@refused("`found` is bound on only some paths")
def bound_in_one_branch(x, n):
    if n:
        found = 1
    x[0] = found  # here


@refused("`i` is bound on only some paths")
def bound_in_a_loop_that_may_not_run(x, n):
    for i in range(n):
        x[i] = 0
    x[0] = i  # here


@refused("`found` is bound on only some paths")
def catching_the_name_error(x, n):
    if n:
        found = 1
    try:
        x[0] = found  # here
    except NameError:
        x[0] = 0


@refused("`previous` is None on one path and f32 on another")
def none_until_the_first_iteration(x, n):
    previous = None
    for i in range(n):
        if previous is not None:  # here
            x[i] = previous
        previous = x[i]


@refused("`xs` gains or loses items")
def append_in_a_loop(x, n):
    xs = []
    for i in range(n):
        xs.append(x[i])  # here


@refused("`seen` gains or loses items")
def a_new_key(x, n):
    seen = {}
    if n:  # here
        seen["key"] = 1


@refused(r"`registers\[1\]` is None on one path")
def an_item_changes_type(x, n):
    registers = [V.splat(0), None]
    for _ in range(n):  # here
        registers[1] = V.load(x)


@refused("a set is changed")
def a_set_grows(x, n):
    seen = set()
    if n:
        seen.add(1)  # here


@refused("a deque is changed")
def a_deque_rotates(x, n):
    ring = deque([1, 2, 3])
    for _ in range(n):
        ring.rotate()  # here


@refused("a ndarray is changed")
def a_numpy_array_changes(x, n):
    counts = np.zeros(2)
    if n:  # here
        counts[0] += 1


@refused("array is changed")
def a_typed_array_changes(x, n):
    counts = array.array("i", [0])
    if n:  # here
        counts[0] += 1


@refused("reorders its keys")
def an_ordered_dict_is_reordered(x, n):
    recent = OrderedDict(a=1, b=2)
    if n:
        recent.move_to_end("a")  # here


@refused("a class is changed")
def a_local_class_changes(x, n):
    class Totals:
        count = 0

    for _ in range(n):  # here
        Totals.count += 1


@refused("an iterator is changed")
def a_cycle_goes_on_after_a_break(x, n):
    colours = itertools.cycle([1, 2, 3])
    list(itertools.islice(colours, 4))
    for i in range(2):  # here
        if i == n:
            break
        next(colours)


@refused(r"next\(\) cannot be under run-time control flow")
def next_in_a_loop(x, n):
    colours = itertools.cycle([1, 2])
    for i in range(n):
        x[i] = next(colours)  # here


@refused("iterator is changed")
def an_iterator_is_drained(x, n):
    pairs = zip([1, 2], [3, 4], strict=True)
    for _ in range(n):  # here
        for a, b in pairs:
            x[a] = b


@refused("generator is changed|iterator is changed")
def a_generator_is_drained(x, n):
    squares = (i * i for i in range(3))
    if n:  # here
        x[0] = sum(squares)


@refused("the global `COUNT` is changed")
def a_global_changes(x, n):
    global COUNT
    if n:  # here
        COUNT += 1


@refused("a captured list is changed")
def a_captured_list_changes(x, n):
    if n == 5:  # here
        LOG[0] += 1
        return


@refused("a captured list is changed")
def a_captured_list_changes_after_an_early_return(x, n):
    if n == 5:
        return
    LOG[0] += 1  # here


def make_counter():
    calls = 0

    def count():
        nonlocal calls
        calls += 1

    return count


count_call = make_counter()


@refused("a captured variable is changed")
def a_captured_cell_changes(x, n):
    for _ in range(n):  # here
        count_call()


@refused(r"random\(\) of the module random may have side effects")
def random_numbers(x, n):
    for i in range(n):
        x[i] = random.random()  # here


@refused("of the module numpy.random.* may have side effects")
def numpy_random_numbers(x, n):
    rng = np.random.default_rng(0)
    if n:
        x[0] = rng.random()  # here


@refused("`try` cannot be under run-time control flow")
def try_in_a_loop(x, n):
    for i in range(n):
        try:  # here
            x[0] = n // i
        except ZeroDivisionError:
            x[0] = 0


@refused("a run-time `return` cannot leave a `try`")
def a_jump_would_skip_finally(x, n):
    try:
        if n:  # here
            return
    finally:
        x[0] = 1


@refused("the `try` or `with` around it cannot see it")
def a_raise_would_be_caught(x, n):
    with contextlib.suppress(ValueError):
        if n:
            raise ValueError  # here


@refused("the `try` or `with` around it cannot see it")
def a_division_by_zero_would_be_caught(x, n):
    try:
        x[0] = 6 // n  # here
    except ZeroDivisionError:
        x[0] = 0


@refused("the `try` or `with` around it cannot see it")
def a_bad_index_would_be_caught(x, n):
    try:
        first = x[n]  # here
    except (KeyError, ws.KernelFault):
        first = f32(0)
    V.splat(first).store(x)


@refused("IndexError: list index out of range")
def python_raises_on_one_side(x, n):
    with contextlib.suppress(Exception):
        if n > 10:
            x[0] = [1, 2][2]  # here


@refused("it is a generator")
def yield_under_a_condition(x, n):
    def positives():
        for i in range(2):
            if x[i] > 0:  # here
                yield i

    x[0] = sum(positives())


@refused("a Python index")
def a_list_is_indexed_at_run_time(x, n):
    for i in range(n):
        x[0] = [1, 2][i]  # here


@refused("directly in a `for` statement")
def a_run_time_range_in_a_comprehension(x, n):
    x[0] = sum(i for i in range(n))  # here


@refused("`first` may or may not be what line .* changes")
def an_alias_on_one_path(x, n):
    first, second = [1], [2]
    chosen = first if n else second
    chosen[0] = 5
    x[0] = first[0]  # here


@refused("`first` may or may not be what line .* changes")
def an_alias_changes_within_an_expression(x, n):
    first, second = [1, 1], [2, 2]
    x[0] = (first if n else second).pop() + len(first)  # here


@refused("what this loop goes over may or may not be")
def an_alias_changes_under_a_loop_over_it(x, n):
    first, second = [1, 1], [2, 2]
    chosen = first if n else second
    for item in first:
        chosen[1] = item + 5  # here


@refused("`values` may or may not be")
def an_alias_changes_behind_a_view(x, n):
    first, second = {"key": 1}, {"key": 2}
    values = first.values()
    (first if n else second)["key"] = 5
    x[0] = sum(values)  # here


@refused("directly in a `for` statement")
def a_run_time_range_as_a_condition(x, n):
    if range(n):  # here
        x[0] = 1


@refused("use isinstance")
def the_type_of_a_number(x, n):
    x[0] = type(n) is int  # here


@refused("this text is known only when the kernel runs")
def counting_digits(x, n):
    x[0] = len(str(n))  # here


@refused("this text is known only when the kernel runs")
def counting_bits(x, n):
    x[0] = f"{n:b}".count("1")  # here


@refused("this text is known only when the kernel runs")
def comparing_text(x, n):
    x[0] = str(n) == "2"  # here


@dataclass
class Box:
    value: int


@refused("`chosen` may or may not be what line .* changes")
def an_alias_from_an_earlier_iteration(x, n):
    chosen, box = Box(0), Box(1)
    for i in range(n):
        box.value += 1
        x[i] = chosen.value  # here
        chosen = box


@refused("whether these are one object")
def identity_of_a_chosen_list(x, n):
    first, second = [1], [1]
    x[0] = (first if n else second) is first  # here


@refused("whether these are one object")
def identity_of_a_flag(x, n):
    found = False
    if n:
        found = True
    x[0] = found is True  # here


@refused("`match` takes only constants")
def match_on_a_flag(x, n):
    match n > 0:  # here
        case True:
            x[0] = 1


@refused("`step` is function on one path and a different one")
def a_function_is_chosen(x, n):
    step = V.sqrt
    if n:
        step = V.exp
    step(V.load(x))  # here


@refused("computed under run-time control flow that has ended")
def a_cache_keeps_a_value(x, n):
    first = functools.cache(lambda: x[0])
    if n:
        x[1] = first()
    x[2] = first()  # here


@refused("before this loop or branch")
def shared_memory_in_a_loop(x, n):
    for _ in range(n):
        ws.shared(f32, 32)  # here


@refused("more than 50 deep.*write it as a loop")
def unbounded_recursion(x, n):
    def fibonacci(k):
        return k if k < 2 else fibonacci(k - 1) + fibonacci(k - 2)  # here

    x[0] = fibonacci(n)


@refused("more than 10,000 iterations.*ws.range")
def a_huge_constant_range(x, n):
    for i in range(10**12):  # here
        x[i] = 0


@refused("more than 10,000 iterations")
def an_endless_constant_loop(x, n):
    while x.ndim:  # here
        pass


@refused("more than 50,000 operations")
def too_many_operations(x, n):
    functools.reduce(V.__mul__, itertools.repeat(V.load(x)))  # here


@refused("more than 50,000 operations")
def too_many_branches(x, n):
    flag = n > 0
    for _ in range(9_000):
        for _ in range(9_000):
            if flag:  # here
                pass


@refused("only the formats that C's printf has")
def a_format_that_the_gpu_lacks(x, n):
    print(f"{n:,}")  # here


@pytest.mark.parametrize(("function", "match"), CASES)
def test_refusals(function, match):
    with raises_at(ws.CompileError, match, "# here"):
        ws.kernel(function)[1, 1](np.ones(4, np.float32), 2)


def test_views_of_two_arrays_cannot_be_swapped():
    @ws.kernel
    def ping_pong(a, b, n):
        for _ in range(n):
            b[0] = a[0]
            a, b = b, a

    with raises_at(ws.CompileError, "view of `a` on one path and a 1-D view of `b`", "b[0] = a[0]"):
        ping_pong[1](np.ones(1), np.ones(1), 2)
