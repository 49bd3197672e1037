"""Every kernel of the library compiles for each generation of card, as that card would choose it."""

import ast
import importlib
import inspect
import pkgutil

import numpy as np
import pytest

from tests.support.compiler import known
from tests.support.fp8 import E4M3, E5M2
from tests.support.tensors import BF16, F16, F32, F64
from warpsimd import Error, kernels
from warpsimd.codegen.cuda.nvrtc import has_nvrtc
from warpsimd.experimental import Card
from warpsimd.experimental import card as card_of
from warpsimd.ir.nodes import require_shared_fits
from warpsimd.kernels import flash
from warpsimd.kernels.gemm import dispatch, hopper, sliced, variants
from warpsimd.kernels.gemm.matmul import elementwise_epilogue
from warpsimd.launch.decorated import Decorated
from warpsimd.launch.program import Program

# A T4, an A100, an H100 and an RTX 5090.
CARDS = [Card(75, 40, 64 << 10), Card(80, 108, 163 << 10), Card(90, 132, 227 << 10), Card(120, 170, 99 << 10)]
MODULES = [
    importlib.import_module(x.name) for x in pkgutil.walk_packages(kernels.__path__, "warpsimd.kernels.")
]
KERNELS = {x for module in MODULES for x in vars(module).values() if isinstance(x, Decorated)}

OF_ONE = ["abs", "cos", "exp", "floor", "gelu", "isnan", "log", "negative", "relu", "rsqrt", "sigmoid"]
OF_ONE += ["silu", "sin", "sqrt", "tanh"]
OF_TWO = ["add", "divide", "gelu_backward", "maximum", "minimum", "multiply", "power", "subtract"]
COMPARISONS = ["equal", "greater", "greater_equal", "less", "less_equal", "not_equal"]
ALONG_ROWS = ["all", "any", "argmax", "argmin", "log_softmax", "max", "mean", "min", "prod", "rms_norm"]
ALONG_ROWS += ["std", "var"]


def zeros(dtype, *shape):
    return np.zeros(shape, dtype)


def pointwise(call):
    x, mask = zeros(BF16, 1000), zeros(bool, 1000)
    for name in OF_ONE:
        call(name, x)
    for name in OF_TWO + COMPARISONS:
        call(name, x, x)
    call("where", mask, x, x)
    call("clip", x, 0, 1)
    call("masked_fill", x, mask, 1)
    for source, target in (F32, F16), (F64, BF16), (BF16, np.int64):
        call("astype", zeros(source, 1000), target)
    call("Tensor", x)[:] = 1


def rows(call):
    for name in ALONG_ROWS:
        call(name, zeros(F16, 8, 256), *[-1] * (name != "rms_norm"))
    # f64 takes the most shared memory.
    for dtype, width in (F64, 31), (F32, 63), (BF16, 4096), (F32, 100_000):
        x = zeros(dtype, 64, width)
        for name in "softmax", "sum", "cumsum":
            call(name, x, -1)
    call("layer_norm", x, x[0], x[0])
    call("sum", zeros(F64, 4096, 128), 0)
    call("argmax", zeros(F64, 4096, 128), 0)
    call("argmax", zeros(F32, 40, 40).T)
    for length in 100, 1024:
        call("softmax", zeros(F64, length, 4096), 0)
    call("softmax", zeros(F64, 1024, 4096).T)
    call("cumsum", zeros(F64, 1024, 64), 0)
    call("cumsum", zeros(F32, 5000))
    call("sum", zeros(F32, 2**16, 63), 0)
    for length in 4096, 8192, 8193:
        call("argsort", zeros(F64, 128, length))
    call("sort", zeros(BF16, 2, 32))
    call("topk", zeros(F32, 2, 100_000), 8)
    call("topk", zeros(F64, 64, 20_000), 10_000)


def movement(call):
    x = zeros(F64, 512, 512)
    call("contiguous", x.T)
    call("contiguous", zeros(F64, 2, 4096).T)  # its tile has the most padding
    call("contiguous", x[::2])
    call("take", x, zeros(np.int32, 10), 0)
    call("concatenate", call("split", x, 2))
    call("stack", [x[0]] * 5, 1)
    call("Tensor", x).arange(3)


def indexing(call):
    x, index = zeros(F64, 64, 64), zeros(np.int32, 64, 64)
    call("take_along_axis", x, index)
    call("scatter_add", x, 0, index, x)
    call("scatter_add", index, 0, index, index)
    call("searchsorted", x[0], x)
    call("Tensor", x)[[0, 1]] = 1


def counting(call):
    values = np.arange(100, dtype=np.int32)
    call("compress", values % 2 == 0, values.astype(F64))
    call("nonzero", values.reshape(10, 10))
    for bins in 8192, 8193:
        call("bincount", values, minlength=bins)
    call("bincount", values, zeros(F32, 100))


def products(call):
    """Launches each variant that the card can run, in one of the layouts, and some with split-K."""
    gpu = card_of(zeros(F32, 1))
    for index, variant in enumerate(variants.VARIANTS):
        dtype = next(T for T in (F32, BF16, F64, E4M3) if variant in variants.variants_for(T))
        if variant.runs_on(gpu, dtype.itemsize):
            a, out = zeros(dtype, 4096, 4096), zeros(dtype, 64 << index % 2 * 6, 4096)
            left, right = a[: len(out)], a.T if index % 4 < 2 else a
            dispatch.launch(variant, 1 + (index % 3 == 0), left, right, out, None)
    call("astype", call("astype", zeros(F32, 4096), E4M3), E5M2)
    call("matmul", zeros(F16, 72, 72).T, zeros(F16, 72, 72).T)
    call("matmul", zeros(F16, 67, 67), zeros(F16, 67, 67))  # misaligned, so there is no TMA
    call("matmul", zeros(np.int8, 512, 512), zeros(np.int8, 512, 512), dtype=np.int64)
    call("matmul", zeros(F32, 7, 8, 8), zeros(F32, 7, 8, 8))
    call("matmul", zeros(F16, 64, 1024), zeros(F16, 1024))
    for columns in 256, 32768:
        call("matmul", zeros(F32, 1024), zeros(F32, 1024, columns))
    call("matmul", zeros(F64, 4, 1024), zeros(F64, 1024, 16384))
    call("matmul", zeros(F32, 64, 1024), zeros(F32, 128, 1024).T)
    call("matmul", zeros(F32, 1, 2**15), zeros(F32, 2**15, 1))
    call("linear", zeros(BF16, 64, 64), zeros(BF16, 64, 64), zeros(BF16, 64), "gelu")
    call("Linear", 8, 8)(zeros(F32, 8, 8))


def window(scores, query_index, key_index, head):
    return scores if query_index - key_index < 256 else -np.inf


def attention(call):
    """Has each width of tile, with few queries and with many."""
    for size, queries, keys in (
        (64, 40, 40),
        (64, 9600, 9600),
        (128, 1, 9600),
        (128, 960, 960),
        (256, 960, 960),
    ):
        q, k = zeros(BF16, 1, 16, queries, size), zeros(BF16, 1, 4, keys, size)
        if card_of(q).capability >= 80:
            call("attention", q, k, k, causal=True, lengths=zeros(np.int32, 1))
        else:
            with pytest.raises(Error, match="needs sm_80"):
                call("attention", q, k, k)
    if card_of(q).capability == 90:  # These leave the producer or the consumers the fewest registers.
        lengths = zeros(np.int32)
        for size, options in (
            (120, {}),
            (248, {}),
            (192, {"lengths": lengths}),
            (256, {"lengths": lengths}),
            (64, {"lengths": lengths, "modify": window}),
            (128, {"lengths": lengths, "modify": window}),
            (256, {"modify": window}),
        ):
            call("attention", *[zeros(BF16, 16, 4000, size)] * 3, causal=True, **options)


@pytest.mark.skipif(not has_nvrtc(), reason="needs NVRTC")
@pytest.mark.parametrize("card", CARDS, ids=lambda card: f"sm_{card.capability}")
@pytest.mark.slow
def test_every_kernel_compiles_and_fits(card, pretend, monkeypatch):
    known(f"sm_{card.capability}")
    called, compiled, run = set(), set(), Program.run

    def call(name, *args, **kwargs):
        called.add(name)
        return getattr(kernels, name)(*args, **kwargs)

    def compile_for_card(program, backend, blocks, arguments):
        lowered = program.lowered_for(arguments, card, blocks[0])
        require_shared_fits(lowered.lowered.function.shared, card.shared_bytes)
        binary = lowered.binary(f"sm_{card.capability}")
        assert binary.cubin.startswith(b"\x7fELF")
        assert not (calls in (products, attention) and card.capability == 90 and binary.spilled_bytes)
        compiled.add(program.function.where)
        if calls is counting:  # the host reads their results
            run(program, backend, blocks, arguments)

    pretend(card)
    monkeypatch.setattr(Program, "run", compile_for_card)
    for calls in pointwise, rows, movement, indexing, counting, products, attention:
        calls(call)

    assert called == set(kernels.__all__)
    missed = {kernel for kernel in KERNELS if kernel._where not in compiled}
    on_hopper = {hopper.gemm, flash.hopper.attend}
    from_ampere = {sliced.gemm, sliced.small_gemm, flash.ampere.attend, flash.spans._merge}
    unused = {75: on_hopper | from_ampere, 90: set()}.get(card.capability, on_hopper)
    assert missed - {elementwise_epilogue, flash.attention.elementwise_modify} == unused


def test_no_kernel_hides_in_a_function_or_a_class():
    """There the test above would not know of it."""
    nodes = [node for module in MODULES for node in ast.walk(ast.parse(inspect.getsource(module)))]
    names = [getattr(node, "attr", None) or getattr(node, "id", None) for node in nodes]
    assert sum(name in ("kernel", "jit", "elementwise") for name in names) == len(KERNELS)
