"""Sets up .venv with all that is needed, then runs the main example or the tests. It needs only Python."""

import argparse
import ctypes
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
COMMANDS = {
    "example": ["examples/relu_dot.py"],
    "test": ["-m", "pytest", "-q", "-n", "auto", "--compile-for", "sm_80,sm_90"],
}


def gpu_extra() -> str | None:
    """The extra that matches this machine's NVIDIA driver, if it has a GPU."""
    try:
        driver, version = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"), ctypes.c_int()
    except OSError:
        return None
    if driver.cuInit(0) or driver.cuDriverGetVersion(ctypes.byref(version)) or version.value < 12000:
        return None
    return "cuda13" if version.value >= 13000 else "cuda12"


def install(command: str) -> None:
    extras = [gpu_extra() or "nvrtc", "dev"] if command == "test" else list(filter(None, [gpu_extra()]))
    stamp, wanted = VENV / f"installed-for-{command}", f"{extras}\n{(ROOT / 'pyproject.toml').read_text()}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing warpsimd into {VENV} ...", flush=True)
    venv.create(VENV, with_pip=True)
    project = f".[{','.join(extras)}]" if extras else "."
    subprocess.run([PYTHON, "-m", "pip", "install", "-q", "-e", project], cwd=ROOT, check=True)
    stamp.write_text(wanted)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("more", nargs=argparse.REMAINDER, help="passed on to pytest")
    arguments = parser.parse_args()
    install(arguments.command)
    return subprocess.run([PYTHON, *COMMANDS[arguments.command], *arguments.more], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
