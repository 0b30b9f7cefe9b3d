"""One handle's mapping of a ring's file."""

import ctypes
import mmap
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gputool_core.ring import layout, shm_files
from gputool_core.ring.atomics import SYS_MEMFD_CREATE
from gputool_core.ring.errors import RingClosed, RingCorrupt, RingError, RingNotFound
from gputool_core.ring.lanes import read_word
from gputool_core.ring.layout import Geometry
from gputool_core.ring.locks import FileLock, held_bytes, reopen

_MFD_CLOEXEC = 1


class SharedSegment:
    def __init__(self, name: str, path: Path | None, descriptor: int, geometry: Geometry) -> None:
        self.name, self.path, self.geometry = name, path, geometry
        self._descriptor = descriptor
        memory = mmap.mmap(descriptor, geometry.total_bytes, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        self._memory: mmap.mmap | None = memory
        self.address = layout.WordBlock(memory).address
        self.is_owner = False
        self._lock: FileLock | None = None

    @classmethod
    def create(cls, name: str, geometry: Geometry, shared: bool) -> "SharedSegment":
        path = shm_files.path_of(name) if shared else None
        with _undone_on_failure(f"create the ring {name!r}") as undo:
            check_room(geometry.total_bytes, shared)
            if shared:
                descriptor = os.open(shm_files.FOLDER, os.O_TMPFILE | os.O_RDWR, 0o600)
            else:
                descriptor = _anonymous_file()
            undo.callback(os.close, descriptor)
            os.fchmod(descriptor, 0o600)
            # A sparse file would be made at once, and kill its user with SIGBUS later.
            os.posix_fallocate(descriptor, 0, geometry.total_bytes)
            os.pwrite(descriptor, geometry.preamble, 0)
            os.pwrite(descriptor, time.monotonic_ns().to_bytes(8, "little"), layout.CREATED_NS)
            segment = cls(name, path, descriptor, geometry)
            segment._hold(FileLock.take(descriptor, layout.OWNER_LOCK), undo)
            segment.is_owner = True
        return segment

    def give_name(self) -> None:
        """Let others find a new shared ring."""
        if self.path:
            with _undone_on_failure(f"create {self.path}"):
                shm_files.give_name(self._descriptor, self.path)

    @classmethod
    def attach(cls, name: str) -> "SharedSegment":
        path = shm_files.path_of(name)
        with _undone_on_failure(f"attach to {path}") as undo:
            descriptor = shm_files.open_existing(path)
            undo.callback(os.close, descriptor)
            preamble = os.pread(descriptor, layout.PREAMBLE.size, 0)
            geometry = Geometry.parse(preamble, os.fstat(descriptor).st_size, str(path))
            return cls(name, path, descriptor, geometry)._joined(undo)

    def duplicate(self) -> "SharedSegment":
        self.memory()
        with _undone_on_failure(f"duplicate the ring {self.name!r}") as undo:
            descriptor = reopen(self._descriptor)
            undo.callback(os.close, descriptor)
            return SharedSegment(self.name, self.path, descriptor, self.geometry)._joined(undo)

    def _joined(self, undo: ExitStack) -> "SharedSegment":
        self._hold(FileLock.take(self._descriptor, layout.HANDLE_LOCK, shared=True), undo)
        return self

    def _hold(self, lock: FileLock | None, undo: ExitStack) -> None:
        if lock is None:
            raise RingNotFound(f"the ring {self.name!r} has been reclaimed, as its owner died")
        undo.callback(lock.release)
        self._lock = lock

    def memory(self) -> mmap.mmap:
        """Whoever uses `address` without the GIL keeps this, for the pages live as long as it."""
        memory = self._memory
        if memory is None:
            raise self.closed()
        return memory

    def closed(self) -> RingClosed:
        return RingClosed(f"this handle of the ring {self.name!r} is closed")

    def corrupt(self) -> RingCorrupt:
        return RingCorrupt(
            f"the ring {self.name!r} is damaged: it holds an impossible position or length, so "
            "something else has written to its memory; create it anew"
        )

    def word(self, offset: int) -> int:
        _keep_mapped = self.memory()
        return read_word(self.address + offset)

    def take_lock(self, byte: int) -> FileLock | None:
        self.memory()
        with _undone_on_failure(f"claim an end of the ring {self.name!r}"):
            return FileLock.take(self._descriptor, byte)

    def is_locked(self, byte: int) -> bool:
        held = 0
        with suppress(OSError):  # Another thread has closed it, as the next line finds.
            held = held_bytes(self._descriptor, byte)
        self.memory()
        return held == 1

    def close(self, has_failed: bool = False) -> None:
        """The pages are unmapped when the last view of them goes, so no view can dangle."""
        memory, self._memory = self._memory, None
        if memory is None:
            return
        if self.is_owner:
            memory[layout.OWNER_CLOSED] = (
                layout.OWNER_FAILED if has_failed else layout.OWNER_FINISHED
            )
            if self.path:
                shm_files.remove_name(self._descriptor, self.path)
        if self._lock:
            self._lock.release()
        os.close(self._descriptor)
        if self.path and not self.is_owner:
            shm_files.reclaim(self.path)


@contextmanager
def _undone_on_failure(action: str) -> Iterator[ExitStack]:
    try:
        with ExitStack() as undo:
            yield undo
            undo.pop_all()
    except OSError as error:
        raise RingError(f"cannot {action}: {error.strerror}") from error


def check_room(needed: int, shared: bool) -> None:
    """Reclaim dead rings, and refuse what cannot fit: the kernel would sooner kill than refuse."""
    limits = {}
    with suppress(OSError):
        if shared:
            shm_files.reclaim_all()
            if (usage := shutil.disk_usage(shm_files.FOLDER)).total:
                limits[f"free in {shm_files.FOLDER}"] = usage.free
    with suppress(OSError):
        if found := re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text()):
            limits["available"] = int(found[1]) * 1024
    with suppress(OSError, ValueError):  # "max" means no limit.
        limits["allowed to this container"] = int(Path("/sys/fs/cgroup/memory.max").read_text())
    for place, limit in sorted(limits.items(), key=lambda item: item[1]):
        if needed > limit:
            raise RingError(
                f"the ring needs {needed:,} bytes of shared memory, and the limit is the "
                f"{limit:,} {place}; use a smaller ring or fewer producers"
            )


def why_not_shared(geometry: Geometry) -> str | None:
    """Make a shared ring that never gets a name, and return the error if there is one."""
    try:
        SharedSegment.create("trial", geometry, shared=True).close()
    except RingError as error:
        return str(error)
    return None


def _anonymous_file() -> int:
    """A Python built against an old glibc, as conda's is, has no `os.memfd_create`."""
    system_call = ctypes.CDLL(None, use_errno=True).syscall
    descriptor: int = system_call(ctypes.c_long(SYS_MEMFD_CREATE), b"gputool-ring", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
