"""Shows that a process is alive by a lock on one byte of the ring's file, taken only once.

The kernel frees an open-file-description lock when its holder dies, and keeps it while the holder
is paused. A process id would not do: a zombie still answers, and ids are reused.
"""

import os
import struct
import sys
import threading
from typing import Self

if sys.platform == "linux":
    import fcntl

_FLOCK = struct.Struct("hhqqi4x")  # Type, whence, start, length, process id.

_held: set["FileLock"] = set()
_fork_guard = threading.RLock()


def reopen(descriptor: int) -> int:
    """Open the same file afresh. Unlike a `dup`, the result shares no locks with the original."""
    return os.open(f"/proc/self/fd/{descriptor}", os.O_RDWR)


class FileLock:
    """Has a descriptor of its own, since a mapping would keep the lock alive in a forked child."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = reopen(descriptor)
        _held.add(self)

    @classmethod
    def take(cls, descriptor: int, byte: int, count: int = 1, shared: bool = False) -> Self | None:
        """Return None if somebody else holds it."""
        request = _FLOCK.pack(fcntl.F_RDLCK if shared else fcntl.F_WRLCK, 0, byte, count, 0)
        with _fork_guard:
            lock = cls(descriptor)
        try:
            fcntl.fcntl(lock._descriptor, fcntl.F_OFD_SETLK, request)
        except (BlockingIOError, PermissionError):
            lock.release()
            return None
        return lock

    def release(self) -> None:
        with _fork_guard:
            if self in _held:
                _held.remove(self)
                # Closing alone is not enough while a child, between fork and exec, has a copy.
                unlock = _FLOCK.pack(fcntl.F_UNLCK, 0, 0, 0, 0)
                fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, unlock)
                os.close(self._descriptor)


def held_bytes(descriptor: int, byte: int) -> int:
    """How many bytes the lock that covers this byte has, or 0 if there is none."""
    answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, byte, 1, 0))
    kind, _, _, count, _ = _FLOCK.unpack(answer)
    return 0 if kind == fcntl.F_UNLCK else int(count)


def _forget_after_fork() -> None:
    """A child that kept its parent's locks would hide the parent's death."""
    while _held:
        os.close(_held.pop()._descriptor)
    _fork_guard.release()


if sys.platform == "linux":
    os.register_at_fork(
        before=_fork_guard.acquire,
        after_in_parent=_fork_guard.release,
        after_in_child=_forget_after_fork,
    )
