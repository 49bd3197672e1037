"""What `.compile()` returns."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from warpsimd.codegen.cuda.launcher import Interface, with_launcher
from warpsimd.codegen.cuda.nvrtc import compile_cuda
from warpsimd.codegen.cuda.text import identifier
from warpsimd.codegen.lowering.lower import Lowered
from warpsimd.errors import Error

KEYWORDS_OF_C_ALONE = ("restrict", "typeof", "typeof_unqual")


@dataclass(frozen=True)
class Compiled:
    """A kernel at each stage on its way to the GPU.

    `ir` is the trace, `lowered` the same with one element in each lane, and `cuda`, `ptx` and `cubin` follow
    from that. `registers` and `spilled_bytes` are for each lane, as ptxas reports them.
    """

    ir: str = field(repr=False)
    lowered: str = field(repr=False)
    cuda: str = field(repr=False)
    ptx: str = field(repr=False)
    cubin: bytes = field(repr=False)
    registers: int
    spilled_bytes: int
    _kernel: Lowered = field(repr=False, compare=False)
    _interface: Interface = field(repr=False, compare=False)
    _arch: str = field(repr=False, compare=False)

    def save(self, path: str | os.PathLike[str], *, name: str | None = None) -> None:
        """Writes a .cu file with the kernel and a C function that launches it. An existing file is replaced.

        The function is called `name`, or by default `launch_` and the kernel's name. It is a ValueError if
        the kernel has `checked=True`, or if `name` is not an ASCII identifier that starts with a letter, or
        already has a meaning in C, C++ or CUDA.
        """
        function, path = self._kernel.function, Path(path)
        if function.checked:
            raise ValueError(
                f"{function.name} has checked=True, but its C function could not report a fault: "
                "compile it without that option to save it"
            )
        if name is None:
            name = f"launch_{identifier(function.name)}"
        elif not (isinstance(name, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name)):
            raise ValueError(f"`name` is an ASCII letter, then letters, digits and underscores, not {name!r}")
        elif _is_reserved(name, self._arch):
            raise ValueError(f"`name` cannot be {name!r}, which already has a meaning in C, C++ or CUDA")
        path.write_text(with_launcher(self._kernel, self._interface, self._arch, name, path.name), "ascii")


@dataclass(frozen=True)
class CompiledForCpu:
    """A kernel as the "cpu" backend compiles it for this machine.

    `ir` is the trace, `llvm` its translation before LLVM optimises it, and `assembly` the result.
    """

    ir: str = field(repr=False)
    llvm: str = field(repr=False)
    assembly: str = field(repr=False)


def _is_reserved(name: str, arch: str) -> bool:
    """Tries the name on NVRTC, which knows C++'s keywords and built-in functions such as `exp`."""
    try:
        compile_cuda(f'extern "C" __global__ void {name}(void*) {{}}', arch)
    except Error:
        return True
    return name in KEYWORDS_OF_C_ALONE
