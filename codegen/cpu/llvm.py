"""Compiles and loads LLVM's text, through llvmlite."""

import ctypes
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from typing import Any, TypeVar

from warpsimd.codegen import disk_cache
from warpsimd.codegen.cpu.host import PYTHON_FUNCTIONS
from warpsimd.codegen.cpu.target import Target
from warpsimd.errors import Error

OLDEST_LLVMLITE = 0, 50
LEVEL = 2  # of the code generator
# The code is in vectors already, so LLVM's whole pipeline would only double the time to compile it.
PASSES = "sroa", "simplify_cfg", "instruction_combine", "simplify_cfg"

_Output = TypeVar("_Output")


@cache
def _binding() -> Any:
    remedy = "install it with pip install 'warpsimd[cpu]'"
    try:
        import llvmlite.binding
    except ImportError as error:
        raise Error(f'the "cpu" backend needs llvmlite: {remedy}') from error
    if tuple(map(int, llvmlite.__version__.split(".")[:2])) < OLDEST_LLVMLITE:
        raise Error(f'the "cpu" backend needs a newer llvmlite than {llvmlite.__version__}: {remedy}')
    llvmlite.binding.initialize_all_targets()
    llvmlite.binding.initialize_all_asmprinters()
    for name in PYTHON_FUNCTIONS:
        llvmlite.binding.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    return llvmlite.binding


@cache
def host() -> Target:
    """The CPU of this machine. Call it as `llvm.host`: tests replace it to act as another CPU."""
    llvm = _binding()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def _machine(target: Target) -> Any:
    found = _binding().Target.from_triple(target.triple)
    # LLVM would otherwise give AMD's CPUs a branch for each lane of a masked gather.
    features = f"{target.features},+fast-gather" if target.has("avx2") else target.features
    return found.create_target_machine(target.name, features, LEVEL, jit=True)


def _compiled(text: str, machine: Any, emit: Callable[[Any], _Output]) -> _Output:
    """The module is closed before its context. After Ctrl-C, the garbage collector would free it twice."""
    llvm = _binding()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        for name in PASSES:
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(LEVEL)))
        return emit(module)


def assembly(text: str, target: Target) -> str:
    machine = _machine(target)
    return _compiled(text, machine, machine.emit_assembly)


class Loaded:
    """A function that is compiled, or found in the disk cache. It is unloaded with this object."""

    def __init__(self, text: str, target: Target, name: str) -> None:
        llvm, machine = _binding(), _machine(target)
        key = f"LLVM {llvm.llvm_version_info} at level {LEVEL} after {PASSES} for {target}\n{text}"
        # Any other object would crash the process, so its name within the entry says what it was made from.
        member = f"{sha256(key.encode()).hexdigest()}.o"
        (binary,) = disk_cache.fetch(key, [member], lambda: [_compiled(text, machine, machine.emit_object)])
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address(name)
