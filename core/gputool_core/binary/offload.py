"""clang's `.llvm.offloading` section, which holds device code until it is linked.

The layout is that of LLVM's OffloadBinary, version 1: a header, one entry, strings and an image.
"""

from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

from gputool_core.binary.region import Region, decode_name

OFFLOAD_SECTION = ".llvm.offloading"

_MAGIC, _VERSION = b"\x10\xff\x10\xad", 1
_HEADER = Struct("<4sIQQ8x")  # Magic, version, size, and the entry's offset.
_ENTRY = Struct("<8xQQQQ")  # The strings' offset and count, and the image's offset and size.
_STRING_PAIR = Struct("<QQ")
_MOST_STRINGS, _LONGEST_STRING = 64, 256


class OffloadImage(NamedTuple):
    triple: str  # Such as `nvptx64-nvidia-cuda`.
    arch: str
    data: Region


def offload_images(section: Region) -> Iterator[OffloadImage]:
    """Yield the section's images. Raises BinaryError if it is damaged or of another version."""
    offset = section.skip_zeros(0)
    while offset < section.size:
        magic, version, size, entry_offset = section.unpack(_HEADER, offset, "an offload header")
        if (magic, version) != (_MAGIC, _VERSION) or size < _HEADER.size:
            raise section.error(offset, f"this is not an offload image of version {_VERSION}")
        binary = section.part(offset, size, "an offload image")
        strings_at, count, start, length = binary.unpack(_ENTRY, entry_offset, "an offload entry")
        table_size = min(count, _MOST_STRINGS) * _STRING_PAIR.size
        pairs = _STRING_PAIR.iter_unpack(binary.read(strings_at, table_size, "its strings"))
        strings = {_string(binary, key): _string(binary, value) for key, value in pairs}
        data = binary.part(start, length, "an offload image's data")
        yield OffloadImage(strings.get("triple", ""), strings.get("arch", ""), data)
        offset = section.skip_zeros(offset + size)


def _string(binary: Region, offset: int) -> str:
    return decode_name(binary[offset : offset + _LONGEST_STRING].partition(b"\0")[0])
