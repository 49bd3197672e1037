"""Moving elements by indices that are known only at run time: lookups, compress, sort and their kin."""

import numpy as np
import pytest

import warpsimd as ws
from tests.support import (
    FLOATS,
    INTEGERS,
    assert_same_bits,
    check,
    each_dtype,
    each_launcher,
    mixed,
    ordinary,
    raises_at,
    random_bits,
    references,
    specials,
)
from tests.support.references import in_groups
from warpsimd import Mask, Simd, f32, i32, u8

F32, I32 = np.dtype(np.float32), np.dtype(np.int32)


def taken(array, indices):
    return np.take_along_axis(array, indices, axis=1)


def test_default_and_len(backend):
    assert (Simd[f32, 5].LEN, Mask[70].LEN, len(Simd[u8, 3].default())) == (5, 70, 3)
    cases = {
        "numbers": (lambda x: type(x).default(), np.zeros_like),
        "mask": (lambda x: Mask[x.LEN].default(), lambda x: np.zeros(x.shape, bool)),
    }
    check(cases, np.ones((3, 5), np.float32))


@each_launcher
@pytest.mark.parametrize("width", [1, 3, 32, 33, 256])
def test_lanes_chosen_at_run_time(backend, launcher, width):
    def replaced(x, lanes, new):
        x = x.copy()
        x[np.arange(len(x)), lanes[:, 0]] = new
        return x

    cases = {
        "read": (lambda x, i: x[i[0]], lambda x, i: taken(x, i)[:, 0]),
        "test": (lambda x, i: (x > 0).test(i[0]), lambda x, i: taken(x > 0, i)[:, 0]),
        "replace": (lambda x, i: x.replace(i[0], x[-1]), lambda x, i: replaced(x, i, x[:, -1])),
        "set": (lambda x, i: (x > 0).replace(i[0], True), lambda x, i: replaced(x > 0, i, True)),
        "constant": (lambda x, i: x.replace(-1, 7), lambda x, i: replaced(x, i * 0 - 1, 7)),
        "of a table": (
            lambda x, i: (type(x).iota() ** 2)[i[0]],
            lambda x, i: (i[:, 0] % width).astype(F32) ** 2,
        ),
    }
    rng = np.random.default_rng(width)
    lanes = np.array([0, -1, width - 1, -width, width // 2, *rng.integers(-width, width, 6)], np.int32)
    check(cases, mixed(rng, F32, (11, width)), np.repeat(lanes[:, None], width, 1), launcher=launcher)


def test_a_table_of_one_element_serves_every_lane(backend):
    indices = np.arange(-1, 39, dtype=np.int32) % 3
    looked_up = ws.jit(lambda table, indices: table.swizzle_dyn(indices))(np.int32([7]), indices)
    assert looked_up.tolist() == np.where(indices == 0, 7, 0).tolist()


@pytest.mark.parametrize("lane", [5, -6, 2**32, -(2**63), np.uint64(2**64 - 1)])
def test_a_bad_lane_is_a_fault(cpu_backend, lane):
    x = np.ones(5, np.float32)
    with raises_at(ws.KernelFault, r"Simd\[f32, 5\] has no lane", "v[i]"):
        ws.jit(lambda v, i: v[i])(x, lane)
    with raises_at(ws.KernelFault, r"Mask\[5\] has no lane", "replace"):
        ws.jit(lambda v, i: (v > 0).replace(i, False))(x, lane)


@each_launcher
@pytest.mark.parametrize("width", [7, 70])
def test_slices(backend, launcher, width):
    keys = np.s_[:], np.s_[2:5], np.s_[::-1], np.s_[1::3], np.s_[-3:1000], np.s_[-2:0:-2], np.s_[4:5]
    cases = {str(key): (lambda x, key=key: x[key], lambda x, key=key: x[:, key]) for key in keys}
    cases["mask"] = lambda x: (x > 0)[1:], lambda x: x[:, 1:] > 0
    check(cases, mixed(np.random.default_rng(0), F32, (5, width)), launcher=launcher)


def looked_up(x, indices):
    rows = zip(x, indices.tolist(), strict=True)
    return np.stack([references.gather(row, [lanes], 0) for row, lanes in rows])


@each_launcher
@pytest.mark.parametrize("width", [1, 5, 32, 33, 128, 300])
def test_swizzle_dyn(backend, launcher, width):
    few = min(width, 3)
    cases = {
        "numbers": (lambda x, i: x.swizzle_dyn(i), looked_up),
        "mask": (lambda x, i: (x > 0).swizzle_dyn(i), lambda x, i: looked_up(x > 0, i)),
        "fewer": (lambda x, i: x.swizzle_dyn(i[:few]), lambda x, i: looked_up(x, i[:, :few])),
        "more": (lambda x, i: x[:few].swizzle_dyn(i & 3), lambda x, i: looked_up(x[:, :few], i & 3)),
        "twice": (lambda x, i: x.swizzle_dyn(i).swizzle_dyn(i), lambda x, i: looked_up(looked_up(x, i), i)),
    }
    rng = np.random.default_rng(width)
    indices = rng.integers(-2, width + 2, (7, width)).astype(np.int32)
    check(cases, mixed(rng, F32, (7, width)), indices, launcher=launcher)


@pytest.mark.parametrize(
    ("dtype", "index_type"), list(zip(FLOATS + INTEGERS[:4], INTEGERS[::-1], strict=True)), ids=str
)
def test_swizzle_dyn_of_every_type(backend, dtype, index_type):
    rng = np.random.default_rng(0)
    high_bits = np.array([2**8 + 1, 2**16 + 1, 2**32 + 1]).astype(index_type)
    indices = rng.choice(np.concatenate([specials(index_type), high_bits]), (3, 260))
    check({"": (lambda x, i: x.swizzle_dyn(i), looked_up)}, mixed(rng, dtype, (3, 260)), indices)


@each_launcher
@each_dtype([np.uint8, ws.bf16, np.float32, np.int64])
def test_bitcast_keeps_the_bytes(backend, launcher, dtype):
    cases = {
        str(T): (lambda x, T=T: x.bitcast(T), lambda x, T=T: x.view(T))
        for T in map(np.dtype, [np.int8, np.uint16, np.float16, np.int32, np.uint64, np.float64])
    }
    cases["there and back"] = (
        lambda x: x.bitcast(ws.f16).bitcast(ws.f64).bitcast(u8),
        lambda x: x.view(np.uint8),
    )
    check(cases, random_bits(np.random.default_rng(0), dtype, (5, 24)), launcher=launcher)


def compressed(x, mask, fill):
    result = np.array(np.broadcast_to(fill, x.shape), x.dtype)
    for out, row, keep in zip(result, x, mask, strict=True):
        out[: keep.sum()] = row[keep]
    return result


def expanded(x, mask, fill):
    result = np.array(np.broadcast_to(fill, x.shape), x.dtype)
    for out, row, keep in zip(result, x, mask, strict=True):
        out[keep] = row[: keep.sum()]
    return result


@each_launcher
@pytest.mark.parametrize(("width", "dtype"), [(1, f32), (5, u8), (32, ws.f16), (33, ws.i64), (132, f32)])
def test_compress_and_expand(backend, launcher, width, dtype):
    cases = {
        "compress": (lambda x, m: x.compress(m), lambda x, m: compressed(x, m, 0)),
        "compress, fill": (lambda x, m: x.compress(~m, fill=x), lambda x, m: compressed(x, ~m, x)),
        "compress a mask": (lambda x, m: (x > 1).compress(m, True), lambda x, m: compressed(x > 1, m, True)),
        "expand": (lambda x, m: x.expand(m), lambda x, m: expanded(x, m, 0)),
        "expand, fill": (lambda x, m: x.expand(~m, fill=9), lambda x, m: expanded(x, ~m, 9)),
    }
    rng = np.random.default_rng(width)
    masks = np.vstack(
        [rng.random((5, width)) < [[0], [0.1], [0.5], [0.9], [1]], np.arange(width) == width - 1]
    )
    check(cases, mixed(rng, np.dtype(dtype), masks.shape), masks, launcher=launcher)


@each_launcher
@pytest.mark.parametrize(
    ("width", "dtype"), [(1, i32), (7, ws.i8), (20, ws.f16), (32, f32), (32, ws.f64), (33, f32), (64, ws.u64)]
)
def test_match_any_compares_bits(backend, launcher, width, dtype):
    def reference(x):
        rows = x.view(f"u{x.itemsize}").tolist()
        peers = [[sum(2**i for i, other in enumerate(row) if other == mine) for mine in row] for row in rows]
        return np.array(peers, np.uint64)

    x = np.random.default_rng(width).choice(specials(np.dtype(dtype)), (5, width))
    x[0] = 0  # as idle lanes may hold
    check({"match_any": (lambda x: x.match_any(), reference)}, x, launcher=launcher)


def sorts(width, group=None):
    def case(descending, place):
        def ours(keys):
            if place is None:
                return ws.sort(keys, descending=descending, group=group)
            lanes = Simd[i32, width].iota()
            return ws.sort(keys, lanes, lanes % 3 == 0, descending=descending, group=group)[place]

        def reference(keys):
            lanes = np.broadcast_to(np.arange(width, dtype=np.int32), keys.shape)
            moved = in_groups(group or width, lambda k, x: taken(x, references.sorted_order(k, descending)))
            return moved(keys, [keys, lanes, lanes % 3 == 0][place or 0])

        return ours, reference

    wanted = [(False, None), (False, 1), (True, None), (True, 2)]
    return {f"{descending=}, {place=}": case(descending, place) for descending, place in wanted}


def keys_of(dtype, width):
    rng = np.random.default_rng(width)
    return np.vstack([mixed(rng, dtype, (2, width)), rng.choice(specials(dtype), (1, width))])


@each_dtype()
def test_sort_of_every_type(backend, dtype):
    check(sorts(21), keys_of(dtype, 21))


@each_launcher
@pytest.mark.parametrize(("width", "group"), [(1, None), (33, None), (6, 1), (35, 7), (32, 16), (80, 40)])
def test_sort(backend, launcher, width, group):
    check(sorts(width, group), keys_of(F32, width), launcher=launcher)


def test_a_wide_sort(backend):
    cases = {
        "keys": (lambda a, b: ws.sort(a), lambda a, b: np.sort(a)),
        "keys, with a payload": (lambda a, b: ws.sort(a, b)[0], lambda a, b: np.sort(a)),
        "payload": (lambda a, b: ws.sort(a, b)[1], lambda a, b: taken(b, np.argsort(a, kind="stable"))),
    }
    rng = np.random.default_rng(0)
    check(cases, ordinary(rng, I32, (2, 200)), mixed(rng, np.dtype(np.float64), (2, 200)))


def test_sort_keeps_the_bits_of_zeros_and_nans(backend):
    bits = np.array([0xFFC00001, 0, 0x7F800001, 0x80000000, 0x7F800000, 0], np.uint32)
    both = ws.jit(lambda x: (ws.sort(x).to_bits(), ws.sort(x, descending=True).to_bits()))
    up, down = both(bits.view(np.float32))
    assert_same_bits(up, bits[[1, 3, 5, 4, 0, 2]])
    assert_same_bits(down, bits[[4, 1, 3, 5, 0, 2]])
