"""Keeps compiler outputs between runs. An entry is a zip file, whose checksums expose a damaged one.

Listing a large folder takes longer than a compile, so writers add their sizes to a tally, and the folder is
swept only when that passes the limit or grows old. Nothing is locked: a race can only cost a compile.
"""

import hashlib
import os
import re
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile

DEFAULT_MB = 1024
LEFT_BY_A_SWEEP = 0.9  # A sweep leaves this fraction of the limit, so that it is not needed at every write.
STALE_SECONDS = 3600  # After this long, a temporary file counts as abandoned, and the tally is made afresh.
TALLY = "warpsimd-tally.txt"
# The folder may be shared, so a bare hash is not proof enough that a file is ours.
_OURS = re.compile(r"warpsimd-[0-9a-f]{64}\.(zip|[0-9a-f]{32}\.tmp)")


def location() -> Path:
    return Path(os.path.expanduser(os.environ.get("WARPSIMD_CACHE_DIR") or "~/.cache/warpsimd"))


def fetch(key: str, names: Sequence[str], make: Callable[[], list[bytes]]) -> list[bytes]:
    """Returns the outputs with these names from the entry for `key`, or else calls `make` and stores them."""
    folder = location()
    entry, limit = folder / f"warpsimd-{hashlib.sha256(key.encode()).hexdigest()}.zip", _limit()
    # Whatever is wrong with an entry, it is made again.
    with suppress(Exception), ZipFile(entry) as archive:
        outputs = [archive.read(name) for name in names]
        with suppress(OSError):
            os.utime(entry)  # This marks it as recently used.
        return outputs

    outputs = make()
    with suppress(OSError):  # A full or read-only folder only costs time.
        folder.mkdir(parents=True, exist_ok=True)
        size = _write(entry, dict(zip(names, outputs, strict=True)))
        if not _still_fits(folder, size, limit):
            _sweep(folder, limit)
    return outputs


def _limit() -> float:
    """Returns the most bytes that the cache may hold."""
    megabytes = os.environ.get("WARPSIMD_CACHE_MB") or str(DEFAULT_MB)
    if not re.fullmatch(r"\d+(\.\d+)?", megabytes):
        raise ValueError(
            f"WARPSIMD_CACHE_MB is {megabytes!r}, but it takes a number of megabytes, such as {DEFAULT_MB}, "
            "or 0 to keep nothing"
        )
    return float(megabytes) * 2**20


def _write(entry: Path, contents: dict[str, bytes]) -> int:
    """Writes an entry by way of a temporary file, and returns its size in bytes."""
    draft = entry.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        with ZipFile(draft, "w") as archive:
            for name, content in contents.items():
                archive.writestr(name, content)
        size = draft.stat().st_size
        draft.replace(entry)  # This is atomic, so no other process sees half an entry.
    finally:
        draft.unlink(missing_ok=True)
    return size


def _add_to_tally(folder: Path, line: str) -> None:
    with (folder / TALLY).open("a") as tally:
        tally.write(f"{line}\n")


def _still_fits(folder: Path, added: int, limit: float) -> bool:
    """Adds a size to the tally, and returns whether the tally shows that the cache is within its limit.

    The tally has a line "<bytes> at <time>" from the last sweep, and a line of bytes for each entry since. If
    it is damaged, or does not have exactly one recent sweep, the answer is no.
    """
    try:
        _add_to_tally(folder, str(added))
        text = (folder / TALLY).read_text()
        (swept_at,) = re.findall(r" at (\d+)", text)
        total = sum(map(int, text.replace(f" at {swept_at}", "").split()))
        return total <= limit and abs(time.time() - int(swept_at)) < STALE_SECONDS
    except (OSError, ValueError):
        return False


def _sweep(folder: Path, limit: float) -> None:
    """Removes abandoned temporary files and the least recently used entries, and starts a new tally."""
    # The old tally goes first, so that an entry that is written meanwhile is counted twice, and not missed.
    with suppress(OSError):
        (folder / TALLY).unlink()
    entries, now = [], time.time()
    for file in list(os.scandir(folder)):
        with suppress(OSError):  # Another process may have removed it, or another user may own it.
            if _OURS.fullmatch(file.name) and file.is_file(follow_symlinks=False):
                status = file.stat()
                if file.name.endswith(".zip"):
                    entries.append((status.st_mtime_ns, status.st_size, file.path))
                elif now - status.st_mtime > STALE_SECONDS:
                    os.unlink(file)
    total = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries):
        if total <= limit * LEFT_BY_A_SWEEP:
            break
        with suppress(PermissionError):
            Path(path).unlink(missing_ok=True)
            total -= size
    _add_to_tally(folder, f"{total} at {int(now)}")
