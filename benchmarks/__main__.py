"""Prints one table for each group of workloads. A ratio is the fastest peer's time divided by ours.

The Target columns give the least ratio that each workload must keep, and whether this run met it.
"""

import argparse
import platform
import shutil
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

from tabulate import tabulate

import warpsimd as ws
from benchmarks import emulator, sanitizer

PACKAGES = (
    "llvmlite",
    "numba",
    "numpy",
    "torch",
    "transformers",
    "triton",
    "cupy-cuda13x",
    "cupy-cuda12x",
    "nvidia-cuda-nvrtc",
)


def show(rows: list[dict[str, str]]) -> None:
    if rows:
        print(f"\n{tabulate(rows, headers='keys', tablefmt='github', disable_numparse=True)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run only the workloads whose name has this text")
    parser.add_argument("--plots", type=Path, default=".", help="the folder for the plots")
    parser.add_argument("--seed", type=int, default=0, help="the seed from which a sweep draws its shapes")
    parser.add_argument("--shapes", type=int, default=40, help="how many shapes a sweep draws")
    options = parser.parse_args()
    if options.shapes < 1:
        parser.error("--shapes must be at least 1")
    only = options.only

    versions = sorted({f"{x.name} {x.version}" for x in distributions() if x.name in PACKAGES})
    print(", ".join([f"Python {platform.python_version()}", *versions]))
    if ws.has_gpu():
        from benchmarks import accuracy, algorithms, counters, gpu_timing, user_functions

        copy_speed = gpu_timing.copy_speed()
        print(f"{gpu_timing.card_name()}: a device copy moves {copy_speed:,.0f} GB/s")
        show([gpu_timing.measure(case) for case in user_functions.CASES if only in case.name])
        show([algorithms.measure(name) for name in algorithms.WORKLOADS if only in name])
        show([accuracy.measure(name) for name in accuracy.REFERENCES if only in accuracy.NAME.format(name)])
        show(counters.measure() if only in counters.NAME and shutil.which("ncu") else [])
        if find_spec("torch") and find_spec("triton"):
            from benchmarks import host_side, launches, matmul, random_numbers, tensor_ops, widths
            from benchmarks.sweeps import families, harness, jit_rows

            show([measure(name) for name, measure in random_numbers.WORKLOADS.items() if only in name])
            show(jit_rows.first_calls() if only in jit_rows.FIRST_CALL else [])
            chosen = [family for family in families.FAMILIES if only in f"sweep: {family.name}"]
            for table in harness.sweep(chosen, options.seed, options.shapes, options.plots / "sweeps.png"):
                show(table)
            for workloads in host_side.WORKLOADS, launches.WORKLOADS:
                show([row for name, rows in workloads.items() if only in name for row in rows()])
            show([*launches.memory_growth()] if only in launches.MEMORY else [])
            show([tensor_ops.measure(case) for case in tensor_ops.CASES if only in f"kernels: {case.name}"])
            if only in widths.NAME:
                show(widths.as_rows(speeds := widths.measure()))
                widths.plot(speeds, copy_speed, options.plots / "widths.png")
            show([matmul.measure(case) for case in matmul.CASES if only in f"matmul: {case.name}"])
            if only in matmul.SQUARES:
                show(squares := matmul.squares())
                matmul.plot(squares, options.plots / "squares.png")
        if only in "gpt2" and find_spec("torch") and find_spec("transformers"):
            from benchmarks import gpt2

            show([gpt2.measure()])
    else:
        print("There is no GPU, so only the CPU's backends are measured.")
    if all(map(find_spec, ("llvmlite", "numba", "torch"))):
        from benchmarks import cpu

        show(cpu.speeds([name for name in cpu.CASES if only in name]))
        show(cpu.first_calls() if only in cpu.FIRST_CALLS else [])
        show([cpu.two_cores()] if only in cpu.TWO_CORES else [])
    show([sanitizer.measure(name) for name in sanitizer.WORKLOADS if only in f"sanitizer: {name}"])
    cases = [case for case in emulator.CASES if only in case.name]
    show([emulator.speed(case) for case in cases])
    show([emulator.memory(case, backend) for case in cases for backend in ("emulator", "lowered")])


if __name__ == "__main__":
    main()
