"""Opens files, pipes and folders without reading them."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from gputool_core.binary.storage import Bytes, stream_bytes, unreadable
from gputool_core.text import check_size

_SMALL_FILE = 1 << 18


class Input(NamedTuple):
    """A file, a folder or a stream that the user named."""

    name: str  # A path, unless `opener` is given.
    opener: Callable[[], Bytes] | None = None

    @property
    def is_folder(self) -> bool:
        return not self.opener and os.path.isdir(self.name)  # noqa: PTH112 (it never raises)

    def open(self) -> Bytes:
        """Return the bytes; a large file's stay on disk until sliced. Raises InputError."""
        if self.opener:
            return self.opener()
        try:
            with Path(self.name).open("rb") as stream:
                data = stream_bytes(stream, self.name)
        except OSError as error:
            raise unreadable(error, self.name) from error
        return data[:] if len(data) <= _SMALL_FILE else data  # That frees its descriptor.

    def read(self) -> bytes:
        """Return all of a text file. Raises InputError if it is over the limit on text."""
        data = self.open()
        check_size(len(data), self.name)
        return data[:]


def files_under(folder: str) -> Iterator[str]:
    """Yield the path of each file below a folder, in order, following links that lead out of it.

    Version control's own folder is passed over, and so is a link to something else in the folder:
    a library's versioned links would each repeat its kernels.
    """
    searched = [Path(folder).resolve()]

    def is_new(link: str) -> bool:
        target = Path(os.path.realpath(link))
        if any(target.is_relative_to(known) for known in searched):
            return False
        searched.append(target)
        return True

    # A folder's entries know their own types, where `os.walk` leaves three calls for each file.
    pending = [str(Path(folder))]
    while pending:
        parent = pending.pop()
        try:
            with os.scandir(parent) as listing:
                entries = sorted(listing, key=attrgetter("name"))
        except OSError as error:
            raise unreadable(error, parent) from error
        folders: list[str] = []
        for entry in sorted(entries, key=lambda entry: not _is_folder(entry)):
            path = entry.name if parent == os.curdir else entry.path
            if _is_folder(entry):
                if entry.name != ".git" and (not entry.is_symlink() or is_new(path)):
                    folders.append(path)
            elif not entry.is_symlink():
                yield from [path] * entry.is_file()
            # A broken link is yielded too, as it may have led to device code.
            elif is_new(path) and (Path(path).is_file() or not Path(path).exists()):
                yield path
        pending += reversed(folders)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):  # As for a link that leads to itself.
        return entry.is_dir()
    return False
