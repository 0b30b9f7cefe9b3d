"""Shared rings as files in /dev/shm: their names, their privacy, and reclaiming dead ones."""

import os
import stat
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from gputool_core.errors import RuleError
from gputool_core.ring import layout
from gputool_core.ring.errors import RingError, RingExists, RingNotFound
from gputool_core.ring.locks import FileLock, held_bytes

FOLDER = Path("/dev/shm")
_PREFIX = "gputool-ring-"
_NAME_MAX = 255
_EVERY_LOCK = layout.PRODUCER_LOCK + layout.MOST_LANES


def path_of(kernel_id: str) -> Path:
    name = _PREFIX + quote(kernel_id.encode(errors="surrogatepass"), safe="")
    if len(name) > _NAME_MAX:
        raise RuleError(
            "ring-name",
            f"the name {kernel_id[:20]!r}... takes {len(name) - len(_PREFIX)} bytes in a file "
            f"name; the limit is {_NAME_MAX - len(_PREFIX)}",
        )
    return FOLDER / name


def open_existing(path: Path) -> int:
    """Anyone can put a file in the folder, so follow no link, and trust only our own files."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        raise RingNotFound(f"there is no ring at {path}; create it with shared=True") from None
    except OSError as error:
        raise RingError(f"cannot open {path}: {error.strerror}") from error
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or status.st_uid != os.geteuid():
        os.close(descriptor)
        raise RingError(f"{path} is not a file of this user's; use another name")
    return descriptor


def give_name(descriptor: int, path: Path) -> None:
    """Name a finished ring, in place of any whose owner has died. Nobody sees it half made."""
    folder = os.open(FOLDER, os.O_RDONLY)
    try:
        for _ in range(100):
            with suppress(FileExistsError):
                os.link(f"/proc/self/fd/{descriptor}", path.name, dst_dir_fd=folder)
                return
            with suppress(RingNotFound):
                if not _remove_unless_locked(path, 1):
                    break
            time.sleep(0.002)
    finally:
        os.close(folder)
    raise RingExists(f"a running process owns the ring at {path}; attach to it or use another name")


def remove_name(descriptor: int, path: Path) -> None:
    """Unlink the path if it still names this file. The caller holds the owner's lock."""
    with suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(descriptor), path.lstat()):
            path.unlink()


def reclaim(path: Path) -> None:
    """Remove a ring that no living process has open."""
    with suppress(RingError, OSError):
        _remove_unless_locked(path, _EVERY_LOCK)


def reclaim_all() -> None:
    for path in FOLDER.glob(f"{_PREFIX}*"):
        reclaim(path)


def _remove_unless_locked(path: Path, lock_count: int) -> bool:
    """Return False if the owner is alive."""
    descriptor = open_existing(path)
    try:
        lock = FileLock.take(descriptor, layout.OWNER_LOCK, lock_count)
        if lock is None:  # A longer lock is another process's, which is reclaiming it too.
            return held_bytes(descriptor, layout.OWNER_LOCK) != 1
        try:
            remove_name(descriptor, path)
        finally:
            lock.release()
        return True
    finally:
        os.close(descriptor)
