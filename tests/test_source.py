"""Control flow needs a function's source, wherever it was typed."""

import importlib.util
import linecache
import subprocess
import sys

import numpy as np
import pytest

import warpsimd as ws

CLAMP = """\
import numpy as np, warpsimd as ws
@ws.jit
def clamp(x):
    for _ in range(2):
        x = x * 2
    if x.reduce_sum() > 10:
        x = ws.sort(-x)
    return x
"""
X, CLAMPED = np.int32([[1, 1], [1, 2]]), [[4, 4], [-8, -4]]


def run_python(pytestconfig, *arguments):
    return subprocess.check_output([sys.executable, *arguments], cwd=pytestconfig.rootpath, text=True)


def test_python_dash_c(pytestconfig):
    script = CLAMP + f"print(clamp(np.int32({X.tolist()})).tolist())"
    assert run_python(pytestconfig, "-c", script, "an argument") == f"{CLAMPED}\n"


def test_notebook_cells(pytestconfig, monkeypatch, tmp_path):
    """Jupyter's kernel is this shell."""
    pytest.importorskip("IPython")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = [CLAMP.replace("@", "%time pass\n@"), f"print(clamp(np.int32({X.tolist()})).tolist())"]
    script = (
        "from IPython import InteractiveShell\n"
        f"for cell in {cells}: InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()"
    )
    assert run_python(pytestconfig, "-c", script).splitlines()[-1] == str(CLAMPED)


def test_exec_works_while_the_control_flow_is_constant():
    exec(CLAMP.replace("x.reduce_sum()", "len(x)"), names := {})
    assert names["clamp"](X).tolist() == (4 * X).tolist()


def test_exec_names_a_way_out_that_works(monkeypatch):
    exec(CLAMP, names := {})
    with pytest.raises(
        ws.CompileError, match=r"clamp\(\) runs as plain Python.*source cannot be found.*linecache"
    ):
        names["clamp"](X)
    monkeypatch.setitem(linecache.cache, "<clamp>", (len(CLAMP), None, CLAMP.splitlines(True), "<clamp>"))
    exec(compile(CLAMP, "<clamp>", "exec"), names)
    assert names["clamp"](X).tolist() == CLAMPED


def test_print_without_source_is_refused():
    with pytest.raises(ws.CompileError, match="source cannot be found"):
        ws.jit(eval("lambda x: print(x) or x"))(X)


@pytest.mark.parametrize(("old", "new"), [("> 10", "< 10"), ("* 2", "* 3"), ("    return", "        return")])
def test_a_file_edited_since_its_import_is_never_compiled(tmp_path, old, new):
    (path := tmp_path / "edited.py").write_text(CLAMP)
    spec = importlib.util.spec_from_file_location("edited", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    path.write_text(CLAMP.replace(old, new))
    with pytest.raises(ws.CompileError, match=r"no longer matches.*reload"):
        module.clamp(X)


@pytest.mark.parametrize(("old", "new"), [("-x", "~x"), ("> 0", "< 0"), ("n is", "n in")])
def test_an_edited_assert_or_operator_is_noticed_too(tmp_path, old, new):
    text = "def f(x, n):\n    assert x[0] > 0\n    return -x if x[0] > 1 or n is None else x\n"
    (path := tmp_path / "edited.py").write_text(text.replace(old, new))
    exec(compile(text, str(path), "exec"), names := {})
    with pytest.raises(ws.CompileError, match=r"no longer matches.*reload"):
        ws.jit(names["f"])(X, None)


def test_lambdas_on_one_line_are_told_apart():
    up, down = (lambda x, n: x + 1 if n else x), (lambda x, n: x - 1 if n else x)
    assert (ws.jit(up)(X, 1) - ws.jit(down)(X, 1) == 2).all()
