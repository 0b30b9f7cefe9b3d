"""The records in a cubin's `.nv.info` and `.nv.compat` sections.

Each is a format byte, an id byte and a 16-bit value. In format 4 the value is the length of the
data that follows. NVIDIA documents none of this; the ids were found by experiment.
"""

import re
from collections.abc import Iterator

from gputool_core.binary.elf import Elf, Section

# In `.nv.info`: a symbol's index, then the value.
REGISTERS = 0x2F
FRAME = 0x11  # The function's own stack, without its callees'.
STACK = 0x12
# In `.nv.info.KERNEL`.
MAX_THREADS = 0x05
REQUIRED_THREADS = 0x10
BARRIERS = 0x4C
CLUSTER_SHAPE = 0x3D
EXPLICIT_CLUSTER = 0x3E
MAX_CLUSTER_BLOCKS = 0x3F
# In `.nv.compat`.
ARCH_SPECIFIC = 0x09

_WITH_DATA = 4


class AttributeReader:
    """Picks the records of some ids out of a section."""

    def __init__(self, *ids: int) -> None:
        self._ids = ids
        # Nine records in ten are of no interest, and a pattern passes them far faster than a loop.
        other = b"[^%s]" % re.escape(bytes(ids))
        data = b"|".join(b"%s\0.{%d}" % (re.escape(bytes([n])), n) for n in range(4, 68, 4))
        pattern = b"(?:\x04%s(?:%s)|[^\x04]%s..)*" % (other, data, other)
        self._skip_others = re.compile(pattern, re.DOTALL).match

    def read(self, elf: Elf, section: Section) -> Iterator[tuple[int, bytes]]:
        """Yield each id with its data, or with its two value bytes."""
        data = elf.region.read(section.offset, section.size, "an attribute section")
        position = 0
        while (skipped := self._skip_others(data, position)) and skipped.end() + 4 <= len(data):
            position = skipped.end()
            form, attribute, low, high = data[position : position + 4]
            start, end = position + 2, position + 4
            if form == _WITH_DATA:
                start, end = end, end + (high << 8 | low)
                if end > len(data):
                    message = f"attribute {attribute:#x} runs past the end of its section"
                    raise elf.region.error(section.offset + position, message)
            if attribute in self._ids:
                yield attribute, data[start:end]
            position = end
