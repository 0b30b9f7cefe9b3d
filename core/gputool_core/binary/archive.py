"""The members of an `ar` archive, with GNU or BSD long names."""

from collections.abc import Iterator
from struct import Struct

from gputool_core.binary.region import Region, decode_name
from gputool_core.quantities import round_up

ARCHIVE_MAGIC = b"!<arch>\n"
THIN_ARCHIVE_MAGIC = b"!<thin>\n"

_HEADER = Struct("16s32x10s2s")  # Name, size and end mark; dates, owners and modes are skipped.
_SYMBOL_TABLES = (b"/", b"/SYM64/", b"__.SYMDEF", b"__.SYMDEF SORTED", b"__.SYMDEF_64")
_LONGEST_NAME = 4096


def archive_members(region: Region) -> Iterator[tuple[str, Region]]:
    if region[: len(THIN_ARCHIVE_MAGIC)] == THIN_ARCHIVE_MAGIC:
        raise region.error(0, "a thin archive only names its members; give those files instead")
    long_names = b""
    offset = len(ARCHIVE_MAGIC)
    while offset < region.size:
        name, digits, mark = region.unpack(_HEADER, offset, "an archive member's header")
        if mark != b"`\n" or not digits.strip().isdigit():
            raise region.error(offset, "this should be the header of an archive member")
        name, start, size = name.rstrip(), offset + _HEADER.size, int(digits)
        region.check(start, size, "an archive member")
        header_offset, offset = offset, round_up(start + size, 2)
        if name == b"//":
            long_names = region[start : start + size]
            continue
        if name.startswith(b"#1/") and name[3:].isdigit():  # BSD: the name leads the data.
            if (length := int(name[3:])) > min(size, _LONGEST_NAME):
                raise region.error(header_offset, "a member's name is longer than the member")
            name = region[start : start + length].rstrip(b"\0")
            start, size = start + length, size - length
        elif name.startswith(b"/") and name[1:].isdigit():  # GNU: an offset into the names.
            if (at := int(name[1:])) >= len(long_names):
                raise region.error(header_offset, "a member's name is outside the table of names")
            name = long_names[at : at + _LONGEST_NAME].split(b"\n")[0].split(b"\0")[0]
        if name not in _SYMBOL_TABLES:
            text = decode_name(name.removesuffix(b"/"))
            yield text, region.member(start, size, text)
