"""Keeps compiler outputs between runs. An entry is a zip file, whose checksums expose a damaged one."""

import hashlib
import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile


def fetch(key: str, names: Sequence[str], make: Callable[[], list[bytes]]) -> list[bytes]:
    folder = Path(os.environ.get("WARPSIMD_CACHE_DIR") or os.path.expanduser("~/.cache/warpsimd"))
    entry = folder / f"{hashlib.sha256(key.encode()).hexdigest()}.zip"
    # Whatever is wrong with an entry, it is made again.
    with suppress(Exception), ZipFile(entry) as archive:
        return [archive.read(name) for name in names]

    outputs = make()
    draft = entry.with_suffix(f".{uuid.uuid4().hex}.tmp")
    with suppress(OSError):  # a full or read-only folder only costs time
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with ZipFile(draft, "w") as archive:
                for name, content in zip(names, outputs, strict=True):
                    archive.writestr(name, content)
            draft.replace(entry)  # atomic, so no other process sees half an entry
        finally:
            draft.unlink(missing_ok=True)
    return outputs
