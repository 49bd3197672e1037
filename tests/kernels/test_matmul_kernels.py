"""Each kernel and tile of `matmul`, and the choice among them."""

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, each_dtype, placed
from tests.support.products import (
    as_stored,
    assert_is_product,
    check,
    choosing_from,
    fast_backends,
    operands,
    padded,
    scaled,
)
from tests.support.tensors import BF16, F16, F32, F64, normal, wide
from warpsimd.experimental import Card
from warpsimd.kernels import (
    matmul,
    rings,
)
from warpsimd.kernels.gemm import cost_model, dispatch, gemv, split_k, tiny, variants
from warpsimd.kernels.gemm.operands import Alignment, alignment, repacked
from warpsimd.launch.program import Program

pytestmark = pytest.mark.sanitized


@pytest.fixture
def launched(monkeypatch):
    """Logs each launch as "mma" or "wgmma" if it uses the tensor cores, or else by its kernel's name."""
    names, run = [], Program.run

    def recording(program, *args):
        products = {
            ("mma", "wgmma")[op.attrs["is_wgmma"]] for op in program.function.body.walk() if op.name == "mma"
        }
        names.append(products.pop() if products else program.function.name)
        return run(program, *args)

    monkeypatch.setattr(Program, "run", recording)
    return names


def dtype_of(variant):
    return F64 if variant in variants.MMA_F64 else F32 if variant.family in ("simt", "gemv") else BF16


@fast_backends
@pytest.mark.parametrize(
    "variant", [x for x in variants.VARIANTS if x not in variants.WGMMA_FP8], ids=lambda x: x.name
)
def test_sizes_around_the_edges_of_each_tile(backend, variant):
    """Each variant also has the bits of the first that adds in its order, on row-major operands."""
    (rows, columns, depth, stages, *_), dtype = variant.tile, dtype_of(variant)
    others = variants.variants_for(dtype)[::-1]
    twin = next(x for x in others if x.order == variant.order)
    rng = np.random.default_rng(variants.VARIANTS.index(variant))
    if variant.may_swap and rng.integers(2):
        rows, columns = columns, rows
    transposed = rng.integers(2, size=2)
    for m, n, k in [(-1, 1, depth + 1), (1, -1, depth - 1), (0, 0, max(depth, variant.turn) * (stages + 1))]:
        plain = operands((max(rows + m, 2), k), (k, max(columns + n, 2)), dtype)
        a, b = map(as_stored, plain, transposed)
        whole = placed(np.full((len(a) + 1, b.shape[1] // 8 * 8 + 8), 77, dtype))
        out, wanted = whole[:-1, : b.shape[1]], np.empty((len(a), b.shape[1]), dtype)
        dispatch.launch(variant, 1, a, b, out, None)
        assert_is_product(out, a, b)
        assert (whole[-1] == 77).all() and (whole[:, b.shape[1] :] == 77).all()
        if m < 1:
            with ws.backend("emulator"):
                dispatch.launch(twin, 1, *plain, wanted, None)
            assert_same_bits(out, wanted)


@fast_backends
@each_dtype([F64, np.int8, np.int16, np.int64])
@pytest.mark.parametrize("variant", variants.SHALLOW_SIMT, ids=lambda x: x.name)
def test_shallow_tiles_serve_every_size_of_element(backend, variant, dtype):
    rng = np.random.default_rng([*variant.tile[:2], dtype.num])
    m, n = variant.tile.rows + 1, variant.tile.columns + 3
    plain = [rng.integers(-3, 4, shape).astype(dtype) for shape in [(2, m, 11), (2, 11, n)]]
    for a, b in map(placed, plain), map(as_stored, plain, rng.integers(2, size=2)):
        dispatch.launch(variant, 1, a, b, out := placed(np.zeros((2, m, n), dtype)), None)
        assert_same_bits(out, plain[0] @ plain[1] + 0)


@fast_backends
@pytest.mark.parametrize(
    "name", ["wgmma 128x160x64x4", "wgmma 64x64x64x8", "sliced 32x16x64x1", "simt 32x32x32x4"]
)
def test_more_tiles_than_run_at_once(backend, pretend, name):
    (variant,) = (x for x in variants.VARIANTS if x.name == name)
    pretend(Card(90, 1, 227 << 10))
    a, b = operands((2, 136, 72), (2, 72, 168), dtype_of(variant))
    dispatch.launch(variant, 1, a, b, out := placed(np.zeros((2, 136, 168), a.dtype)), None)
    assert_is_product(out, a, b)


@fast_backends
@pytest.mark.parametrize(
    ("capability", "dtype", "a_shape", "b_shape", "kernels", "kernel"),
    [
        (90, F32, (2, 70, 83), (2, 83, 67), "simt", "gemm"),
        (90, F16, (2, 70, 83), (2, 83, 67), "mma", "mma"),
        (90, F16, (3, 1, 70, 88), (2, 88, 72), "wgmma", "wgmma"),
        (90, BF16, (1100, 8), (8, 129), "sliced", "mma"),
        (90, BF16, (1100, 8), (8, 136), "wgmma", "wgmma"),
        (90, BF16, (2, 2, 2, 2, 8, 40), (2, 1, 1, 2, 40, 8), "wgmma mma", "mma"),
        (90, F64, (70, 88), (88, 72), "mma", "mma"),
        (86, BF16, (70, 328), (328, 72), "wgmma mma", "mma"),
        (86, F32, (70, 84), (84, 68), "simt", "gemm"),
        (86, F64, (70, 88), (88, 72), "mma", "mma"),
        (75, F16, (70, 88), (88, 72), "wgmma mma sliced", "gemm"),
        (75, F64, (70, 88), (88, 72), "mma simt", "gemm"),
        (90, F32, (7, 32, 32), (7, 32, 17), "", "_tiny_gemm"),
        (90, F16, (3, 67, 1031), (3, 1031, 1), "gemv", "_row_major"),
        (90, F16, (3, 1, 1031), (3, 1031, 67), "gemv", "_column_major"),
        (90, F32, (1, 3), (3, 131), "gemv", "_column_major"),
        (90, F32, (131, 3), (3, 1), "gemv", "_row_major"),
    ],
)
def test_each_card_and_shape_gets_its_kernel(
    backend, pretend, launched, capability, dtype, a_shape, b_shape, kernels, kernel
):
    pretend(capability)
    with choosing_from(kernels.split()):
        check(*operands(a_shape, b_shape, dtype))
    assert launched[0] == kernel


@fast_backends
@pytest.mark.parametrize(("capability", "dtype"), [(90, F32), (75, F64)])
@pytest.mark.parametrize(
    ("batch", "m", "depth", "n"), [((), 2, 1031, 33), ((2,), 7, 127, 65), ((), 35, 9, 7), ((), 130, 3, 259)]
)
def test_both_kernels_for_vectors_give_the_same_bits(
    backend, pretend, launched, capability, dtype, batch, m, depth, n
):
    pretend(capability)
    plain = operands((*batch, m, depth), (*batch, depth, n), dtype)
    with choosing_from({"gemv"}, splits=1):
        result = matmul(as_stored(plain[0], True), padded(plain[1]))
        assert_is_product(result, *plain)
        assert_same_bits(matmul(padded(plain[0]), as_stored(plain[1], True)), result)
        assert launched == ["_column_major", "_row_major"]
        if max(depth, n) > tiny.MAX_SIZE:
            with ws.backend("emulator"):
                assert_same_bits(result[..., -1:, :], matmul(plain[0][..., -1:, :], plain[1]))


@each_dtype([BF16, F32, F64, np.int8])
def test_the_card_and_the_layout_do_not_change_the_order_of_a_sum(dtype):
    rng, orders = np.random.default_rng(0), set()
    for _ in range(150):
        problem = cost_model.Problem.near(dtype, *(int(2 ** rng.uniform(0, x)) for x in (2, 14, 17, 14)))
        plans = set()
        for gpu in Card(90, 132, 227 << 10), Card(90, 114, 227 << 10), Card(86, 28, 99 << 10):
            alignments = tuple(map(Alignment, rng.integers(len(Alignment), size=2)))
            layout = cost_model.Layout(alignments, tuple(map(bool, rng.integers(2, size=2))))
            variant, splits = cost_model.best_plan(problem, layout, gpu, bool(rng.integers(2)))
            assert variant.runs_on(gpu, dtype.itemsize)
            plans.add((variant.order, splits))
        assert len(plans) == 1
        orders |= plans
    assert len(orders) > 10


def planned(dtype, m, depth, n):
    """Returns the plan for row-major operands on an H100."""
    problem = cost_model.Problem.near(dtype, 1, m, depth, n)
    layout = cost_model.Layout(problem.row_major_alignments, (True, False))
    return cost_model.best_plan(problem, layout, cost_model.H100, True)


@each_dtype([BF16, F32, F64])
@pytest.mark.parametrize("side", [2048, 4096, 8192])
def test_a_large_square_gets_a_large_tile_and_no_splits(dtype, side):
    variant, splits = planned(dtype, side, side, side)
    assert splits == 1 and min(variant.tile[:2]) >= 128


@pytest.mark.parametrize("n", [64, 128, 192, 256])
def test_a_long_product_gets_no_tile_that_tma_must_pad(n):
    for m in 1152, 3072, 9216:
        assert n % planned(BF16, m, 16384, n)[0].tile.columns == 0


@pytest.mark.parametrize("depth", [1, 3, 8])
@pytest.mark.parametrize(
    ("m", "n"), [(600_000, 3), (600_000, 19), (100_000, 57), (7, 900_000), (12, 300_001)]
)
def test_a_short_k_and_a_short_side_get_a_tile_with_little_padding(m, depth, n):
    tile = planned(F32, m, depth, n)[0].tile
    assert tile.depth == 8 and min(tile.rows, tile.columns) < 3 * min(m, n)


@pytest.mark.parametrize(("m", "depth"), [(680, 3750), (1312, 3624), (3000, 1500), (800, 9001)])
def test_slices_of_a_matrix_times_a_vector_nearly_fill_the_turns_of_its_loop(m, depth):
    variant, splits = planned(F32, m, depth, 1)
    terms = split_k.units_per_slice(F32, depth, splits) * split_k.UNIT
    turn = variant.tile.depth * gemv.unrolling(1, terms, F32.itemsize)
    assert variant.family == "gemv" and terms > 0.8 * ws.cdiv(terms, turn) * turn


@pytest.mark.parametrize(("m", "n"), [(128, 128), (2048, 1), (1, 2048)])
@pytest.mark.parametrize("depth", [64, 8192])
def test_a_brief_product_starts_early_and_waits_before_it_loads(monkeypatch, m, depth, n):
    functions = []
    monkeypatch.setattr(Program, "run", lambda program, *_: functions.append(program.function))
    matmul(np.zeros((m, depth), F32), np.zeros((depth, n), F32))
    product, is_brief = functions[0], depth == 64
    events = [
        "wait" if op.name == "wait_for_previous_kernel" else "access"
        for op in product.body.walk()
        if op.name == "wait_for_previous_kernel"
        or any(x in product.params and x.type.is_buffer for x in op.operands)
    ]
    assert (product.dependent, events[0]) == (is_brief, "wait" if is_brief else "access")


@pytest.mark.parametrize(("depth", "copies"), [(136, 0), (131, 1)])
@pytest.mark.parametrize("is_row", [False, True])
def test_tma_loads_a_vector_whatever_its_unused_stride(launched, depth, copies, is_row):
    matrix, column = operands((72, depth), (depth, 1), F16)
    a, b = (column.T, padded(matrix).T) if is_row else (padded(matrix), column)
    with choosing_from({"wgmma"}, splits=1):
        assert_is_product(matmul(a, b), a, b)
        assert launched[copies:] == ["wgmma"]
        report = ws.explain(matmul, a, b)
    loads = [x for x in report.kernels[-1].lines if x.file == rings.__file__]
    assert loads and not any("not TMA" in note for x in loads for note in x.notes)


@fast_backends
@each_dtype([F32, BF16])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_large_operands_are_repacked_for_tma(backend, monkeypatch, launched, dtype, is_transposed):
    monkeypatch.setitem(variants.REPACK_FROM, Alignment.CONTIGUOUS, (1, 1))
    a, b = operands((70, 83), (67, 83) if is_transposed else (83, 67), dtype)
    with choosing_from({"wgmma", "simt"}):
        check(a, b.T if is_transposed else b)
    assert launched[2] == ("gemm" if dtype == F32 else "wgmma")


@fast_backends
@pytest.mark.parametrize(
    ("dtype", "m", "depth", "n"), [(F32, 1, 40_001, 1), (BF16, 3, 2**15, 1), (F32, 5, 8200, 3)]
)
@pytest.mark.slow
def test_a_long_k_uses_split_k(backend, launched, dtype, m, depth, n):
    a, b = operands((m, depth), (depth, n), dtype)
    result = check(a, b)
    assert "_add_partials" in launched
    assert_same_bits(matmul(a, b, epilogue=scaled, extras=(2,)), result + result)


@fast_backends
@pytest.mark.parametrize(
    ("kernel", "dtype", "a_shape", "b_shape", "splits"),
    [
        ("wgmma", BF16, (2, 9, 328), (2, 328, 72), 3),
        ("sliced", F16, (19, 1101), (1101, 7), 9),
        ("mma", F64, (19, 200), (200, 35), 3),
        ("simt", F32, (2, 35, 201), (2, 201, 9), 4),
        ("gemv", F32, (3, 700), (700, 131), 10),
    ],
)
def test_each_kernel_splits_k(backend, kernel, dtype, a_shape, b_shape, splits):
    a, b = (normal(x, np.int8, 2).astype(dtype) for x in (a_shape, b_shape))
    factors = normal((a_shape[-2], 1), np.int8, 2).astype(dtype)
    with choosing_from({kernel}, splits):
        result = matmul(a, b, epilogue=scaled, extras=(factors,))
    assert_same_bits(result + 0, ((wide(a) @ wide(b)) * wide(factors)).astype(dtype) + 0)


@pytest.mark.parametrize("backend", ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
def test_more_batches_than_a_grid_has_rows(backend):
    a, b = operands((70_001, 2, 3), (70_001, 3, 2), F32)
    assert_is_product(matmul(a, b), a, b)


def test_wide_sums_of_narrow_integers_fit_a_small_card(pretend):
    pretend(75)
    a, b = normal((8, 128), np.int8, 50), normal((128, 8192), np.int8, 50)
    with choosing_from({"gemv"}, splits=1):
        assert_same_bits(matmul(a, b, dtype=np.int64), a.astype(np.int64) @ b)


@pytest.mark.parametrize("shape", [(1000, 1), (1, 1000), (1000, 3), (7, 1001)])
def test_an_aligned_copy_is_hardly_larger(shape):
    x = normal((*shape, 2))[..., 0]
    assert_same_bits(packed := repacked(x), x)
    assert alignment(packed) >= Alignment.FOR_TMA and packed.base.nbytes < 1.5 * x.nbytes


@pytest.mark.gpu
@each_dtype([F32, F16, BF16])
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((4100, 1032), (1032, 2056)),
        ((1999, 777), (777, 3001)),
        ((70_000, 33, 8), (70_000, 8, 8)),
        ((130, 70_001), (70_001, 72)),
        ((5000,), (5000, 9001)),
        ((9001, 5000), (5000,)),
    ],
)
def test_large_products_repeat_and_have_the_emulators_bits(cupy, as_if_large, dtype, a_shape, b_shape):
    a, b = operands(a_shape, b_shape, dtype)
    results = [matmul(cupy.asarray(a), cupy.asarray(b)).get() for _ in range(3)]
    assert_is_product(results[0], a, b)
    assert_same_bits(results[1], results[0])
    assert_same_bits(results[2], results[0])
    if a.ndim == 2 and len(b) < 2000:
        assert_same_bits(results[0][-40:, -40:], matmul(a[-40:], b[:, -40:]))
