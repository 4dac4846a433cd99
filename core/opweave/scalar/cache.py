"""Compiled code on disk, found by a hash of all that shaped it. Any trouble here costs only time."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import tempfile
from pathlib import Path

MAX_BYTES = 512 << 20
_CHECKSUM = 16
_untrimmed = [MAX_BYTES]  # written since the last trim, so that a process trims at its first write


def digest(*parts: str | bytes) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        hasher.update(b"%d:" % len(data) + data)
    return hasher.hexdigest()[:40]


@functools.cache
def _folder() -> Path | None:
    """Return the cache's folder. It holds code that is run, so one that others can write is not used."""
    try:
        base = os.environ.get("OPWEAVE_CACHE_DIR")
        folder = (
            Path(base)
            if base
            else Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "opweave")
        )
        folder /= "code"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        return None
    return folder if status.st_uid == os.getuid() and not status.st_mode & 0o022 else None


def read(key: str) -> bytes | None:
    if (folder := _folder()) is None:
        return None
    try:
        entry = (folder / key).read_bytes()
    except OSError:
        return None
    return entry[_CHECKSUM:] if entry[:_CHECKSUM] == _checksum(key, entry[_CHECKSUM:]) else None


def write(key: str, data: bytes) -> None:
    if (folder := _folder()) is None:
        return
    _untrimmed[0] += len(data)
    if _untrimmed[0] > MAX_BYTES // 8:
        _untrimmed[0] = 0
        _trim(folder)
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=folder) as private:
        draft = Path(private, key)
        draft.write_bytes(_checksum(key, data) + data)
        draft.replace(folder / key)


def _checksum(key: str, data: bytes) -> bytes:
    return digest(key, data).encode()[:_CHECKSUM]


def _trim(folder: Path) -> None:
    """Past the limit, drop the entries used longest ago."""
    with contextlib.suppress(OSError):
        entries = [(entry.stat(), entry.path) for entry in os.scandir(folder) if entry.is_file()]
        total = sum(status.st_size for status, _ in entries)
        goal = MAX_BYTES if total <= MAX_BYTES else MAX_BYTES // 2
        for status, path in sorted(entries, key=lambda entry: entry[0].st_atime):
            if total > goal:
                Path(path).unlink(missing_ok=True)
                total -= status.st_size
