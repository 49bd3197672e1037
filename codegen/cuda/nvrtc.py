"""Compiles CUDA C with NVRTC, which needs no GPU. CuPy's own compile path would flush subnormals."""

import re
from functools import cache, lru_cache
from typing import Any, NamedTuple

from warpsimd.codegen import disk_cache
from warpsimd.errors import Error

OPTIONS = ("--std=c++17", "--fmad=false", "-lineinfo", "--ptxas-options=-v")
FIRST_WITH_A_CACHE = 12, 9  # the first version of NVRTC that has a cache of its own
OLDEST_CARD = 75  # the lowest compute capability that is supported
OUTPUTS = ("CUBIN", "PTX", "ProgramLog")


class Binary(NamedTuple):
    """What NVRTC makes of a kernel. The last two figures are for each thread."""

    cubin: bytes
    ptx: str
    registers: int
    spilled_bytes: int


@cache
def _nvrtc() -> tuple[Any, tuple[int, int]]:
    """Returns NVRTC's bindings and its version. They are optional, so they are imported on first use."""
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise Error(
            "compiling to CUDA needs NVRTC: install warpsimd with its cuda13 or cuda12 extra, or with the "
            f"nvrtc extra on a machine with no GPU ({error})"
        ) from error
    return nvrtc, (major, minor)


def has_nvrtc() -> bool:
    try:
        _nvrtc()
    except Error:
        return False
    return True


def version_and_capabilities() -> tuple[tuple[int, int], list[int]]:
    """Returns NVRTC's version, and the compute capabilities that it can compile for."""
    nvrtc, version = _nvrtc()
    return version, nvrtc.nvrtcGetSupportedArchs()[1]


def too_old(capability: int) -> str:
    return f"sm_{capability} is too old, as warpsimd needs sm_{OLDEST_CARD} (Turing) or later"


def _number(arch: str) -> int | None:
    return int(match[1]) if (match := re.fullmatch(r"sm_(\d+)[af]?", str(arch))) else None


def capability_of(arch: str) -> int:
    """Returns 90 for "sm_90" or "sm_90a", and so on. An unsupported architecture is a ValueError."""
    supported = [n for n in version_and_capabilities()[1] if n >= OLDEST_CARD]
    if (capability := _number(arch)) is not None and capability in supported:
        return capability
    reason = f": {too_old(capability)}" if capability and capability < OLDEST_CARD else ""
    raise ValueError(f"arch is one of {', '.join(f'sm_{n}' for n in supported)}, not {arch!r}{reason}")


def _require_supported(capability: int) -> None:
    if capability < OLDEST_CARD:
        raise Error(f"a card of {too_old(capability)}: use a newer one, or set WARPSIMD_BACKEND=emulator")
    (major, minor), supported = version_and_capabilities()
    if capability not in supported:
        raise Error(
            f"NVRTC {major}.{minor} cannot compile for sm_{capability}: "
            "`python -m warpsimd` gives the command that installs one that can"
        )


@lru_cache(maxsize=256)
def compile_cuda(source: str, arch: str) -> Binary:
    """Compiles a kernel, unless it is in this process's cache or in the one on disk."""
    if capability := _number(arch):
        _require_supported(capability)
    nvrtc, version = _nvrtc()
    # NVRTC's own cache is off because a hit drops the log, which is where the register count comes from.
    no_cache = ("--no-cache",) if version >= FIRST_WITH_A_CACHE else ()
    options = (f"-arch={arch}", *OPTIONS, *no_cache)
    key = repr((source, options, version))
    cubin, ptx, log = disk_cache.fetch(key, OUTPUTS, lambda: _run(nvrtc, source, options))
    registers = int(re.findall(rb"Used (\d+) registers", log)[0])
    spilled_bytes = sum(map(int, re.findall(rb"(\d+) bytes spill stores", log)))
    return Binary(cubin, ptx.rstrip(b"\0").decode(errors="replace"), registers, spilled_bytes)


def _run(nvrtc: Any, source: str, options: tuple[str, ...]) -> list[bytes]:
    """Calls NVRTC, and returns each of `OUTPUTS`."""
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])

    def output(kind: str) -> bytes:
        buffer = bytes(getattr(nvrtc, f"nvrtcGet{kind}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{kind}")(program, buffer)
        return buffer

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if status:
            log = output("ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise Error(f"NVRTC refused the generated code:\n{log}")
        return [output(kind) for kind in OUTPUTS]
    finally:
        nvrtc.nvrtcDestroyProgram(program)
