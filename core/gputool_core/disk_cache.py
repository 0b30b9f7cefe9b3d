"""Compiled code on disk: a checksummed file for each item, written whole, and a bound on all."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from gputool_core.errors import OutputError
from gputool_core.files import atomic_write

MOST_BYTES = 512 << 20
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_DAY = 86400


def read_cached(name: str) -> bytes | None:
    """Return what was stored under a relative path, unless it is missing or damaged."""
    for folder in cache_folders():
        with suppress(OSError):
            stored = (path := folder / name).read_bytes()
            checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if hashlib.sha256(payload).digest() == checksum:
                with suppress(OSError):
                    if path.stat().st_mtime < time.time() - _DAY:
                        path.touch()  # Pruning goes by this date.
                return payload
    return None


def write_cached(name: str, payload: bytes) -> None:
    """Store in the first folder that takes it. With none, the item is only compiled again."""
    for folder in cache_folders():
        with suppress(OSError, OutputError):
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as stream:
                stream.write(hashlib.sha256(payload).digest() + payload)
            _prune_once(folder)
            return


def cache_folders() -> Iterator[Path]:
    """Where to try, in order. Never the shared temporary folder: the cache holds code."""
    for variable in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        if os.environ.get(variable):
            yield Path(os.environ[variable], "gputool")
            return
    with suppress(RuntimeError, OSError):  # A user with no home.
        if Path.home().is_dir():
            yield Path.home() / ".cache" / "gputool"
    yield Path(__file__).with_name("__pycache__") / "gputool"


def prune(folder: Path, most_bytes: int) -> None:
    """Delete the files that were used longest ago, until the rest take at most `most_bytes`."""
    files = []
    for path in folder.glob("*/*"):
        with suppress(OSError):  # Another process may be pruning too.
            status = path.stat()
            files.append((status.st_mtime, status.st_size, path))
    for _, size, path in sorted(files, reverse=True):
        most_bytes -= size
        if most_bytes < 0:
            with suppress(OSError):
                path.unlink()
                path.parent.rmdir()


@cache
def _prune_once(folder: Path) -> None:
    prune(folder, MOST_BYTES)
