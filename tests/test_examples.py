import doctest
import re
import runpy
from pathlib import Path

import pytest

import warpsimd as ws

ROOT = Path(__file__).parent.parent
EXAMPLES = sorted({*ROOT.glob("examples/*.py")} - {ROOT / "examples/mnist.py"})  # test_mnist.py runs that one


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_each_example_checks_its_own_answer(path, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{x}.md"
            for x in ("language", "control-flow", "memory", "running", "tensors", "tensor-cores")
        ),
    ],
)
def test_the_code_in_the_docs(page):
    failed, attempted = doctest.testfile(str(ROOT / page), module_relative=False, encoding="utf-8")
    assert attempted
    assert not failed


def test_the_docs_name_everything_public_and_nothing_else():
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    methods = {name for cls in (ws.Simd, ws.Mask, ws.View) for name in dir(cls) if not name.startswith("_")}
    assert {*methods, *ws.__all__} - set(re.findall(r"\w+", " ".join(re.findall("`.+?`", text)))) == set()
    assert set(re.findall(r"\bws\.(\w+)", text)) - {*ws.__all__, "experimental", "kernels"} == set()
    assert set(re.findall(r"`[vV]\.(\w+)", text)) - methods == set()
