"""ELF headers, segments and sections: 32- and 64-bit, in either byte order."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from struct import Struct
from typing import NamedTuple

from gputool_core.binary.region import Region, decode_name

ELF_MAGIC = b"\x7fELF"
ET_EXEC = 2
EM_CUDA = 190
EM_AMDGPU = 224
EM_GRAPHCORE_IPU = 248
HOST_MACHINES = frozenset({3, 21, 62, 183})  # x86, POWER, x86-64 and AArch64.
SHT_NOBITS = 8
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR = 1, 2, 4
PF_X, PF_W, PF_R = 1, 2, 4
SHN_XINDEX = 0xFFFF

_PT_LOAD = 1
_PN_XNUM = 0xFFFF
_IDENT_BYTES = 16
_LONGEST_SECTION_NAME = 1 << 16
MOST_REUSE = 16  # Times the file's size. Tables may share bytes, but not without end.


class Extent(NamedTuple):
    """A segment's place in memory, and where in its image its bytes are."""

    address: int
    file_size: int
    memory_size: int
    flags: int
    offset: int


class Section(NamedTuple):
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class _Layouts(NamedTuple):
    header: Struct
    segment: Struct
    section: Struct


_FORMATS = {
    1: ("HHIIIIIHHHHHH", "IIIIIIII", "IIIIIIIIII"),
    2: ("HHIQQQIHHHHHH", "IIQQQQQQ", "IIQQQQIIQQ"),
}
_LAYOUTS = {
    (width, order): _Layouts(*(Struct(prefix + fields) for fields in formats))
    for width, formats in _FORMATS.items()
    for order, prefix in ((1, "<"), (2, ">"))
}
# Twice as fast as Section._make, and a large library has half a million sections.
_as_section = partial(tuple.__new__, Section)


class Elf:
    def __init__(self, region: Region) -> None:
        ident = region.read(0, _IDENT_BYTES, "the ELF header")
        if not ident.startswith(ELF_MAGIC):
            raise region.error(0, "this is not an ELF file")
        if (ident[4], ident[5]) not in _LAYOUTS:
            raise region.error(4, f"no ELF file has class {ident[4]} and byte order {ident[5]}")
        self.region = region
        self.is_64_bit = ident[4] == 2
        self.abi_version = ident[8]
        self._layouts = _LAYOUTS[ident[4], ident[5]]
        header = region.unpack(self._layouts.header, _IDENT_BYTES, "the ELF header")
        self.type: int = header[0]
        self.machine: int = header[1]
        self.version: int = header[2]
        self.flags: int = header[6]
        self._segments_at, self._sections_at = header[4:6]
        self._segment_bytes, self._segment_count = header[8:10]
        self._section_bytes, self._section_count, self._names_index = header[10:]

    def extents(self) -> tuple[Extent, ...]:
        """The PT_LOAD segments. The other program headers only point into these."""
        count = self._segment_count
        if count == _PN_XNUM and self.sections:
            count = self.sections[0].info
        layout = self._layouts.segment
        table = self._table(layout, self._segments_at, self._segment_bytes, count, "program")
        extents = []
        for number, fields in enumerate(layout.iter_unpack(table)):
            if self.is_64_bit:
                kind, flags, offset, address, _, file_size, memory_size, _ = fields
            else:
                kind, offset, address, _, file_size, memory_size, flags, _ = fields
            if kind != _PT_LOAD:
                continue
            if file_size:
                self.region.check(offset, file_size, f"segment {number}")
            else:
                offset = 0  # Linkers leave any value there.
            extents.append(Extent(address, file_size, memory_size, flags, offset))
        self.check_reuse(sum(extent.file_size for extent in extents), "its segments")
        return tuple(extents)

    @property
    def tables_end(self) -> int:
        segments_end = self._segments_at + self._segment_count * self._segment_bytes
        return int(max(segments_end, self._sections_at + self._section_count * self._section_bytes))

    def check_section_table(self) -> None:
        """Raise BinaryError if the file is truncated: the section table is usually at its end."""
        size = self._section_count * self._section_bytes
        self.region.check(self._sections_at, size, "the section header table")

    @cached_property
    def sections(self) -> list[Section]:
        if not self._sections_at:
            return []
        layout = self._layouts.section
        table = partial(self._table, layout, self._sections_at, self._section_bytes)
        # From 65,280 sections on, the first one holds the count.
        count = self._section_count or Section(*layout.unpack(table(1, "section"))).size
        return list(map(_as_section, layout.iter_unpack(table(count, "section"))))

    @cached_property
    def section_names(self) -> bytes:
        if not self.sections or not self._names_index:
            return b""
        index = self.sections[0].link if self._names_index == SHN_XINDEX else self._names_index
        return self.contents(self.section_at(index))[:]

    def section_at(self, index: int) -> Section:
        if index >= len(self.sections):
            message = f"section {index} is referred to, but there are only {len(self.sections)}"
            raise self.region.error(self._sections_at, message)
        return self.sections[index]

    def named(self, sections: Iterable[Section]) -> Iterator[tuple[str, Section]]:
        names, searched = self.section_names, 0
        for section in sections:
            start = section.name_offset
            stop = min(start + _LONGEST_SECTION_NAME, len(names))
            end = names.find(b"\0", start, stop)
            searched += max((end if end >= 0 else stop) - start, 0)
            self.check_reuse(searched, "its sections' names")
            yield decode_name(names[start:end]) if end >= 0 else "", section

    def check_reuse(self, size: int, what: str) -> None:
        if size > self.region.size * MOST_REUSE:
            message = f"{what} overlap, and add up to over {MOST_REUSE} times the file's size"
            raise self.region.error(self._sections_at, message)

    def find(self, name: str) -> Section | None:
        names, wanted = self.section_names, name.encode() + b"\0"
        if wanted not in names:
            return None
        return next((s for s in self.sections if names.startswith(wanted, s.name_offset)), None)

    def contents(self, section: Section) -> Region:
        return self.region.part(section.offset, section.size, "a section")

    def _table(self, layout: Struct, offset: int, entry_bytes: int, count: int, kind: str) -> bytes:
        if not count:
            return b""
        if entry_bytes != layout.size:
            message = f"{kind} headers are said to take {entry_bytes} bytes, not {layout.size}"
            raise self.region.error(offset, message)
        return self.region.read(offset, count * layout.size, f"the {kind} header table")
