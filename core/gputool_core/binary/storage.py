"""Files that slice like bytes, and are read only where they are sliced.

Unlike a memory map, they add nothing to the process's resident memory, and a file that shrinks
gives an error instead of SIGBUS.
"""

import io
import os
import stat
import threading
import weakref
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO, Protocol

from gputool_core.errors import InputError

CHUNK_BYTES = 1 << 20
_HEAD_BYTES = 512  # Enough for an ELF header and its program headers, as a rule.
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_SEEKING = threading.Lock()


class Bytes(Protocol):
    """What the readers need of their input; `bytes` and `mmap` both have it."""

    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> bytes: ...


class FileBytes:
    """An open file from `start` on. It has its own descriptor, so the stream may be closed."""

    def __init__(self, descriptor: int, name: str, start: int = 0) -> None:
        self._descriptor = os.dup(descriptor)
        weakref.finalize(self, os.close, self._descriptor)
        self._name = name
        self._start = start
        self._size = max(os.fstat(descriptor).st_size - start, 0)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice, /) -> bytes:
        start, stop, _ = span.indices(self._size)
        return _read_exactly(self._descriptor, self._start + start, stop - start, self._name)


class PathBytes:
    """A regular file that is opened anew for each read, so that thousands can wait their turn."""

    def __init__(self, path: str) -> None:
        self._path = path
        descriptor = self._open()
        try:
            self._size, self._stamp = _size_and_stamp(descriptor)
            self._head = _read_exactly(descriptor, 0, min(self._size, _HEAD_BYTES), path)
        finally:
            os.close(descriptor)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice, /) -> bytes:
        start, stop, _ = span.indices(self._size)
        if stop <= len(self._head):
            return self._head[start:stop]
        descriptor = self._open()
        try:
            if _size_and_stamp(descriptor) != (self._size, self._stamp):
                raise InputError("it changed while it was being read", self._path)
            return _read_exactly(descriptor, start, stop - start, self._path)
        finally:
            os.close(descriptor)

    def _open(self) -> int:
        try:
            return os.open(self._path, _READ_ONLY)
        except OSError as error:
            raise unreadable(error, self._path) from error


def stream_bytes(stream: IO[bytes], name: str) -> Bytes:
    """The rest of a stream, which is left at its end. A pipe is spooled to a temporary file."""
    try:
        if isinstance(stream, io.BytesIO):
            return stream.read()
        # A wrapper such as GzipFile has a descriptor too, but for other bytes than it gives.
        is_file = isinstance(getattr(stream, "raw", stream), io.FileIO)
        if is_file and stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            start = stream.tell()
            stream.seek(0, os.SEEK_END)
            return FileBytes(stream.fileno(), name, start)
        return spool(iter(partial(stream.read, CHUNK_BYTES), b""), name)
    except OSError as error:
        raise unreadable(error, name) from error


def spool(pieces: Iterable[bytes], name: str) -> Bytes:
    """Join the pieces: in memory while they are small, else in a temporary file."""
    pieces = iter(pieces)
    head = bytearray()
    for piece in pieces:
        head += piece
        if len(head) > CHUNK_BYTES:
            break
    else:
        return bytes(head)

    import tempfile

    try:
        with tempfile.TemporaryFile() as file:
            file.write(head)
            file.writelines(pieces)
            file.flush()
            return FileBytes(file.fileno(), name)
    except OSError as error:
        message = f"cannot copy it to a temporary file: {error.strerror}; set TMPDIR"
        raise InputError(message, name) from error


def chunks(data: Bytes) -> Iterator[bytes]:
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))


def digest_of(data: Bytes) -> str:
    """The SHA-256 of data of any size, in hexadecimal."""
    from hashlib import sha256

    digest = sha256()
    for chunk in chunks(data):
        digest.update(chunk)
    return digest.hexdigest()


def unreadable(error: OSError, name: str) -> InputError:
    return InputError(f"cannot read it: {error.strerror or error}", name)


def _size_and_stamp(descriptor: int) -> tuple[int, tuple[int, int]]:
    status = os.fstat(descriptor)
    return status.st_size, (status.st_ino, status.st_mtime_ns)


def _read_exactly(descriptor: int, offset: int, size: int, name: str) -> bytes:
    data = b""
    while len(data) < size:
        try:
            more = _read_at(descriptor, size - len(data), offset + len(data))
        except OSError as error:
            raise unreadable(error, name) from error
        if not more:
            raise InputError(f"it was cut off at offset {offset + len(data):#x} while open", name)
        data += more
    return data


def _seek_and_read(descriptor: int, size: int, offset: int) -> bytes:
    with _SEEKING:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, size)


_read_at = getattr(os, "pread", _seek_and_read)  # Windows has no pread.
