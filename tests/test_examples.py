import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_each_example_checks_its_own_answer(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out
