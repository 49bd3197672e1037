import doctest
import inspect
import os
import re
import runpy
import subprocess
import sys
from contextlib import nullcontext

import pytest

import warpsimd as ws
from tests.support import ROOT

TESTED_APART = "gpt2", "mnist"
EXAMPLES = sorted(path for path in ROOT.glob("examples/*.py") if path.stem not in TESTED_APART)


def optional_imports(path):
    """Returns the libraries that an example imports and that may not be installed."""
    return re.findall(r"^(?:import|from) (torch|dask|distributed)\b", path.read_text("utf-8"), re.MULTILINE)


def example_runs():
    """Yields two runs of each example: one under the sanitizer, and one on the GPU."""
    for path in EXAMPLES:
        mark = pytest.mark.real_gpu if "torch" in optional_imports(path) else pytest.mark.gpu
        yield pytest.param(path, "sanitizer", id=f"{path.name}-sanitizer")
        yield pytest.param(path, "gpu", id=f"{path.name}-gpu", marks=mark)


@pytest.mark.parametrize(("path", "place"), [*example_runs()])
def test_each_example_checks_its_own_answer(path, place, capsys, monkeypatch, tmp_path):
    for library in optional_imports(path):
        pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ws, "has_gpu", lambda: place == "gpu")
    with ws.sanitize(nan=True) if place == "sanitizer" else nullcontext():
        runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("name", ["compaction", "hash_table", "mandelbrot", "moe_routing", "nbody", "spmv"])
def test_examples_compiled_for_the_cpu(name, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ws, "backend", lambda _, select=ws.backend: select("cpu"))
    runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
    assert capsys.readouterr().out


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
WITH_CODE = [page for page in PAGES if "\n>>> " in page.read_text(encoding="utf-8")]


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.name)
def test_the_code_in_the_docs(page):
    if page.stem in ("autograd", "interop"):
        pytest.importorskip("torch")
    failed, attempted = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert attempted
    assert not failed


def anchors(page):
    """Returns the anchors that GitHub gives to a page's headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_in_the_docs(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            assert anchor in anchors(target)


TOP_FOLDERS = ".ci", "benchmarks", "codegen", "docs", "examples", "kernels", "tests", "tools", "warpsimd"
REPOSITORY_PATH = re.compile(rf"(?<![\w/.])(?:{'|'.join(map(re.escape, TOP_FOLDERS))})/[\w/.*-]*")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_paths_in_the_docs_exist(page):
    """Covers any path that starts at the repository's root: in prose, in a link's text or in a command."""
    paths = {path.rstrip("./") for path in REPOSITORY_PATH.findall(page.read_text(encoding="utf-8"))}
    assert sorted(path for path in paths if not any(ROOT.glob(path))) == []


def test_the_docs_name_everything_public_and_nothing_else():
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    methods = {name for cls in (ws.Simd, ws.Mask, ws.View) for name in dir(cls) if not name.startswith("_")}
    assert {*methods, *ws.__all__} - set(re.findall(r"\w+", " ".join(re.findall("`.+?`", text)))) == set()
    modules = {"experimental", "kernels", "random", "torch"}
    assert set(re.findall(r"\bws\.(\w+)", text)) - {*ws.__all__, *modules} == set()
    assert set(re.findall(r"`[vV]\.(\w+)", text)) - methods == set()


@pytest.mark.parametrize("page", ["language", "memory"])
def test_the_tables_give_parameters_their_real_names(page):
    text = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
    first_cells = " ".join(re.findall(r"^\| .*? \|", text, re.MULTILINE))
    calls = re.findall(r"(\w+)\(([^()]+)\)`", first_cells)
    assert calls
    for name, shown in calls:
        if function := next(
            (getattr(x, name) for x in (ws, ws.Simd, ws.Mask, ws.View) if name in dir(x)), None
        ):
            real = [x for x in inspect.signature(function).parameters if x != "self"]
            given = [x.strip("* ").partition("=")[0] for x in shown.split(",")]
            assert given == real[: len(given)], name


@pytest.mark.slow
def test_the_walk_through_in_the_debugging_page(tmp_path):
    """Applies each diff, runs each command, and types what follows `(Pdb)`."""
    page, script = (ROOT / "docs/debugging.md").read_text(encoding="utf-8"), tmp_path / "transpose.py"
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    for kind, text in blocks:
        if kind == "python":
            script.write_text(text)
        elif kind == "diff":
            old, new = ("".join(re.findall(rf"^\{sign}(.*\n)", text, re.MULTILINE)) for sign in "-+")
            assert old in script.read_text()
            script.write_text(script.read_text().replace(old, new))
        else:
            command, _, shown = text.removeprefix("$ ").partition("\n")
            settings = dict(re.findall(r"(\w+)=(\S+)", command), PYTHONPATH=str(ROOT), PYTHONUNBUFFERED="1")
            typed = "".join(re.findall(r"^\(Pdb\) (.*\n)", shown, re.MULTILINE))
            printed = subprocess.run(
                [sys.executable, script],
                input=typed,
                env=os.environ | settings,
                text=True,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            ).stdout.replace(f"{tmp_path}{os.sep}", "")
            printed = re.sub(r"^ +~+\^+\n", "", printed, flags=re.MULTILINE)  # Python 3.13 underlines calls
            shown = re.sub(r"^\(Pdb\) .*\n", "(Pdb) ", shown, flags=re.MULTILINE)
            assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed
    assert [kind for kind, _ in blocks].count("console") == 6
