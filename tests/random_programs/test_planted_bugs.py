"""The random programs notice mistakes in the compiler, as wrong results and not merely as crashes."""

import ast
from contextlib import suppress
from functools import partial, reduce
from itertools import islice

import pytest

import warpsimd as ws
from tests.random_programs.kinds import seeds_of_kind
from tests.random_programs.runner import Batch
from warpsimd.codegen.lowering import cross_lane, memory, rules
from warpsimd.codegen.lowering.folds import Folding
from warpsimd.codegen.lowering.lanes import Lanes
from warpsimd.codegen.lowering.layout import Layout
from warpsimd.codegen.lowering.staging import Staging
from warpsimd.codegen.spreading import spread
from warpsimd.codegen.spreading.folds import StripFolder
from warpsimd.codegen.spreading.pieces import Recipes
from warpsimd.codegen.spreading.team import Team
from warpsimd.control import calls, hooks, mixed, ranges, variables
from warpsimd.control.rewriting import rewrite
from warpsimd.emulator.regions import MaskedRun
from warpsimd.ir.builder import Builder
from warpsimd.ir.dtypes import BOOL
from warpsimd.ir.nodes import Constant
from warpsimd.launch.program import Program

RUN_WITHOUT_COMPILING = Program.run  # This is saved because --compile-for replaces `Program.run`.
BUGS = []


def bug(backend, kind, first_seed):
    """Registers a planted bug. `first_seed` is the lowest seed known to expose it; `pytest -rP` prints it."""

    def register(plant):
        BUGS.append(pytest.param(plant, backend, kind, first_seed, id=f"{plant.__name__}-{kind}"))
        return plant

    return register


def wrap(patch, owner, name, wrapper):
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


# In the lowering


@bug("lowered", "vectors", first_seed=70)
def idle_lanes_join_a_reduction(patch):
    patch.setattr(Folding, "_padded", lambda self, fields: [*zip(*fields, strict=True)])


@bug("lowered", "vectors", first_seed=138)
def idle_lanes_take_part_in_atomics(patch):
    def predicated(original, self, op, **options):
        with patch.context() as inner:
            if op.name == "atomic":
                inner.setattr(self.lanes, "is_live", lambda layout, register: Constant.scalar(True, BOOL))
            return original(self, op, **options)

    wrap(patch, rules.Lowering, "_predicated", predicated)


@bug("lowered", "vectors", first_seed=130)
def the_lowest_register_wins_a_scatter(patch):
    wrap(
        patch,
        memory,
        "scatter",
        lambda original, lanes, registers, *rest: original(lanes, registers[::-1], *rest),
    )


@bug("lowered", "vectors", first_seed=124)
def a_lookup_forgets_the_last_register(patch):
    def lookup(original, lanes, source, registers, *rest):
        return original(lanes, source, [*registers[:-1], registers[0]], *rest)

    wrap(patch, cross_lane, "lookup", lookup)


@bug("lowered", "elementwise", first_seed=322)
@bug("lowered", "vectors", first_seed=6)
def the_rows_of_a_tile_are_taken_to_touch(patch):
    def access(original, lanes, layout, op, enabled, buffer, window, *rest):
        if columns := op.attrs.get("columns"):
            _, row_count = window.rows
            window = window._replace(rows=(lanes.emit("mul", window.stride, columns), row_count))
        return original(lanes, layout, op, enabled, buffer, window, *rest)

    wrap(patch, memory, "access_vector", access)


@bug("lowered", "vectors", first_seed=391)
def floats_are_summed_in_another_order(patch):
    def one_after_another(original, self, line, **options):
        return original(self, {0: reduce(self._combine, line.values())}, **options)

    wrap(patch, Folding, "_reduce_line", one_after_another)


# In the layouts of matrices, and of rows that share a warp


@bug("lowered", "matrices", first_seed=119)
def every_fold_is_taken_to_commute(patch):
    def fold_lanes(self, kept, sent, lane_bit):
        return self._combine(kept, [self.lanes.shuffle_xor(x, lane_bit) for x in sent])

    patch.setattr(Folding, "_fold_lanes", fold_lanes)


@bug("lowered", "matrices", first_seed=402)
def a_move_reads_what_was_staged_for_another_vector(patch):
    def move(original, self, sources, pool, *rest):
        if self.last and self.last.registers[0].type == pool[0].type:
            self.last = self.last._replace(registers=pool)
        return original(self, sources, pool, *rest)

    wrap(patch, Staging, "move", move)


@bug("lowered", "products", first_seed=20)
def the_halves_of_a_fragment_change_places(patch):
    def fragments(original, *shape):
        layout = original(*shape)
        return Layout(layout.shape, tuple((row ^ 8, column) for row, column in layout.starts), layout.steps)

    wrap(patch, Layout, "fragments", fragments)


@bug("lowered", "narrow_rows", first_seed=30)
def a_ballot_sees_the_first_row_of_its_warp(patch):
    def ballot(lanes, predicate):
        return lanes.emit("and", lanes.emit("bitmask", lanes.broadcast(predicate)), 2**lanes.count - 1)

    patch.setattr(cross_lane, "_ballot", ballot)


@bug("lowered", "matrix_rows", first_seed=690)
def a_total_is_not_sent_to_idle_lanes(patch):
    patch.setattr(Lanes, "from_first_lane", Lanes.uniform)


# In the spreading of wide rows


@bug("lowered", "wide_rows", first_seed=50)
def the_padding_of_a_row_joins_a_reduction(patch):
    patch.setattr(Recipes, "is_inside", lambda self, vector, strip: self.indices(self.start(strip)) >= 0)


@bug("lowered", "wide_rows", first_seed=50)
def a_scan_forgets_the_furthest_span(patch):
    wrap(patch, StripFolder, "_after", lambda original, self, earlier, x: original(self, earlier[:-1], x))


@bug("lowered", "wide_rows", first_seed=55)
def the_blocks_of_a_cluster_take_their_pieces_one_after_another(patch):
    def init(original, self, builder, plan):
        original(self, builder, plan)
        self.rank = self.block * plan.warps + self.warp

    wrap(patch, Team, "__init__", init)


@bug("lowered", "wide_rows", first_seed=186)
def only_the_first_path_writes_a_stash(patch):
    def passed_on(original, self, sender, values):
        phis = self.flows.get(sender, ((), ()))[1]
        if any(phi in self.recipes.stashes for phi in phis):
            return self.flat(x for x in values if not self.recipes.is_wide(x))
        return original(self, sender, values)

    wrap(patch, spread._InPasses, "passed_on", passed_on)


# In the rewrite of control flow, and the tracing of it


@bug("emulator", "vectors", first_seed=385)
def lists_are_not_restored_before_the_else_side(patch):
    def restore(original, self, state):
        lists = [(x, x.copy()) for x, _ in state.objects.values() if type(x) is list]
        original(self, state)
        for x, items in lists:
            x[:] = items

    wrap(patch, variables.Variables, "restore", restore)


@bug("emulator", "vectors", first_seed=128)
def continue_acts_as_break(patch):
    patch.setattr(rewrite._Rewriter, "visit_Continue", rewrite._Rewriter.visit_Break)


@bug("emulator", "vectors", first_seed=1)
def a_chained_comparison_evaluates_its_middle_twice(patch):
    def visit(original, self, node):
        operands = [node.left, *node.comparators]
        links = [
            ast.Compare(a, [op], [b]) for a, op, b in zip(operands, node.ops, operands[1:], strict=False)
        ]
        if len(links) == 1:
            return original(self, node)
        chain = ast.parse(" and ".join(map(ast.unparse, links)), mode="eval").body
        return self.visit(ast.increment_lineno(chain, node.lineno - 1))

    wrap(patch, rewrite._Rewriter, "visit_Compare", visit)


@bug("emulator", "vectors", first_seed=4)
def and_and_or_evaluate_both_sides(patch):
    def eager(original, first, *rest):
        return original(first, *(partial(lambda x: x, evaluate()) for evaluate in rest))

    wrap(patch, hooks, "and_", eager)
    wrap(patch, hooks, "or_", eager)


@bug("emulator", "vectors", first_seed=0)
def a_loop_does_not_carry_its_vectors(patch):
    def emit_control_flow(original, self, name, operands=(), bodies=(), *rest, **attrs):
        if name == "loop" and (body := bodies[0]).results:
            pairs = zip(body.params, body.results, strict=True)
            body.results = tuple(old if old.type.width else new for old, new in pairs)
        return original(self, name, operands, bodies, *rest, **attrs)

    wrap(patch, Builder, "emit_control_flow", emit_control_flow)


@bug("emulator", "vectors", first_seed=130)
def a_descending_range_includes_its_stop(patch):
    def goes_on(original, self, index):
        return original(self, index) | ((self.step < 0) & (index + self.step == self.stop))

    wrap(patch, ranges.RunTimeRange, "goes_on_after", goes_on)


# In the paths of elements


@bug("emulator", "own_paths", first_seed=70)
def an_element_that_has_left_a_block_gets_the_values_of_later_ones(patch):
    def assign(original, self, receivers, operands, active):
        original(self, receivers, operands, active | True)

    wrap(patch, MaskedRun, "_assign", assign)


@bug("emulator", "own_paths", first_seed=202)
def a_python_number_is_converted_too_early(patch):
    wrap(patch, mixed, "on_both_forms", lambda _, function, *given: function(*map(mixed.typed_form, given)))


@pytest.mark.parametrize(("plant", "backend", "kind", "first_seed"), BUGS)
def test_a_planted_bug_changes_a_result(plant, backend, kind, first_seed, monkeypatch):
    monkeypatch.setattr(Program, "run", RUN_WITHOUT_COMPILING)
    for seed in islice(seeds_of_kind(kind, first_seed), 100):
        with monkeypatch.context() as patch, suppress(ws.Error, AssertionError):  # a crash does not count
            patch.setattr(calls, "_rewritten", {})
            plant(patch)
            if any(Batch([seed]).differences(backend)):
                break
    else:
        pytest.fail("no program noticed")
    print(f"{plant.__name__} shows in {kind} with seed {seed}")
    assert not Batch([seed]).failures(backend), "it fails without the bug too"
