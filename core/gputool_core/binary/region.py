"""A range of a file's bytes. Reads are checked against its end, and errors have an offset."""

from collections.abc import Iterator
from struct import Struct
from typing import Any

from gputool_core.binary.storage import CHUNK_BYTES, Bytes
from gputool_core.errors import InputError


class BinaryError(InputError):
    """A binary file is truncated, or says something that cannot be true."""


class Region:
    __slots__ = ("_data", "_start", "offset", "size", "source")

    def __init__(self, data: Bytes, source: str) -> None:
        self._data = data
        self._start = 0
        self.size = len(data)
        self.source = source
        self.offset = 0  # From the start of `source`, for messages.

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, span: slice, /) -> bytes:
        start, stop, _ = span.indices(self.size)
        return self._data[self._start + start : self._start + stop]

    def error(self, offset: int, message: str) -> BinaryError:
        return BinaryError(f"at offset {self.offset + offset:#x}: {message}", self.source)

    def check(self, offset: int, size: int, what: str) -> None:
        if offset + size > self.size:
            raise self.error(
                offset,
                f"{what} needs {size:,} bytes, but {max(self.size - offset, 0):,} remain; "
                "the file is truncated or damaged",
            )

    def read(self, offset: int, size: int, what: str) -> bytes:
        self.check(offset, size, what)
        return self._data[self._start + offset : self._start + offset + size]

    def unpack(self, layout: Struct, offset: int, what: str) -> tuple[Any, ...]:
        return layout.unpack(self.read(offset, layout.size, what))

    def part(self, offset: int, size: int, what: str) -> "Region":
        self.check(offset, size, what)
        part = Region(self._data, self.source)
        part._start, part.size, part.offset = self._start + offset, size, self.offset + offset
        return part

    def member(self, offset: int, size: int, name: str) -> "Region":
        """A part that is a file of its own, with its own name and offsets."""
        member = self.part(offset, size, f"the member {name}")
        member.source, member.offset = f"{self.source}({name})", 0
        return member

    def find_all(self, *needles: bytes) -> Iterator[tuple[int, bytes]]:
        """Yield the offset of each match, in order, with the needle that matched."""
        for start in range(0, self.size, CHUNK_BYTES):
            chunk, matches = self[start : start + CHUNK_BYTES + max(map(len, needles))], []
            for needle in needles:
                found = -1
                while 0 <= (found := chunk.find(needle, found + 1)) < CHUNK_BYTES:
                    matches.append((start + found, needle))
            yield from sorted(matches)

    def skip_zeros(self, offset: int) -> int:
        """Where the first byte that is not zero stands, from `offset` on; else the size."""
        step = 64
        while chunk := self[offset : offset + step]:
            if rest := chunk.lstrip(b"\0"):
                return offset + len(chunk) - len(rest)
            offset, step = offset + len(chunk), min(step * 16, CHUNK_BYTES)
        return self.size


def decode_name(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")
