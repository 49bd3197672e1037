"""Fails if a folder imports from a layer that it should not know."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

import warpsimd

ROOT = Path(__file__).resolve().parent.parent
IR = [
    "builder",
    "dtypes",
    "errors",
    "footprints",
    "ir",
    "meanings",
    "memory",
    "ops",
    "packing",
    "prune",
    "rebuild",
    "rounding",
    "simplify",
    "steps",
    "tensor_cores",
    "tile_memory",
    "verify",
]
IR_MODULES = [f"warpsimd.{name}" for name in IR]
PUBLIC = [f"warpsimd.{name}" for name in warpsimd.__all__]
PUBLIC += [f"warpsimd.experimental.{name}" for name in warpsimd.experimental.__all__]

# For each group of files, the parts of the project that it may import.
ALLOWED = {
    **{f"warpsimd/{name}.py": IR_MODULES for name in [*IR, "emulator"]},
    "codegen/*.py": [*IR_MODULES, "warpsimd.codegen"],
    "kernels/*.py": [*PUBLIC, "warpsimd.kernels"],
    "examples/*.py": [*PUBLIC, "warpsimd.kernels", "warpsimd.torch"],
}


def imported_names(path: Path) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = "warpsimd.<relative>" if node.level else node.module
            yield from ((node.lineno, f"{package}.{alias.name}") for alias in node.names)


def violations() -> Iterator[str]:
    for pattern, allowed in ALLOWED.items():
        for path in ROOT.glob(pattern):
            for line, name in imported_names(path):
                is_ours = name.partition(".")[0] in ("warpsimd", "codegen", "kernels")
                is_public_api = name == "warpsimd" and PUBLIC[0] in allowed
                if is_ours and not is_public_api and not any(f"{name}.".startswith(f"{x}.") for x in allowed):
                    yield f"{path.relative_to(ROOT)}:{line}: may not import {name}"


if __name__ == "__main__":
    sys.exit("\n".join(violations()) or None)
