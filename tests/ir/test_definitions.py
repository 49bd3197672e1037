"""Each op's definition is complete, and its operands can be reached by name."""

import copy
import pickle

import numpy as np
import pytest

from warpsimd.codegen.cpu import spelling as cpu_spelling
from warpsimd.codegen.cpu import statements as cpu_statements
from warpsimd.codegen.cpu.crossings import CROSSINGS
from warpsimd.codegen.cpu.scheduling import WAITS
from warpsimd.codegen.cuda.printer import STATEMENTS
from warpsimd.codegen.cuda.spelling import SPELLINGS
from warpsimd.codegen.lowering.rules import RULES
from warpsimd.errors import Where
from warpsimd.ir.definitions import Kind, Signature, Use
from warpsimd.ir.dtypes import BOOL, F32, I32, I64
from warpsimd.ir.function import Op
from warpsimd.ir.nodes import ALWAYS, Type, Value
from warpsimd.ir.ops import OPS, footprints_of
from warpsimd.ir.semantics.memory import Memory

WHERE = Where("example.py", 1)
MADE_BY_LOWERING = list(OPS)[list(OPS).index("div_shared") :]
each_op = pytest.mark.parametrize("name", OPS)


def values(count):
    return tuple(Value(Type(I64)) for _ in range(count))


def every_use(definition):
    """Returns an op's buffers for each of the attributes that decide how it uses them."""
    return [
        definition.uses({"fold": fold, "arrivals": arrivals})
        for fold in ("load", "store", "add")
        for arrivals in (None, 1)
    ]


@pytest.mark.parametrize("name", sorted({*OPS, *SPELLINGS, *STATEMENTS, *RULES}))
def test_every_op_has_a_type_rule_a_meaning_and_one_way_to_cuda(name):
    definition = OPS[name]
    assert callable(definition.rule)
    assert callable(definition.meaning)
    assert [name in SPELLINGS, name in STATEMENTS, definition.lowered_away].count(True) == 1


@pytest.mark.parametrize(
    "name", sorted({*OPS, *cpu_spelling.SPELLINGS, *cpu_statements.STATEMENTS, *CROSSINGS, *WAITS})
)
def test_every_op_that_a_trace_can_hold_has_one_way_to_llvm(name):
    definition = OPS[name]
    ways = [name in table for table in (cpu_spelling.SPELLINGS, cpu_statements.STATEMENTS, CROSSINGS, WAITS)]
    ways += bool(definition.expansion), definition.kind is Kind.CONTROL or name in ("iota", "barrier")
    assert ways.count(True) == 1 or (name in ["each", *MADE_BY_LOWERING] and not any(ways))


@each_op
def test_an_op_that_cannot_be_repeated_for_each_register_has_a_lowering_rule(name):
    definition = OPS[name]
    if definition.lowered_away or (definition.kind is Kind.CROSS_LANE and name not in MADE_BY_LOWERING):
        assert (name in RULES) != bool(definition.expansion)


@each_op
def test_operands_have_distinct_names_that_no_attribute_of_an_op_hides(name):
    names = OPS[name].signature.names
    assert len(set(names)) == len(names)
    assert not {*names} & {*dir(Op), *Op.__dataclass_fields__}


@each_op
def test_reads_and_effects_and_only_those_start_with_a_predicate(name):
    definition = OPS[name]
    assert (definition.signature.names[:1] == ["enabled"]) == (definition.kind in (Kind.READ, Kind.EFFECT))


@each_op
def test_a_memory_op_declares_its_buffers_and_its_footprint(name):
    definition, names = OPS[name], set(OPS[name].signature.names)
    assert bool(definition.buffers) == bool(definition.footprint)
    for uses in every_use(definition):
        assert names & {"buffer", "tile", "array"} <= set(uses) <= names
        written = [buffer for buffer, use in uses.items() if use is not Use.READ]
        assert len(written) <= (1 if definition.kind is Kind.EFFECT else 0)


@each_op
def test_traits_have_the_operands_and_the_other_traits_that_they_rely_on(name):
    definition, names = OPS[name], set(OPS[name].signature.names)
    assert bool(definition.blocked) == bool(definition.deadlock)
    assert definition.synchronises or not definition.blocked
    assert not definition.bodies or definition.kind is Kind.CONTROL
    assert set(definition.lane_offset or ()) <= names
    if definition.strided:
        assert {"buffer", "offset", "stride", "length", "row_stride", "row_count", "payload"} <= names
    if definition.indexed:
        assert {"buffer", "offset", "payloads"} <= names
        assert definition.lane_offset == ("buffer", "offset")


@pytest.mark.parametrize("arrivals", [None, 1])
@pytest.mark.parametrize("rank", [0, 2, 3])
def test_optional_and_variadic_operands_are_found_by_name(arrivals, rank):
    head, barrier, geometry = values(9), values(2 if arrivals else 0), values(3 * rank)
    op = Op("copy", (*head, *barrier, *geometry), {"arrivals": arrivals}, (), WHERE)
    assert (op.enabled, op.tile, op.tile_offset, op.array) == head[:4]
    assert op.window == (*head[4:7], head[7:])
    assert (op.barrier, op.barrier_index) == (barrier or (None, None))
    assert (*op.corner, *op.array_sizes, *op.array_strides) == geometry
    assert len(op.corner) == len(op.array_sizes) == rank
    assert op.buffers == [op.tile, op.array]
    assert op.target is (op.tile if arrivals else op.array)
    assert op.bind(range(len(op.operands))).array == 3


@pytest.mark.parametrize(
    ("fold", "count", "writes"), [("load", 4, False), ("add", 4, True), ("cas", 5, True)]
)
def test_an_atomic_has_an_expected_value_only_if_it_compares(fold, count, writes):
    op = Op("atomic", values(count), {"fold": fold}, (), WHERE)
    assert op.payloads == op.operands[3:4]
    assert op.expected is (op.operands[4] if fold == "cas" else None)
    assert op.target is (op.buffer if writes else None)


@pytest.mark.parametrize(
    ("text", "attrs", "counts"),
    [
        ("", {}, [0]),
        ("a b", {}, [2]),
        ("a b?flag", {}, [1]),
        ("a b?flag", {"flag": 8}, [2]),
        ("a b?fold=cas", {"fold": "add"}, [1]),
        ("a b *c", {}, [2, 3, 4, 5]),
        ("a *b *c", {}, [1, 3, 5]),
    ],
)
def test_a_signature_takes_only_the_counts_that_fit(text, attrs, counts):
    for count in range(6):
        if count in counts:
            Signature(text).positions(count, attrs)
        else:
            with pytest.raises(TypeError, match=f"{count} operands do not fit"):
                Signature(text).positions(count, attrs)


def test_a_misspelt_operand_is_an_error_that_lists_the_names():
    op = Op("gather", values(4), {}, (), WHERE)
    with pytest.raises(AttributeError, match=r"gather has no operand 'tile', only \(enabled buffer offset"):
        _ = op.tile
    with pytest.raises(AttributeError, match="no operand 'ofset' among enabled, buffer, offset, payloads"):
        _ = op.bind("wxyz").ofset


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda op: pickle.loads(pickle.dumps(op))])
def test_an_op_can_be_copied_and_pickled(clone):
    op = clone(Op("fault", (ALWAYS, Value(Type(I32))), {"message": "{}"}, (), WHERE))
    assert (op.enabled.type, op.details[0].type) == (Type(BOOL), Type(I32))


def test_a_footprint_gives_the_bytes_of_each_lane():
    memory, enabled = Memory(np.zeros(16, F32), 2), np.array([[True, False], [False, False]])
    payloads = [np.zeros((1, 2), F32)] * 2
    (footprint,) = footprints_of("scatter", [enabled, memory, np.array([[0, 4]]), *payloads], {})
    assert (footprint.buffer, footprint.memory, footprint.size) == ("buffer", memory, 8)
    assert footprint.warps.tolist() == [0]
    assert footprint.starts[footprint.inside].tolist() == [8]
    assert footprints_of("add", payloads, {}) == []
