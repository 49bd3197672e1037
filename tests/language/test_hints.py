"""What NumPy, torch and Triton spell otherwise gets a message with our spelling."""

import re

import numpy as np
import pytest

import warpsimd as ws
from tests.support import raises_at
from warpsimd import Mask, Simd, f32
from warpsimd.language import hints

X = np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("match", "body"),
    [
        (r"x\.cast\(T\)", lambda x: x.astype(np.float16)),
        (r"x\.cast\(T\)", lambda x: x[0].to(ws.f16)),
        ("reduce_max.*simd_max", lambda x: x.max()),
        ("reduce_sum", lambda x: x.sum()),
        (r"mask\.count", lambda x: (x > 0).sum()),
        ("simd_clamp", lambda x: x.clip(0, 1)),
        ("scan_sum", lambda x: x.cumsum()),
        ("x != 0", lambda x: x.any()),
        (r"ws\.f32\(n\)", lambda x: (x > 0).count().astype(f32)),
        (r"mask\.select", lambda x: ws.where(x > 0, x, 0)),
        ("simd_max", lambda x: ws.maximum(x, 0)),
        (r"the method x\.exp\(\)", lambda x: ws.exp(x)),
        (r"ws\.concat\(", lambda x: ws.cat([x, x])),
        (r"x\[:, None\]", lambda x: x.unsqueeze(1)),
        ("iota", lambda x: ws.arange(0, 4)),
        ("block_id", lambda x: ws.program_id(0)),
        (r"ws\.f32", lambda x: x.cast(ws.float32)),
        ("has no attribute 'nonsense'$", lambda x: x.nonsense),
    ],
)
def test_a_missing_name(backend, match, body):
    with pytest.raises(AttributeError, match=match):
        ws.jit(body)(X)


@pytest.mark.parametrize(
    ("match", "body"),
    [
        (r"x\.ln\(\)", lambda x: x.log()),
        ("simd_max", lambda x: max(x, 0)),
        ("simd_min", lambda x: min(0, x)),
        ("do not broadcast(?!.*resize)", lambda x: x + x[:2]),
        (r"do not broadcast.*v\[0\]", lambda x: x + x[:1]),
    ],
)
def test_a_wrong_use(backend, match, body):
    with raises_at(ws.CompileError, match, "lambda x"):
        ws.jit(body)(X)


def test_a_view_must_be_loaded_first(backend):
    with pytest.raises(AttributeError, match=r"reduce_sum.*load\(view\)"):
        ws.kernel(lambda x: x.sum())[1](X)


def test_the_names_are_still_missing():
    for owner in (Simd[f32, 4](X), Mask[4].default(), f32(1), ws):
        assert not any(hasattr(owner, name) for name in ("astype", "sum", "where", "numel"))


def test_every_spelling_exists():
    owners = {"ws": ws, "x": Simd, "mask": Mask, "V": Simd, "view": ws.View}
    for ours in hints._EQUIVALENTS.values():
        for owner, name in re.findall(r"\b(ws|x|mask|V|view)\.(\w+)", ours):
            assert hasattr(owners[owner], name), ours
