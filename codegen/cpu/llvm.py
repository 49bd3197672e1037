"""Compiles and loads LLVM's text, through llvmlite."""

import ctypes
from functools import cache
from typing import Any

from warpsimd.codegen import disk_cache
from warpsimd.codegen.cpu.host import PYTHON_FUNCTIONS
from warpsimd.codegen.cpu.target import Target
from warpsimd.errors import Error

OLDEST_LLVMLITE = 0, 50
LEVEL = 2  # of the code generator
# The code is in vectors already, so LLVM's whole pipeline would only double the time to compile it.
PASSES = "sroa", "simplify_cfg", "instruction_combine", "simplify_cfg"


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
    return found.create_target_machine(target.name, target.features, LEVEL, jit=True)


def _optimised(text: str, machine: Any) -> Any:
    llvm = _binding()
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    for name in PASSES:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(LEVEL)))
    return module


def assembly(text: str, target: Target) -> str:
    machine = _machine(target)
    return machine.emit_assembly(_optimised(text, machine))


class Loaded:
    """A function that is compiled, or found in the disk cache. It is unloaded with this object."""

    def __init__(self, text: str, target: Target, name: str) -> None:
        llvm, machine = _binding(), _machine(target)
        key = f"LLVM {llvm.llvm_version_info} at level {LEVEL} after {PASSES} for {target}\n{text}"
        (binary,) = disk_cache.fetch(
            key, ["object"], lambda: [machine.emit_object(_optimised(text, machine))]
        )
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address(name)
