"""`ws.explain`, which reports what a call costs, line by line, with no GPU."""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path, PurePath

from warpsimd.codegen.cuda.nvrtc import has_nvrtc
from warpsimd.debug.costs import pages
from warpsimd.debug.costs.counting import CostCounter, Line
from warpsimd.ir.function import Function
from warpsimd.ir.hardware import HOPPER
from warpsimd.ir.text import format_function
from warpsimd.launch.on_copies import call_on_copies
from warpsimd.launch.program import LoweredProgram
from warpsimd.runtime.backends import Watcher

HEADINGS = "Line", "Sectors", "Needed", "Shared passes", "Conflicts", "Idle lanes", "Shuffles"


@dataclass(repr=False)
class KernelCosts:
    """The costs of one compiled kernel. It prints as a table of the lines that cost anything, with notes.

    Attributes:
        name: The name of the function. One that was traced or lowered in several ways has a report for each.
        launches: How many times the call launched it. The counts of `lines` are totals over those launches.
        lines: Each source line that made an op, in order, with those of the kernel's own file first.
        shared_bytes: The shared memory that each block takes.
        registers: The registers that each thread takes on sm_90, or None if NVRTC is not installed.
        spilled_bytes: The bytes of registers that each thread spills on sm_90, or None likewise.
        ir: The IR as it was traced.
        cuda: The generated CUDA C.
    """

    name: str
    launches: int
    lines: list[Line]
    shared_bytes: int
    registers: int | None
    spilled_bytes: int | None
    ir: str
    cuda: str

    def _summary(self) -> str:
        facts = [
            pages.plural(self.launches, "launch", "launches"),
            f"{self.shared_bytes:,} bytes of shared memory",
            "registers unknown without NVRTC" if self.registers is None else f"{self.registers} registers",
        ]
        if self.spilled_bytes:
            facts.append(f"{self.spilled_bytes} bytes spilled")
        return f"{self.name}: {', '.join(facts)}"

    def _cells(self, line: Line) -> list[str]:
        """Returns a line's row of the table, in the order of `HEADINGS`. A figure of zero is left blank."""

        def count(number: int) -> str:
            return f"{number:,}" if number else ""

        has_several_files = len({x.file for x in self.lines}) > 1
        return [
            f"{PurePath(line.file).name}:{line.line}" if has_several_files else str(line.line),
            count(line.sectors),
            count(line.sectors_needed),
            count(line.shared_passes),
            count(line.bank_conflicts),
            f"{line.idle_lanes:.0%}" if line.idle_lanes >= 0.005 else "",
            count(line.shuffles),
        ]

    def __repr__(self) -> str:
        rows = [([*HEADINGS], "Source"), *((self._cells(x), x.source) for x in self.lines)]
        rows = [(cells, source) for cells, source in rows if any(cells[1:])]
        widths = [max(map(len, column)) for column in zip(*(cells for cells, _ in rows), strict=True)]
        table = ("  ".join([*map(str.rjust, cells, widths), source]) for cells, source in rows)
        notes = (f"{PurePath(x.file).name}:{x.line}: {note}" for x in self.lines for note in x.notes)
        return "\n".join([self._summary(), *table, *notes])


@dataclass(repr=False)
class Report:
    """What `ws.explain` returns. It prints as a table for each kernel, and shows as an HTML page in Jupyter.

    Attributes:
        kernels: The costs of each kernel, in the order of their first launches. It is empty if none ran.
    """

    kernels: list[KernelCosts]

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self.kernels)) or "no kernel was launched"

    def _repr_html_(self) -> str:
        sections = (
            pages.section(
                x._summary(), HEADINGS[1:], [(line, x._cells(line)) for line in x.lines], x.ir, x.cuda
            )
            for x in self.kernels
        )
        return pages.fragment(sections)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the report as one self-contained HTML file, replacing any file at `path`."""
        Path(path).write_text(pages.document(self._repr_html_()), encoding="utf-8")


class _Explainer(Watcher):
    def __init__(self) -> None:
        super().__init__("lowered")
        self.launches: list[LoweredProgram] = []
        self.counters: dict[LoweredProgram, tuple[Function, CostCounter]] = {}

    def observer(self, function: Function, blocks: tuple[int, ...], lowered: LoweredProgram) -> CostCounter:
        self.launches.append(lowered)
        if lowered not in self.counters:
            self.counters[lowered] = function, CostCounter(function, lowered.lowered)
        return self.counters[lowered][1]


def explain(function: Callable[..., object], /, *args: object, **kwargs: object) -> Report:
    """Calls a function, or a launch such as `kernel[grid]`, and counts what each line of its kernels costs.

    The call gets copies of its arrays, as in `ws.compare`, so the originals do not change and its result is
    dropped. It runs on the slow "lowered" backend, so keep the arrays small. A kernel's `print` is skipped,
    and a fault is raised as usual.

    The counts are for sm_90, and are taken before NVRTC optimises the code, which may merge or hoist loads.
    """
    call_on_copies(explainer := _Explainer(), function, args, kwargs)
    kernels = []
    for program, (traced, counter) in explainer.counters.items():
        own_file, binary = traced.where.file, program.binary(f"sm_{HOPPER}") if has_nvrtc() else None
        lines = sorted(counter.lines.values(), key=lambda x: (x.file != own_file, x.file, x.line))
        registers, spilled = (binary.registers, binary.spilled_bytes) if binary else (None, None)
        launches, source = explainer.launches.count(program), program.source
        kernels.append(
            KernelCosts(
                traced.name,
                launches,
                lines,
                source.shared_bytes,
                registers,
                spilled,
                format_function(traced),
                source.text,
            )
        )
    return Report(kernels)
