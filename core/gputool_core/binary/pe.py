"""The sections of a Windows program or DLL, by Microsoft's "PE Format" specification."""

from collections.abc import Iterator
from struct import Struct

from gputool_core.binary.region import Region, decode_name
from gputool_core.binary.storage import Bytes

_HEADER_OFFSET, _HEADER_OFFSET_AT = Struct("<I"), 0x3C
_SIGNATURE = b"PE\0\0"
_COFF_HEADER = Struct("<2xH12xH2x")  # The count of sections, and the optional header's size.
_SECTION = Struct("<8sI4xII12xI")  # Name, size in memory, size and offset in the file, flags.
_IS_EXECUTABLE = 0x20000000


def is_pe(data: Bytes) -> bool:
    if data[:2] != b"MZ":
        return False
    offset = int.from_bytes(data[_HEADER_OFFSET_AT : _HEADER_OFFSET_AT + 4], "little")
    return data[offset : offset + len(_SIGNATURE)] == _SIGNATURE


def pe_data_sections(region: Region) -> Iterator[tuple[str, Region]]:
    """Yield each section that is not code, with its name, of which PE keeps 8 characters."""
    header = region.unpack(_HEADER_OFFSET, _HEADER_OFFSET_AT, "the DOS header")[0] + len(_SIGNATURE)
    count, optional_size = region.unpack(_COFF_HEADER, header, "the COFF header")
    table_offset = header + _COFF_HEADER.size + optional_size
    table = region.read(table_offset, count * _SECTION.size, "the section table")
    read_to = 0
    by_offset = sorted(_SECTION.iter_unpack(table), key=lambda section: section[3])
    for name, size, file_size, offset, flags in by_offset:
        contents = region.part(offset, min(size or file_size, file_size), "a section")
        if not flags & _IS_EXECUTABLE and offset >= read_to:
            read_to = offset + contents.size
            yield decode_name(name.rstrip(b"\0")), contents
