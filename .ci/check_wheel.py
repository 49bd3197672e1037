"""Fails unless the wheel holds exactly the three source folders, all under `warpsimd`."""

import subprocess
import sys
import tempfile
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = {"warpsimd": "warpsimd", "codegen": "warpsimd/codegen", "kernels": "warpsimd/kernels"}

expected = {
    f"{package}/{path.relative_to(ROOT / folder).as_posix()}"
    for folder, package in PACKAGES.items()
    for path in (ROOT / folder).rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
}
with tempfile.TemporaryDirectory() as output:
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", output, ROOT], check=True, stdout=subprocess.DEVNULL
    )
    with ZipFile(next(Path(output).glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
if packed != expected:
    sys.exit(f"the wheel lacks {sorted(expected - packed)} and should not hold {sorted(packed - expected)}")
