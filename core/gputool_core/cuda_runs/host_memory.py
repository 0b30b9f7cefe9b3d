"""The memory of one process of the program, which the server reads, writes and maps."""

import ctypes
import mmap
import os
import struct
import weakref
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputool_core.cuda_runs.errors import CudaError, RefusalError, invalid
from gputool_core.cuda_runs.structs import Struct
from gputool_core.quantities import counted, size_text

PAGE = mmap.PAGESIZE
LARGEST_READ = 1 << 31
_MOST_WORDS = 1 << 20
_END = 1 << 48  # Of what a process can map.

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_int] * 3 + [ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_size_t] * 2


class Mapping(NamedTuple):
    """A line of /proc/PID/maps."""

    start: int
    end: int
    permissions: str
    offset: int
    inode: int
    path: str

    @property
    def is_shared(self) -> bool:
        return self.permissions.endswith("s")


class HostMemory:
    """An address that the process has not mapped raises CudaError. It owns both descriptors."""

    def __init__(self, pid: int, memory: int, shared: int) -> None:
        """`memory` is the process's /proc/self/mem, and `shared` the file that both may map."""
        self.pid, self._memory, self.shared = pid, memory, shared
        weakref.finalize(self, os.close, memory)
        weakref.finalize(self, os.close, shared)

    def read(self, address: int, size: int) -> bytes:
        if not size:
            return b""
        try:
            if address < _END and size < LARGEST_READ:
                data = os.pread(self._memory, size, address)
                if len(data) == size:
                    return data
        except OSError:
            pass
        raise _unmapped(address, size)

    def probe(self, address: int, size: int) -> None:
        """Raise unless the first and the last of these bytes are mapped."""
        try:
            self.read(address, 1)
            self.read(address + size - 1, 1)
        except CudaError:
            raise _unmapped(address, size) from None

    def read_into(self, target: NDArray[np.uint8], address: int) -> None:
        done = 0
        with suppress(OSError):
            while done < target.size and address < _END:
                if not (count := os.preadv(self._memory, [target[done:].data], address + done)):
                    break
                done += count
        if done < target.size:
            raise _unmapped(address, target.size)

    def write(self, address: int, data: bytes | memoryview) -> None:
        done = 0
        try:
            while done < len(data) and address < _END:
                if not (count := os.pwrite(self._memory, data[done:], address + done)):
                    break
                done += count
        except OSError:
            pass
        if done < len(data):
            raise _unmapped(address, len(data))

    def read_struct(self, layout: type[Struct], address: int) -> Struct:
        return layout.from_buffer_copy(self.read(address, ctypes.sizeof(layout)))

    def read_words(self, address: int, count: int, code: str = "Q") -> list[int]:
        """An array of integers. `code` is the `struct` module's."""
        if not 0 <= count <= _MOST_WORDS:
            raise invalid(f"an array is said to have {count:,} items")
        return list(
            struct.unpack(f"{count}{code}", self.read(address, count * struct.calcsize(code)))
        )

    def read_string(self, address: int) -> bytes:
        """Up to its zero. No read passes the end of a page, as the next may not be mapped."""
        pieces = []
        while True:
            piece, zero, _ = self.read(address, PAGE - address % PAGE).partition(b"\0")
            pieces.append(piece)
            if zero:
                return b"".join(pieces)
            address += len(piece)

    def read_text(self, address: int) -> str:
        return os.fsdecode(self.read_string(address))

    def path(self, name: str) -> Path:
        """What a file name means to the process."""
        return Path(f"/proc/{self.pid}/cwd", name)

    def mappings(self) -> list[Mapping]:
        """None once the process has ended."""
        found = []
        with suppress(OSError):
            for line in os.fsdecode(Path(f"/proc/{self.pid}/maps").read_bytes()).split("\n")[:-1]:
                span, permissions, offset, _, inode, *path = line.split(maxsplit=5)
                start, end = (int(edge, 16) for edge in span.split("-"))
                name = "".join(path)
                found.append(Mapping(start, end, permissions, int(offset, 16), int(inode), name))
        return found


def map_file(descriptor: int, offset: int, size: int) -> NDArray[np.uint8]:
    """Python's mmap would keep a descriptor open for each, and a program may make thousands."""
    skipped = offset % PAGE
    length, access = skipped + max(size, 1), mmap.PROT_READ | mmap.PROT_WRITE
    start = _libc.mmap(0, length, access, mmap.MAP_SHARED, descriptor, offset - skipped)
    if start == -1:
        cause = os.strerror(ctypes.get_errno())
        raise RefusalError(f"cannot map {size_text(size)} of the program's: {cause}", kind="limit")
    pages = (ctypes.c_uint8 * length).from_address(start)
    weakref.finalize(pages, _libc.munmap, start, length).atexit = False
    return np.frombuffer(memoryview(pages), np.uint8)[skipped : skipped + size]


def _unmapped(address: int, size: int) -> CudaError:
    if not address:
        return invalid("a pointer is null")
    return invalid(f"the process has not mapped all of the {counted(size, 'byte')} at {address:#x}")
