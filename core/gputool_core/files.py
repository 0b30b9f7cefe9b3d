"""Opens output files, so that each is written whole or not at all, and destroys nothing."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from gputool_core.errors import OutputError

_STDIN = 0
_HEAD_BYTES = 4096
_MOST_LINKS = 40  # Linux's own limit.
_WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


class FileKind(NamedTuple):
    """What an output is, and so the only kind of file that it may replace."""

    name: str  # As in "it is not an SVG picture".
    signature: bytes  # A regular expression that matches the start of such a file.


SVG = FileKind("an SVG picture", rb"(?s)\W*(<[?!][^>]*>\s*)*<svg\b")
NPY = FileKind("a .npy file", rb"\x93NUMPY")


def check_output(
    path: Path, inputs: Iterable[str | Path] = (), kind: FileKind | None = None
) -> None:
    """Raise OutputError if writing `path` would destroy something.

    That is one of `inputs` or standard input's file, by any name; a read-only file; or, given
    `kind`, a file that is neither empty nor of that kind. A stream replaces nothing.
    """
    with _reported(path):
        if _is_stream(path) or not path.exists():
            return
        status = path.stat()
        reason = None
        if any(_is_same_file(status, source) for source in (*inputs, _STDIN)):
            reason = "it is an input"
        elif not (status.st_mode & _WRITE_BITS and os.access(path, os.W_OK)):
            reason = "it is read-only"
        elif kind and status.st_size and not re.match(kind.signature, _head(path)):
            reason = f"it exists, and is not {kind.name}"
    if reason:
        raise OutputError(f"cannot write {path}: {reason}; name another file for the output")


@contextmanager
def atomic_write(
    path: Path, inputs: Iterable[str | Path] = (), kind: FileKind | None = None
) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes replace `path` only once the block ends without error.

    Raises OutputError if `check_output` does, or if the file cannot be written.
    """
    check_output(path, inputs, kind)
    with _reported(path):
        # Opening /dev/stdout afresh would truncate a file that the shell appends to.
        descriptor = _descriptor_of(path)
        opened: AbstractContextManager[BinaryIO]
        if descriptor is not None:
            opened = os.fdopen(os.dup(descriptor), "wb")
        else:
            opened = path.open("wb") if _is_stream(path) else _replacement(path.resolve())
        with opened as stream:
            yield stream


@contextmanager
def _reported(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error


def _is_stream(path: Path) -> bool:
    return _descriptor_of(path) is not None or (path.exists() and not path.is_file())


def _descriptor_of(path: Path) -> int | None:
    """The open descriptor that a path such as /dev/stdout or /dev/fd/3 stands for."""
    for _ in range(_MOST_LINKS):
        folder = os.path.realpath(path.parent)
        if folder in ("/dev/fd", f"/proc/{os.getpid()}/fd") and path.name.isdecimal():
            return int(path.name)
        if not path.is_symlink():
            return None
        path = Path(folder, path.readlink())
    raise OSError("too many levels of symbolic links")


def _is_same_file(status: os.stat_result, source: str | Path | int) -> bool:
    with suppress(OSError, ValueError):
        return os.path.samestat(status, os.stat(source))  # noqa: PTH116 (it takes a descriptor)
    return False


def _head(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(_HEAD_BYTES)


@contextmanager
def _replacement(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".gputool-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as stream:
            with suppress(FileNotFoundError):
                draft.chmod(stat.S_IMODE(path.stat().st_mode))
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
