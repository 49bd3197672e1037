"""A pytest plugin that draws the seeds of a test run from the commit, and prints them."""

import os
import subprocess
from functools import cache
from pathlib import Path

VARIABLE = "WARPSIMD_FIRST_SEED"


@cache
def first_seed():
    if given := os.environ.get(VARIABLE):
        return int(given)
    try:
        command = ["git", "rev-parse", "HEAD"]
        return int(subprocess.run(command, cwd=Path(__file__).parent, capture_output=True).stdout[:8], 16)
    except (OSError, ValueError):  # There is no git, or no commit.
        return 0


def pytest_configure():
    os.environ[VARIABLE] = str(first_seed())  # xdist's workers inherit it, even if HEAD moves meanwhile.


def pytest_terminal_summary(terminalreporter):
    reports = [x for outcome in ("passed", "failed") for x in terminalreporter.stats.get(outcome, [])]
    if used := dict(value for x in reports for name, value in x.user_properties if name == "random_programs"):
        listed = ", ".join(f"{kind} {seeds}" for kind, seeds in sorted(used.items()))
        terminalreporter.write_line(f"random programs ({VARIABLE}={first_seed()} repeats them): {listed}")
