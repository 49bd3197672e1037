"""NVIDIA's compute-sanitizer finds nothing in the code that the compiler adds for warps to share a row."""

import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.real_gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_wide_rows_are_clean(tool):
    # CuPy asks the driver for functions that it may lack, and each refusal would count as an error.
    sanitizer = ["compute-sanitizer", f"--tool={tool}", "--report-api-errors=no", "--error-exitcode=1"]
    tests = ["tests/codegen/test_wide_rows.py", "-m", "gpu", "-k", "reductions_and_lanes", "--require-gpu"]
    command = [*sanitizer, sys.executable, "-m", "pytest", *tests]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if "Device not supported" in done.stdout:
        pytest.skip("compute-sanitizer cannot attach to this GPU")
    assert done.returncode == 0, done.stdout + done.stderr
