"""Sets up .venv, then runs the main example, the linters or the tests. It needs only Python."""

import argparse
import os
import runpy
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
RUFF = [["ruff", "check", "--quiet"], ["ruff", "format", "--check", "--quiet"]]
PYTEST = ["python", "-m", "pytest", "-q", "-n", "auto", "--compile-for", "sm_90,sm_80"]
# The steps of each command. Further arguments go to the last step.
COMMANDS = {
    "example": [["python", "examples/relu_dot.py"]],
    "lint": [*RUFF, ["lint-imports"], ["mypy"]],
    "test": [*RUFF, [*PYTEST, "--quick"]],
    "test-all": [PYTEST],
}
HELP = """\
example:  runs the main example
lint:     runs ruff, import-linter and mypy
test:     runs ruff, then a sample of every test file's cases, or all of those that a path or -k names
test-all: runs every test, and installs torch, JAX, CuPy and transformers for them"""


def gpu_extras() -> list[str]:
    """Gives the extra that matches this machine's NVIDIA driver and GPUs, or none if it has no usable GPU."""
    module = runpy.run_path(
        str(ROOT / "warpsimd/runtime/driver.py")
    )  # importing the package would need NumPy
    driver = module["find_driver"]()
    has_card = driver and any(gpu.capability >= module["OLDEST_CARD"] for gpu in driver.gpus)
    is_usable = has_card and driver.cuda[0] >= module["OLDEST_CUDA"]
    return [f"cuda{driver.fitting_cuda()}"] if is_usable else []


def extras_for(command: str) -> list[str]:
    gpu = gpu_extras()
    return {
        "example": gpu,
        "lint": [*(gpu or ["nvrtc"]), "dev"],
        "test": [*(gpu or ["nvrtc"]), "dev"],
        "test-all": [*(gpu or ["nvrtc", "cuda13"]), "dev", "frameworks"],  # some tests use CuPy with no GPU
    }[command]


def install(command: str) -> None:
    extras = extras_for(command)
    stamp, wanted = VENV / f"installed-for-{command}", f"{extras}\n{(ROOT / 'pyproject.toml').read_text()}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing warpsimd into {VENV} ...", flush=True)
    if not shutil.which("pip", path=PROGRAMS):  # An active environment cannot be created again.
        venv.create(VENV, with_pip=True)
    project = f".[{','.join(extras)}]" if extras else "."
    subprocess.run([PROGRAMS / "python", "-m", "pip", "install", "-q", "-e", project], cwd=ROOT, check=True)
    stamp.write_text(wanted)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=COMMANDS, help=HELP)
    parser.add_argument("more", nargs=argparse.REMAINDER, help="passed on to pytest")
    arguments = parser.parse_args()
    install(arguments.command)
    *checks, last = COMMANDS[arguments.command]
    for program, *options in [*checks, [*last, *arguments.more]]:
        if status := subprocess.run([PROGRAMS / program, *options], cwd=ROOT).returncode:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
