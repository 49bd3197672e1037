"""`python -m warpsimd`: the versions, the GPUs, and what is missing."""

import platform
import warnings
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import ml_dtypes
import numpy as np

from warpsimd.codegen import disk_cache
from warpsimd.codegen.cuda.nvrtc import version_and_capabilities
from warpsimd.runtime.backends import named_backend
from warpsimd.runtime.diagnose import CuPy, Nvrtc, dotted, problems
from warpsimd.runtime.driver import Driver, find_driver

CUPY_NAMES = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")
ABSENT = "not installed"


def _version(package: str) -> str | None:
    """The installed version of a package, which is found without importing it."""
    with suppress(Exception):  # a package with damaged metadata counts as not installed
        return metadata.version(package)
    return None


def _find_cupy() -> CuPy:
    found = CuPy({name: version for name in CUPY_NAMES if (version := _version(name))})
    try:
        with warnings.catch_warnings(action="ignore"):  # the report itself covers two CuPys at once
            import cupy
        release, cuda = int(cupy.__version__.split(".")[0]), cupy.cuda.driver.get_build_version() // 1000
        found = found._replace(release=release, cuda=cuda)
        cupy.cuda.runtime.getDeviceCount()
    except Exception as error:  # a broken install can raise anything
        cause = error.__cause__ or error  # CuPy wraps it in a page of advice
        return found._replace(error=" ".join(f"{type(cause).__name__}: {cause}".split()))
    return found


def _find_nvrtc() -> Nvrtc | None:
    with suppress(Exception):
        return Nvrtc(*version_and_capabilities())
    return None


def _report_rows(driver: Driver | None, cupy: CuPy, nvrtc: Nvrtc | None) -> Iterator[tuple[str, str]]:
    yield "warpsimd", f"{_version('warpsimd') or ABSENT}, in {Path(__file__).parent}"
    yield "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    yield "NumPy", np.__version__
    yield "ml_dtypes", ml_dtypes.__version__
    yield "CuPy", ", ".join(f"{version} ({name})" for name, version in cupy.packages.items()) or ABSENT
    yield "cuda-bindings", _version("cuda-bindings") or ABSENT
    yield "NVRTC", dotted(nvrtc.version) if nvrtc else ABSENT
    yield "llvmlite", _version("llvmlite") or f'{ABSENT}; only the "cpu" backend needs it'
    for name in ("torch", "JAX"):
        if version := _version(name):
            yield name, version
    yield "Driver", f"CUDA {dotted(driver.cuda) if driver.cuda else 'unknown'}" if driver else ABSENT
    if driver and driver.gpus:
        for index, gpu in enumerate(driver.gpus):
            yield f"GPU {index}", f"{gpu.name}, sm_{gpu.capability}, {gpu.memory_bytes / 2**30:.1f} GiB"
    else:
        yield "GPU", "none"
    if backend := named_backend():
        yield "Backend", f"{backend}, from WARPSIMD_BACKEND"
    else:
        yield "Backend", "emulator" if cupy.error else "cuda, and the emulator for NumPy arrays"
    yield "Cache", str(disk_cache.location())


def main() -> None:
    found = find_driver(), _find_cupy(), _find_nvrtc()
    for name, value in _report_rows(*found):
        print(f"{name:15}{value}")
    print()
    print("\n".join(problems(*found)) or "Nothing is missing.")


if __name__ == "__main__":
    main()
