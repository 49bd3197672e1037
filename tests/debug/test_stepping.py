"""The debugger, and what a fault says."""

import os
import pickle
import subprocess
import sys
import traceback

import numpy as np
import pytest

import warpsimd as ws
from tests.support import ROOT, assert_same_bits, numbered
from warpsimd import Mask, Simd, i32
from warpsimd.launch.interpret import kernels


def fetch(x, rows):
    return Simd[i32, 40].gather(x, (rows, 1), unchecked=True)


def faulty(x, out):
    rows = (Simd[i32, 40].iota() == 37).select(ws.i32(ws.warp_id() == 11) * 9, 0)
    fetch(x, rows).store(out[ws.warp_id()])


@pytest.mark.parametrize(
    ("grid", "block", "warp", "position"),
    [
        (((2, 3), 3), (1, 1), 2, "In block (1, 1), warp 2 (warp_id 11), lane 37."),
        ((4, 4), (2,), 3, "In block 2, warp 3 (warp_id 11), lane 37."),
        (13, (11,), 0, "In warp 11, lane 37."),
    ],
)
def test_a_fault_says_where_it_happened(backend, grid, block, warp, position):
    with pytest.raises(ws.KernelFault) as caught:
        ws.kernel(faulty, checked=True)[grid](numbered(5, 3), numbered(18, 40))
    for fault in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (fault.block, fault.warp, fault.warp_id, fault.lane) == (block, warp, 11, 37)
        assert "index 9 is out of bounds for axis 0 of `x`, which has size 5 in the shape (5, 3)" in str(
            fault
        )
        assert str(fault).endswith(position)
    frames = [(x.name, x.line[:13]) for x in traceback.extract_tb(caught.tb) if x.filename == __file__]
    assert frames[1:] == [("faulty", "fetch(x, rows"), ("fetch", "return Simd[i")]


def test_the_warp_that_is_named_is_at_the_line_that_is_named(interpreter):
    @ws.kernel
    def split():
        if ws.warp_id() == 7:
            ws.barrier()  # the odd one
        else:
            ws.barrier()

    with pytest.raises(ws.KernelFault, match="others at the one") as caught:
        split[2, 4]()
    assert caught.value.block == (1,)
    assert (caught.value.warp == 3) == ("the odd one" in caught.value.where.text)


def test_a_mapped_function_names_its_row_or_element(backend):
    x = numbered(3, 300, 5)
    x[2, 277, 3] = 0
    with pytest.raises(ws.KernelFault, match=r"In row \[1, 7\] of \(2, 10\), lane 3\."):
        ws.jit(lambda v: 7 // v, checked=True)(x[1:, 270:280])
    for view, index in [
        (x, "2, 277, 3"),
        (x.T, "3, 277, 2"),
        (x[:, :, 3], "2, 277"),
        (x[:, :299, 1:4], "2, 277, 2"),
    ]:
        with pytest.raises(ws.KernelFault, match=rf"In element \[{index}\] of"):
            ws.elementwise(lambda v: 7 // v, checked=True)(view)


@ws.kernel
def rotate(x):
    tile, warp = ws.shared(i32, (2, 3)), ws.warp_in_block()
    Simd[i32, 3].load(x[ws.warp_id()]).store(tile[warp])
    print("before", ws.warp_id())
    ws.barrier()
    Simd[i32, 3].load(tile[1 - warp]).store(x[ws.warp_id()])


@pytest.mark.parametrize("warp", [0, 12_345, 19_999])
def test_a_focus_runs_one_block_in_python_and_the_rest_on_the_emulator(monkeypatch, capsys, warp):
    in_python, run_blocks, x = [], kernels._run_blocks, numbered(20_000, 3)
    monkeypatch.setattr(kernels, "_run_blocks", lambda *args: in_python.append(args[1]) or run_blocks(*args))
    with ws.focus(warp, stop=False):
        rotate[10_000, 2](x)
    assert in_python == [range(warp // 2, warp // 2 + 1)]
    assert capsys.readouterr().out == f"before {warp}\n"
    assert_same_bits(x, numbered(10_000, 2, 3)[:, ::-1].reshape(-1, 3))


def test_a_focus_on_a_row_an_element_or_another_function(capsys):
    def doubled(v):
        print(v)
        return v * 2

    x = numbered(500, 2)
    with ws.focus(321, "doubled", stop=False):
        rotate[200, 2](numbered(400, 3))
        assert_same_bits(ws.jit(doubled)(x), 2 * x)
        assert capsys.readouterr().out == "Simd[i32, 2]([643, 644])\n"
    with ws.focus(700, stop=False):
        assert_same_bits(ws.elementwise(doubled)(x), 2 * x)
        assert capsys.readouterr().out == "Simd[i32, 256]([513, 514, 515, ..., 766, 767, 768])\n"
    with pytest.warns(UserWarning, match="no launch of tripled had a warp 0"), ws.focus(0, "tripled"):
        ws.jit(doubled)(x)
    with pytest.raises(ValueError, match="from 0 up"):
        ws.focus(-1)


SCRIPT = """
import numpy as np, warpsimd as ws

def helper(tile, warp):
    BREAK
    ws.barrier()
    return tile[1 - warp, 0]

@ws.kernel
def swap(x):
    tile, warp = ws.shared(ws.i32, (2, 2)), ws.warp_in_block()
    tile[warp, 0] = x[ws.warp_id()]
    x[ws.warp_id()] = helper(tile, warp)

swap[BLOCKS, 2](x := np.arange(2 * BLOCKS, dtype=np.int32))
print("result", ws.elementwise(lambda v: v + 0)(x)[-2:])
"""


def debugged(tmp_path, blocks, commands, statement="breakpoint()", **settings):
    (script := tmp_path / "script.py").write_text(
        SCRIPT.replace("BLOCKS", str(blocks)).replace("BREAK", statement)
    )
    environment = {
        **os.environ,
        "PYTHONPATH": str(ROOT),
        "WARPSIMD_BACKEND": "python",
        **settings,
    }
    done = subprocess.run(
        [sys.executable, script],
        input="\n".join(commands),
        env=environment,
        capture_output=True,
        text=True,
        timeout=100,
    )
    return done.stdout + done.stderr


def test_pdb_stops_in_each_warp_and_steps_over_a_barrier(tmp_path):
    output = debugged(tmp_path, 1, ["p tile", "until 7", "p 'second', warp", "c", "p 'first', warp", "c"])
    assert "View(tile, i32, shape=(2, 2))\n[[0 --]\n [-- --]]" in output
    assert output.index("('second', 1)") < output.index("('first', 0)") < output.index("result [1 0]")


def test_an_unchanged_program_stops_in_a_chosen_warp(tmp_path):
    commands = ["p 'entered', ws.warp_id()", "c", "until 7", "p np.asarray(tile)[:, 0]", "c"]
    output = debugged(tmp_path, 50_000, commands, WARPSIMD_FOCUS="swap:77776")
    assert "swap()\n-> tile, warp = " in output and "('entered', 77776)" in output
    assert "array([77776, 77777], dtype=int32)" in output and "result [99999 99998]" in output
    assert "Warning" not in output


def test_quitting_ends_the_program_and_a_bad_setting_is_named(tmp_path):
    output = debugged(tmp_path, 5, ["q"], "pass", WARPSIMD_FOCUS="3")
    assert "BdbQuit" in output and "result [" not in output
    assert "WARPSIMD_FOCUS is a warp's number" in debugged(tmp_path, 5, [], "pass", WARPSIMD_FOCUS="swap")


def test_a_breakpoint_on_another_backend_warns_and_goes_on():
    def stops(x):
        breakpoint()
        return x + 1

    with pytest.warns(UserWarning, match='only on the "python" backend'):
        assert_same_bits(ws.jit(stops)(numbered(3)), numbered(3) + 1)


def test_lanes_and_masks_are_shown_with_their_numbers(capsys):
    ws.show(Simd[i32, 10].iota() * 3)
    ws.show(Mask[70].first_n(66))
    assert capsys.readouterr().out.splitlines() == [
        "Simd[i32, 10]",
        "   0 |  0  3  6  9 12 15 18 21",
        "   8 | 24 27",
        "Mask[70], 66 true",
        "   0 |" + " 11111111" * 8,
        "  64 | 11....",
    ]
    ws.jit(lambda v: ws.show(v) or v)(numbered(2))
    assert capsys.readouterr().out == "Simd[i32, 2]([1, 2])\n"


def test_a_view_shows_its_elements_only_where_it_has_them():
    seen = []
    look = ws.kernel(
        lambda x: seen.extend([np.asarray(x.T[::-1, 1:]), np.asarray(x[5:]), repr(x[0].view(ws.bf16))])
    )
    with ws.backend("python"):
        look[1](x := numbered(2, 3))
    assert_same_bits(seen[0], x.T[::-1, 1:])
    assert seen[1].shape == (0, 3) and seen[2].startswith("View(x, bf16, shape=(6,))\n[9.18")
    with pytest.raises(ws.CompileError, match='on the "python" backend'):
        look[1](x)
