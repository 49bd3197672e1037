import math

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, each_dtype
from tests.support.tensors import BF16, F16, F32, assert_close, each_seed, in_any_layout, normal, wide
from warpsimd import f32, kernels
from warpsimd.experimental import Card, to_gpu, to_host
from warpsimd.kernels.flash import plans
from warpsimd.runtime.backends import named_backend

pytestmark = pytest.mark.sanitized


@np.errstate(all="ignore")
def reference(q, k, v, causal=False, scale=None, lengths=None, modify=None):
    """Returns the result in f64, and the size of its terms. Here `modify` takes NumPy arrays."""
    (heads, queries, size), results = q.shape[-3:], np.zeros((2, *q.shape))
    for *batch, head in np.ndindex(q.shape[:-2]):
        length = k.shape[-2] if lengths is None else int(lengths[*batch])
        keys, values = (wide(x[*batch, head // (heads // k.shape[-3]), :length]) for x in (k, v))
        scores = wide(q[*batch, head]) @ keys.T * (size**-0.5 if scale is None else scale)
        query_index, key_index = np.arange(queries)[:, None] + causal * (length - queries), np.arange(length)
        scores = modify(scores, query_index, key_index, head) if modify else scores
        scores = np.where(causal & (key_index > query_index), -np.inf, scores)
        top = scores.max(axis=1, keepdims=True, initial=-np.inf)
        weights = np.exp(scores - top)
        weights = np.where(top == -np.inf, 0, weights / weights.sum(axis=1, keepdims=True))
        results[:, *batch, head] = weights @ values, weights @ abs(values)
    return results


def operands(batch, heads, key_heads, queries, keys, size, dtype=BF16):
    shapes = [(heads, queries), *[(key_heads, keys)] * 2]
    return [normal((*batch, *x, size), dtype, spread=1.5, seed=seed) for seed, x in enumerate(shapes)]


def check(q, k, v, modify=(None, None), **options):
    """Compares with the reference and, on another backend, with the emulator's bits."""
    result = kernels.attention(q, k, v, modify=modify[0], **options)
    expected, size_of_terms = reference(q, k, v, modify=modify[1], **options)
    assert_close(result, expected, q.dtype, size_of_terms)
    if named_backend() != "emulator":
        with ws.backend("emulator"):
            assert_same_bits(result, kernels.attention(q, k, v, modify=modify[0], **options))
    return result


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("queries", "keys"),
    [(1, 1), (17, 63), (16, 64), (63, 65), (64, 127), (65, 128), (129, 129), (127, 257), (193, 70)],
)
def test_lengths_around_the_edges_of_the_tiles(backend, queries, keys, causal):
    check(*operands((), 1, 1, queries, keys, 24), causal=causal)


@pytest.mark.parametrize("size", [8, 64, 72, 128, 136, 200, 256])
@pytest.mark.parametrize("keys", [20, 130])
def test_head_sizes(backend, size, keys):
    check(*operands((), 1, 1, 18, keys, size, F16))


@pytest.mark.parametrize(("queries", "keys"), [(1, 40), (5, 140), (66, 70)])
def test_heads_share_their_keys_across_batch_axes(backend, queries, keys):
    check(*operands((2, 1), 4, 2, queries, keys, 16), causal=True)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(3, 50), (70, 200), (2, 1300)])
def test_nothing_past_a_length_is_seen(backend, queries, keys, causal):
    q, k, v = operands((4,), 1, 1, queries, keys, 16, F16)
    lengths = np.array([keys, 0, 1, keys // 2 + 1], np.uint16)
    for batch, length in enumerate(lengths):
        k[batch, :, length:], v[batch, :, length:] = np.inf, np.nan
    assert not check(q, k, v, causal=causal, lengths=lengths)[1].any()


@pytest.mark.parametrize("size", [72, 136, 192, 248])
def test_a_length_clips_tiles_of_any_width(backend, size):
    q, k, v = operands((), 1, 1, 18, 150, size)
    k[:, 131:] = v[:, 131:] = np.nan
    check(q, k, v, lengths=np.array(131, np.uint64))


@pytest.mark.parametrize("length", [-1, 21])
def test_a_length_out_of_range_is_a_fault(cpu_backend, length):
    with pytest.raises(
        (ws.KernelFault, AssertionError), match=f"a length is {length}, but there are 20 keys"
    ):
        kernels.attention(*operands((1,), 1, 1, 2, 20, 8), lengths=np.array([length]))


@pytest.mark.real_gpu
@pytest.mark.parametrize("lengths", [np.int64([-(2**40), 2**40]), np.uint64([0, 2**64 - 1])], ids=str)
def test_the_gpu_clamps_a_length(lengths):
    arrays = operands((2,), 1, 1, 2, 200, 8)
    with ws.backend("cuda"):
        result = kernels.attention(*arrays, lengths=lengths)
    assert_same_bits(result, kernels.attention(*arrays, lengths=np.array([0, 200])))


def test_few_queries_take_the_keys_in_spans(backend):
    assert plans.choose(2, 6, 1500, 40, False, False, Card(90, 132, 227 << 10)).spans > 1
    check(*operands((), 4, 2, 3, 1500, 40), causal=True)


def window(scores, query_index, key_index, head):
    return scores if 0 < query_index - key_index < 20 else -math.inf


def alibi(scores, query_index, key_index, head):
    return scores + (key_index - query_index).cast(f32) / (head + 8).cast(f32)


def additive_mask(scores, query_index, key_index, head):
    return scores + (key_index < query_index // 2).select(f32(-3e38), 0)


def needs_indices_in_range(scores, query_index, key_index, head):
    assert 0 <= key_index <= query_index < 150
    return 5 * (scores / 5).tanh()


MODIFIERS = {
    window: lambda s, i, j, h: np.where((i - j > 0) & (i - j < 20), s, -np.inf),
    alibi: lambda s, i, j, h: s + (j - i) / (h + 8),
    additive_mask: lambda s, i, j, h: np.where(j < i // 2, -3e38, s),
    needs_indices_in_range: lambda s, *_: 5 * np.tanh(s / 5),
}


@pytest.mark.parametrize("modify", MODIFIERS, ids=lambda x: x.__name__)
@pytest.mark.parametrize("queries", [1, 3, 70])
def test_modify_gets_scaled_scores_and_positions(backend, modify, queries):
    arrays, lengths = (
        operands((2,), 4 if queries < 70 else 1, 2 if queries < 70 else 1, queries, 150, 8),
        [150, 2],
    )
    check(*arrays, (modify, MODIFIERS[modify]), causal=True, lengths=np.array(lengths))


def only_a_mask(scores, query_index, key_index, head):
    if key_index > query_index:
        return -math.inf
    return 0.0


@pytest.mark.parametrize("modify", [only_a_mask, lambda *_: 0.0, lambda *_: f32(0)])
def test_modify_may_return_only_constants(backend, modify):
    q, k, v = operands((), 1, 1, 9, 9, 8)
    result = kernels.attention(q, k, v, causal=modify is not only_a_mask, modify=modify)
    expected, size_of_terms = reference(q, k, v, causal=True, scale=0)
    assert_close(result, expected, q.dtype, size_of_terms)


def test_without_causal_queries_count_from_zero(backend):
    check(*operands((), 2, 1, 30, 50, 8), (window, MODIFIERS[window]))


@pytest.mark.parametrize("scale", [0, -0.3, 1e-40, np.float32(2), np.float16(0.5), 1])
def test_any_scale(backend, scale):
    check(*operands((), 1, 1, 5, 9, 8), causal=True, scale=scale)


@each_dtype([F16, BF16])
@pytest.mark.parametrize(("keys", "sign"), [(40, 1), (300, -1), (1300, 1)])
def test_huge_scores_pick_the_best_key(backend, dtype, keys, sign):
    q, k, v = operands((), 1, 1, 4, keys, 8, dtype)
    q[0, :2], k[:] = sign * 60000, 30000
    k[0, keys // 2] = 30000 + sign * 1000
    assert_same_bits(kernels.attention(q, k, v)[0, :2], v[0, [keys // 2] * 2])


@pytest.mark.parametrize("keys", [10, 1300])
def test_a_nan_in_a_query_stays_in_its_row(backend, keys):
    q, k, v = operands((), 1, 1, 3, keys, 8)
    q[0, 1, 2] = np.nan
    assert np.isnan(wide(check(q, k, v))).all(axis=2).tolist() == [[False, True, False]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("card", "rows"), [(86, 64), (Card(90, 1, 227 << 10), 192), (Card(90, 3, 227 << 10), 128)], ids=str
)
@pytest.mark.parametrize(("queries", "keys", "size"), [(190, 260, 16), (2, 1300, 136)])
def test_cards_and_tiles_do_not_change_the_bits(
    backend, pretend, monkeypatch, card, rows, queries, keys, size
):
    """With few multiprocessors, each block takes several jobs."""
    arrays = operands((), 2, 2, queries, keys, size)
    with ws.backend("emulator"):
        expected = [kernels.attention(*arrays, causal=causal) for causal in (False, True)]
    pretend(card)
    monkeypatch.setattr(plans, "_rows_per_job", lambda most, *_: min(rows, most))
    for causal in False, True:
        assert_same_bits(kernels.attention(*arrays, causal=causal), expected[causal])


def test_a_hidden_nan_reaches_the_same_queries_on_any_hopper(pretend):
    q, k, v = operands((), 1, 1, 190, 190, 8)
    v[0, -1] = np.nan
    expected = kernels.attention(q, k, v, causal=True)
    pretend(Card(90, 1, 227 << 10))
    assert_same_bits(kernels.attention(q, k, v, causal=True), expected)


def test_a_card_with_no_tensor_cores_for_it_is_refused(pretend):
    pretend(75)
    with pytest.raises(ws.Error, match="attention needs sm_80 or later, not sm_75"):
        kernels.attention(*operands((), 1, 1, 1, 1, 8))


@each_seed(4)
def test_strides_do_not_change_the_bits(backend, seed):
    rng = np.random.default_rng(seed)
    queries, keys = rng.choice([1, 9, 66]), rng.choice([7, 70])
    arrays = operands((2, 1), 4, 2, queries, keys, 8)
    with ws.backend("emulator"):
        expected = kernels.attention(*arrays)
    assert_same_bits(kernels.attention(*(in_any_layout(rng, x) for x in arrays)), expected)


def test_heads_that_were_split_off_join_again_without_a_copy(backend):
    q, k, v = normal((2, 70, 3, 2, 8), F16).transpose(2, 0, 3, 1, 4)
    assert check(q, k, np.broadcast_to(v[:1], v.shape)).swapaxes(1, 2).flags.c_contiguous


@pytest.mark.parametrize(
    "shape", [((0,), 2, 1, 3, 4), ((), 0, 0, 3, 4), ((), 2, 1, 0, 4), ((2,), 2, 1, 3, 0)]
)
def test_empty_axes(backend, shape):
    q, k, v = operands(*shape, 8)
    assert_same_bits(kernels.attention(q, k, v), np.zeros_like(q))


@pytest.mark.gpu
def test_a_growing_cache_is_replayed(full_calls):
    q, k, v = operands((2,), 4, 2, 1, 600, 64)
    on_gpu = [*map(to_gpu, (q, k, v))]
    for keys in range(300, 310):
        launches = len(full_calls)
        result = to_host(kernels.attention(on_gpu[0], *(x[:, :, :keys] for x in on_gpu[1:])))
        assert keys == 300 or len(full_calls) == launches
        assert_same_bits(result, kernels.attention(q, k[:, :, :keys], v[:, :, :keys]))


@pytest.mark.gpu
def test_a_replay_follows_the_scale_and_what_modify_captures():
    def scaled(scores, *_):
        return scores * gain

    arrays = operands((2,), 2, 1, 3, 20, 8)
    on_gpu = [*map(to_gpu, arrays)]
    for scale, gain in (0.5, 2), (0.25, 2), (-0.5, 2), (0.25, 2), (0.25, 4):
        for modify, total in (None, scale), (scaled, scale * gain):
            expected, size_of_terms = reference(*arrays, scale=total)
            result = to_host(kernels.attention(*on_gpu, scale=scale, modify=modify))
            assert_close(result, expected, BF16, size_of_terms)


@pytest.mark.real_gpu
@each_seed(24)
def test_large_shapes(seed):
    """Each block takes many jobs. The reference checks the last batch."""
    rng = np.random.default_rng(seed)
    queries, keys = (int(2 ** rng.uniform(0, 11)) for _ in range(2))
    size, key_heads, group = 8 * int(rng.integers(1, 33)), int(rng.integers(1, 4)), int(rng.integers(1, 4))
    batches = min(2**23 // (key_heads * size * (group * queries + keys)) + 1, 400)
    q, k, v = operands((batches,), key_heads * group, key_heads, queries, keys, size, (F16, BF16)[seed % 2])
    lengths, causal = rng.integers(0, keys + 1, batches) if seed % 3 == 0 else None, seed % 4 < 2
    with ws.backend("cuda"):
        result = kernels.attention(q, k, v, causal=causal, lengths=lengths)
    for batch in 0, batches // 2, -1:
        length = None if lengths is None else lengths[batch]
        expected, size_of_terms = reference(q[batch], k[batch], v[batch], causal, lengths=length)
        assert_close(result[batch], expected, q.dtype, size_of_terms)


Q, K, _ = operands((2,), 4, 2, 3, 5, 8)
WIDE = np.zeros((1, 1, 264), F16)
BAD_CALLS = [
    (TypeError, "not float32, float32 and float32", [x.astype(F32) for x in (Q, K, K)], {}),
    (TypeError, "not bfloat16, float16 and bfloat16", [Q, K.astype(F16), K], {}),
    (TypeError, "`v` must be an array", [Q, K, None], {}),
    (ValueError, "needs the axes", [Q[0, 0], K[0, 0], K[0, 0]], {}),
    (ValueError, "k and v must have the same shape", [Q, K, K[:, :, :4]], {}),
    (ValueError, "batch axes differ", [Q, K[:1], K[:1]], {}),
    (ValueError, "head sizes differ", [Q[..., :4], K, K], {}),
    (ValueError, "a multiple of 8, up to 256", [x[..., :4] for x in (Q, K, K)], {}),
    (ValueError, "a multiple of 8, up to 256", [WIDE] * 3, {}),
    (ValueError, "heads of q must be a multiple", [Q[:, :3], K, K], {}),
    (
        ValueError,
        "at most 1,073,741,824 keys",
        [Q, *[np.broadcast_to(K[:, :, :1], (2, 2, 2**31, 8))] * 2],
        {},
    ),
    (TypeError, "`causal` is True or False", [Q, K, K], {"causal": K}),
    (TypeError, "`scale` is a number", [Q, K, K], {"scale": "1"}),
    (ValueError, "`scale` is a number of at most", [Q, K, K], {"scale": math.nan}),
    (ValueError, "in size, not inf", [Q, K, K], {"scale": np.float16("inf")}),
    (TypeError, "must hold integers", [Q, K, K], {"lengths": np.ones(2)}),
    (TypeError, "`lengths` must be an array", [Q, K, K], {"lengths": [1, 2]}),
    (ValueError, r"batch axes are \(2,\)", [Q, K, K], {"lengths": np.ones(3, int)}),
    (TypeError, "`modify` is a function", [Q, K, K], {"modify": 3}),
    (TypeError, "as floats, not Mask", [Q, K, K], {"modify": lambda s, i, j, h: i >= j}),
    (ws.CompileError, "elementwise", [Q, K, K], {"modify": lambda s, *_: s - s.reduce_max()}),
]


@pytest.mark.parametrize(("error", "message", "arrays", "options"), BAD_CALLS, ids=[x[1] for x in BAD_CALLS])
def test_bad_input(error, message, arrays, options):
    with pytest.raises(error, match=message):
        kernels.attention(*arrays, **options)
