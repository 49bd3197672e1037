"""A cost report as HTML: each line of Python beside its IR and its CUDA, with pictures of its accesses."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import PurePath

from warpsimd.codegen.cuda.text import file_name
from warpsimd.debug.costs.counting import Line, Sample
from warpsimd.ir.hardware import BANK_BYTES, BANKS, SECTOR, WARP_SIZE

STYLE = """
.warpsimd { font: 14px system-ui, sans-serif; color: #1c2430; background: #fff; padding: 8px }
.warpsimd table { border-collapse: collapse; table-layout: fixed; width: 100%; margin-bottom: 32px }
.warpsimd tr, .warpsimd tr:hover { background: #fff !important }
.warpsimd th, .warpsimd td { border-bottom: 1px solid #ccd3dc; padding: 8px; text-align: left;
  vertical-align: top; color: inherit }
.warpsimd th:first-child { width: 42% }
.warpsimd pre { font: 12px/1.4 ui-monospace, monospace; margin: 0; max-height: 20em; overflow: auto;
  color: inherit; background: none; white-space: pre }
.warpsimd td:first-child pre { white-space: pre-wrap; font-weight: 600; font-size: 13px }
.warpsimd .cost { display: inline-block; background: #e9eef5; border-radius: 4px; padding: 1px 6px;
  margin: 6px 4px 0 0; font-size: 12px }
.warpsimd .waste { background: #fbdcd5 }
.warpsimd .place, .warpsimd figcaption { color: #566173; font-size: 12px }
.warpsimd figure { margin: 8px 0 0 }
.warpsimd svg { width: 100%; max-width: 640px }
"""
HEAD = """<p class="place">A picture has the lanes on top, and the sectors or banks that they reach below.</p>
<table><tr><th>Python</th><th>IR</th><th>CUDA</th></tr>"""
GOOD, BAD, IDLE = "#2f6fbd", "#d0452b", "#dfe4ea"
STEP, WIDTH = 16, 16 * WARP_SIZE  # the width of one lane, and of the whole picture


def plural(count: int, one: str, several: str) -> str:
    return f"{count} {several if count > 1 else one}"


def _box(x: float, y: int, width: float, colour: str, tip: str = "") -> str:
    title = f"<title>{tip}</title>" if tip else ""
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="12" fill="{colour}">{title}</rect>'


def _picture(sample: Sample) -> str:
    """Draws an access as SVG, with lines from the lanes to the 32 banks or to the sectors touched."""
    addresses, size, shapes = sample.addresses, sample.size, []
    is_wasteful = sample.taken > sample.fewest
    if sample.is_shared:
        period = BANKS * BANK_BYTES
        starts, scale = {lane: x % period * WIDTH / period for lane, x in addresses.items()}, WIDTH / period
        shapes += [_box(bank * STEP, 48, STEP - 1, IDLE, f"bank {bank}") for bank in range(BANKS)]
        below = f"{plural(sample.taken, 'pass', 'passes')} through the banks"
        if is_wasteful:
            below += f", where {sample.fewest} would do"
    else:
        touched = sorted({x // SECTOR for x in addresses.values()})
        pitch = WIDTH / max(len(touched), 4)
        scale = (pitch - 3) / SECTOR
        starts = {
            lane: touched.index(x // SECTOR) * pitch + x % SECTOR * scale for lane, x in addresses.items()
        }
        shapes += [
            _box(i * pitch, 48, pitch - 3, IDLE, f"bytes from {x * SECTOR:,}") for i, x in enumerate(touched)
        ]
        span = (touched[-1] - touched[0] + 1) * SECTOR
        below = f"{plural(len(touched), 'sector', 'sectors')}, over {span:,} bytes"
    colour = BAD if is_wasteful else GOOD
    for lane in range(WARP_SIZE):
        tip = f"lane {lane}: " + (f"byte {addresses[lane]:,}" if lane in addresses else "idle")
        shapes.append(_box(lane * STEP, 0, STEP - 1, colour if lane in addresses else IDLE, tip))
        if lane in addresses:
            shapes.append(_box(starts[lane], 48, max(size * scale - 0.5, 1), colour, tip))
            ends = f'x1="{lane * STEP + 7.5}" y1="12" x2="{starts[lane] + size * scale / 2:.1f}" y2="48"'
            shapes.append(f'<line {ends} stroke="{colour}" stroke-opacity="0.6"/>')
    caption = escape(f"{sample.title}, {plural(size, 'byte', 'bytes')} a lane: {below}")
    drawing = f'<svg viewBox="0 0 {WIDTH} 60" role="img" aria-label="{caption}">{"".join(shapes)}</svg>'
    return f"<figure>{drawing}<figcaption>{caption}</figcaption></figure>"


def _ir_by_line(ir: str) -> dict[str, list[str]]:
    """Groups the printed ops by the "file:line" in the comment that follows each."""
    lines = defaultdict[str, list[str]](list)
    for text, _, place in (line.rpartition(" # ") for line in ir.splitlines()):
        lines[place].append(text.strip())
    return lines


def _cuda_by_line(cuda: str) -> dict[tuple[str, int], list[str]]:
    """Groups the statements by the `#line` directive before each, which names a file only when it changes."""
    lines, file = defaultdict[tuple[str, int], list[str]](list), ""
    for number, named, statement in re.findall(r"^#line (\d+) ?(.*)\n(.*)", cuda, re.MULTILINE):
        lines[file := named or file, int(number)].append(statement.strip())
    return lines


def section(
    title: str, headings: Sequence[str], lines: Iterable[tuple[Line, list[str]]], ir: str, cuda: str
) -> str:
    """Returns the table of one kernel. Each of `lines` comes with its cells from the text report."""
    ir_lines, cuda_lines, rows = _ir_by_line(ir), _cuda_by_line(cuda), []
    for line, (_, *cells) in lines:
        place = f"{PurePath(line.file).name}:{line.line}"
        wasteful = {
            "Sectors": line.sectors > line.sectors_needed,
            "Conflicts": True,
            "Idle lanes": line.idle_lanes > 0.5,
        }
        costs = "".join(
            f'<span class="cost{" waste" if wasteful.get(name) else ""}">{name} {cell}</span>'
            for name, cell in zip(headings, cells, strict=True)
            if cell
        )
        costs += "".join(f"<p>{escape(note)}</p>" for note in line.notes)
        pictures = "".join(_picture(sample) for _, sample in line._samples.values())
        python = f'<div class="place">{escape(place)}</div><pre>{escape(line.source)}</pre>{costs}{pictures}'
        code = ("\n".join(x) for x in (ir_lines[place], cuda_lines[file_name(line.file), line.line]))
        rows.append(f"<tr><td>{python}</td>{''.join(f'<td><pre>{escape(x)}</pre></td>' for x in code)}</tr>")
    return f"<h3>{escape(title)}</h3>{HEAD}{''.join(rows)}</table>"


def fragment(sections: Iterable[str]) -> str:
    """Returns the sections with their style, as one element that a notebook can embed."""
    return (
        f'<div class="warpsimd"><style>{STYLE}</style>{"".join(sections) or "No kernel was launched."}</div>'
    )


def document(body: str) -> str:
    return f'<!doctype html><html lang="en"><meta charset="utf-8"><title>warpsimd</title>{body}</html>\n'
