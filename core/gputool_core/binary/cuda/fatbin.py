"""Reads fatbins. NVIDIA publishes no layout; this one was found by experiment.

A fatbin is a header and a run of entries. An entry is a header, optional extras and a payload.
A group is an entry whose payload holds several images, compressed together.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from struct import Struct
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.binary.compression import (
    LARGEST_IMAGE,
    Compression,
    CorruptStreamError,
    decompress,
)
from gputool_core.binary.elf import Elf
from gputool_core.binary.expansion_limits import ExpansionLimits
from gputool_core.binary.image import FatbinEntry, Image, Kind
from gputool_core.binary.region import BinaryError, Region, decode_name
from gputool_core.binary.storage import Bytes
from gputool_core.quantities import round_up

FATBIN_MAGIC = b"\x50\xed\x55\xba"
HEADER = Struct("<4sHHQ")  # Magic, version, header size, and the size of the entries.
ENTRY = Struct("<HHIQIIHHIIIQQQ")
PAIR = Struct("<II")
ENTRY_MARK = 0x0101
ALIGNMENT = 8

KINDS = {1: Kind.PTX, 2: Kind.CUBIN, 8: Kind.LTO_IR, 0x80: Kind.TILE_IR}
SUFFIX_FLAGS = {"a": 0x100000, "f": 0x200000}
COMPRESSION_FLAGS = {Compression.OPAQUE: 0x10000, Compression.LZ4: 0x2000, Compression.ZSTD: 0x8000}
DEBUG_FLAG = 0x2
LINKED_SECTION, UNLINKED_SECTION = ".nv_fatbin", "__nv_relfatbin"

_GROUP = 0x100
SIGNATURE = HEADER.pack(FATBIN_MAGIC, 1, HEADER.size, 0)[:8]
_LONGEST_PADDING = 16
_CODECS = (Compression.LZ4, Compression.ZSTD)
_EXTENSIONS = {Kind.CUBIN: "cubin", Kind.PTX: "ptx", Kind.LTO_IR: "ltoir", Kind.TILE_IR: "tileir"}


class EntryHeader(NamedTuple):
    kind: int
    mark: int
    header_size: int  # For a member of a group: its offset in the group's payload.
    stored_size: int
    compressed_size: int
    pair_offset: int  # Of an (offset, length) pair, which points at the options.
    minor: int
    major: int
    number: int
    identifier_offset: int
    identifier_size: int
    flags: int
    reserved: int
    size: int


class _Payload(NamedTuple):
    stored: Region
    compression: Compression
    size: int


# An image's header, its extras, its size, its stored size, and its content.
_Part = tuple[EntryHeader, tuple[str | None, bytes, int], int, int, Callable[[], Bytes]]


class FatbinReader:
    """Reads one file's fatbins. An image is named `STEM.N.ARCH.KIND`, where N counts them."""

    def __init__(self, stem: str, limits: ExpansionLimits) -> None:
        self._stem = stem
        self._limits = limits
        self._number = 1  # Of the fatbin being read.

    def read(self, region: Region, section: str | None = None) -> Iterator[Image]:
        """The fatbins that fill a file or a section, with nothing but zeros between them."""
        offset = region.skip_zeros(0)
        while offset < region.size:
            images, end = self.read_one(region, offset, section)
            yield from images
            offset = region.skip_zeros(end)

    def read_one(self, region: Region, start: int, section: str | None) -> tuple[list[Image], int]:
        """The images of the fatbin at `start`, and where it ends."""
        magic, version, header_size, size = region.unpack(HEADER, start, "a fatbin's header")
        if magic != FATBIN_MAGIC:
            raise region.error(start, f"a fatbin should start here, not the bytes {magic.hex(' ')}")
        if version != 1 or header_size < HEADER.size:
            message = f"unknown fatbin version {version}, with a header of {header_size} bytes"
            raise region.error(start + 4, message)
        body = region.part(start + header_size, size, "a fatbin's contents")
        images: list[Image] = []
        offset = 0
        while offset < size:
            header = EntryHeader(*body.unpack(ENTRY, offset, "an entry's header"))
            if header.header_size < ENTRY.size:
                message = f"an entry's header claims {header.header_size} bytes; the least is 64"
                raise body.error(offset + 4, message)
            entry = body.part(offset, header.header_size + header.stored_size, "an entry")
            images += self._entry(entry, header, section)
            offset += entry.size
        self._number += 1
        return images, start + header_size + size

    def _entry(self, entry: Region, header: EntryHeader, section: str | None) -> Iterator[Image]:
        payload = _payload(entry, header)
        self._limits.take(payload.size if payload.compression in _CODECS else 0)
        head = entry.part(0, header.header_size, "a header")
        if header.kind == _GROUP and payload.compression is not Compression.OPAQUE:
            parts = self._group_members(head, header, payload)
        else:
            parts = iter([_whole_entry(head, header, payload)])
        for own, (identifier, options, _), size, stored_size, content in parts:
            kind, arch = KINDS.get(own.kind, Kind.UNKNOWN), _arch(own.number, own.flags)
            yield Image(
                name=f"{self._stem}.{self._number}.{arch or 'any'}.{_EXTENSIONS.get(kind, 'bin')}",
                kind=kind,
                size=size,
                stored_size=stored_size,
                content=content,
                source=entry.source,
                arch=arch,
                compression=payload.compression,
                section=section,
                fatbin=str(self._number),
                for_linking=section == UNLINKED_SECTION,
                ptx_version=(own.major, own.minor) if kind is Kind.PTX else None,
                options=tuple(decode_name(options.strip(b"\0")).split()) if options else (),
                entry=FatbinEntry(
                    own.kind, own.flags, identifier, entry if own is header else None
                ),
            )

    def _group_members(
        self, head: Region, group: EntryHeader, payload: _Payload
    ) -> Iterator[_Part]:
        count, table_size = head.unpack(PAIR, ENTRY.size, "a group's table")
        table = head.part(ENTRY.size, table_size, "a group's table")
        offset = PAIR.size
        for _ in range(count):
            header = EntryHeader(*table.unpack(ENTRY, offset, "the header of a group's member"))
            start, size = header.header_size, header.stored_size
            if start + size > payload.size:
                message = f"a member ends at byte {start + size:,} of a group of {payload.size:,}"
                raise table.error(offset, message)
            self._limits.take(size)  # Members may overlap.
            extras = _extras(table.part(offset, table.size - offset, "a group's table"), header)
            # The members are compressed together, so each is given its share.
            before, after = (
                group.stored_size * n // (payload.size or 1) for n in (start, start + size)
            )
            content = partial(_member_content, payload, start, size, KINDS.get(header.kind))
            yield header, extras, size, after - before, content
            offset += extras[-1]


def _whole_entry(head: Region, header: EntryHeader, payload: _Payload) -> _Part:
    size, kind = payload.size, KINDS.get(header.kind)
    if payload.compression is Compression.NONE:
        size = _unpadded_size(payload.stored, kind)
    content = partial(_entry_content, payload, kind)
    return header, _extras(head, header), size, header.stored_size, content


@lru_cache(maxsize=256)
def _arch(number: int, flags: int) -> Arch | None:
    suffix = next((suffix for suffix, flag in SUFFIX_FLAGS.items() if flags & flag), "")
    return Arch(number, suffix) if number else None


def _payload(entry: Region, header: EntryHeader) -> _Payload:
    stored = entry.part(header.header_size, header.stored_size, "an entry's payload")
    flagged = (codec for codec, flag in COMPRESSION_FLAGS.items() if header.flags & flag)
    compression = next(flagged, Compression.NONE)
    if compression in (Compression.NONE, Compression.OPAQUE):
        return _Payload(stored, compression, stored.size)
    if header.size > LARGEST_IMAGE:
        message = f"an entry claims {header.size:,} bytes, outside the limits on decompression"
        raise stored.error(0, message)
    exact = stored.part(0, header.compressed_size, "an entry's compressed data")
    return _Payload(exact, compression, header.size)


def _extras(head: Region, header: EntryHeader) -> tuple[str | None, bytes, int]:
    """The identifier, the compiler's options, and the size of the header with them."""
    identifier, options, end = None, b"", ENTRY.size
    try:
        if header.identifier_offset:
            offset, size = header.identifier_offset, header.identifier_size
            identifier = decode_name(head.read(offset, size, "an entry's identifier")) or None
            end = max(end, offset + size + 1)
        if header.pair_offset:
            offset, size = head.unpack(PAIR, header.pair_offset, "an entry's options")
            if KINDS.get(header.kind) in (Kind.PTX, Kind.LTO_IR):
                options = head.read(offset, size, "an entry's options")
            end = max(end, header.pair_offset + PAIR.size, offset + size + 1)
    except BinaryError:
        if header.kind in (1, 2, 8):  # Another kind may use these fields in its own way.
            raise
    return identifier, options, round_up(end, ALIGNMENT)


def _unpacked(payload: _Payload) -> Bytes:
    if payload.compression not in _CODECS:
        return payload.stored
    try:
        return decompress(payload.stored[:], payload.compression, payload.size)
    except CorruptStreamError as error:
        raise payload.stored.error(0, str(error)) from error


_unpacked_group = lru_cache(maxsize=2)(_unpacked)  # Its members are read one after another.


def _entry_content(payload: _Payload, kind: Kind | None) -> Bytes:
    data = _unpacked(payload)
    size = _unpadded_size(data, kind)
    return data.part(0, size, "an image") if isinstance(data, Region) else data[:size]


def _member_content(payload: _Payload, start: int, size: int, kind: Kind | None) -> Bytes:
    data = _unpacked_group(payload)[start : start + size]
    return data[: _unpadded_size(data, kind)]


def _unpadded_size(data: Bytes, kind: Kind | None) -> int:
    """An entry records only its padded size. PTX ends before the zeros, a cubin with its tables."""
    if kind not in (Kind.PTX, Kind.CUBIN):
        return len(data)
    tail = data[-_LONGEST_PADDING:]
    zeros_from = len(data) - len(tail) + len(tail.rstrip(b"\0"))
    if kind is Kind.PTX:
        return zeros_from
    with suppress(BinaryError):  # Whoever reads the cubin will report that.
        end = Elf(Region(data, "")).tables_end
        if max(zeros_from, len(data) - ALIGNMENT + 1) <= end <= len(data):
            return end
    return len(data)
