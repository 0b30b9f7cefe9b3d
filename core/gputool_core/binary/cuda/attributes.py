"""The records in a cubin's `.nv.info` and `.nv.compat` sections.

Each is a format byte, an id byte and a 16-bit value. In format 4 the value is the length of the
data that follows. NVIDIA documents none of this; the ids were found by experiment.
"""

import re
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from struct import Struct
from typing import NamedTuple

from gputool_core.binary.elf import Elf, Section

# In `.nv.info`: a symbol's index, then the value.
REGISTERS = 0x2F
FRAME = 0x11  # The function's own stack, without its callees'.
STACK = 0x12
# In `.nv.info.KERNEL`.
MAX_THREADS = 0x05
REQUIRED_THREADS = 0x10
REGISTER_CAP = 0x1B  # From launch bounds, `__maxnreg__` or -maxrregcount; 255 if there is none.
BARRIERS = 0x4C
CLUSTER_SHAPE = 0x3D
EXPLICIT_CLUSTER = 0x3E
MAX_CLUSTER_BLOCKS = 0x3F
VIRTUAL_RESOURCES = 0x4A  # Not 0 if the kernel allocates tensor memory.
SETMAXNREG = 0x54
ANNOTATIONS = 0x55  # Pairs of a kind and a code offset.
BLOCKS_ARE_CLUSTERS = 0x5B
# In `.nv.compat`.
ARCH_SPECIFIC = 0x09

_SHAPES, _SHAPE = (MAX_THREADS, REQUIRED_THREADS, CLUSTER_SHAPE), Struct("<III")
_FLAGS = (EXPLICIT_CLUSTER, BLOCKS_ARE_CLUSTERS, SETMAXNREG)
_WITH_DATA = 4
_PAIR, _PAIR_RECORD = Struct("<II"), Struct("<xB2xII")
_PAIR_RECORD_HEAD = ((0, b"\x04"), (2, b"\x08"), (3, b"\0"))  # The format, and a length of 8.
_SHORT_DATA = b"|".join(b"%s\0.{%d}" % (re.escape(bytes([n])), n) for n in range(4, 68, 4))


class AttributeReader:
    """Picks the records of some ids out of a section."""

    def __init__(self, *ids: int) -> None:
        self._ids = bytes(ids)

    def read(self, elf: Elf, section: Section) -> list[tuple[int, bytes]]:
        """Return each wanted record's id with its data, or with its two value bytes."""
        data = elf.region.read(section.offset, section.size, "an attribute section")
        records = []
        position = 0
        while (found := self._next_record(data, position)) is not None:
            form, attribute, low, high = found[1]
            start, position = found.end() - 2, found.end()
            if form == _WITH_DATA:
                start, position = position, position + (high << 8 | low)
                if position > len(data):
                    message = f"attribute {attribute:#x} runs past the end of its section"
                    raise elf.region.error(section.offset + found.start(1), message)
            if attribute in self._ids:
                records.append((attribute, data[start:position]))
        return records

    def read_pairs(self, elf: Elf, section: Section) -> Iterable[tuple[int, ...]]:
        """Return each record that holds two words, as (id, word, word), whatever its id."""
        data = elf.region.read(section.offset, section.size, "an attribute section")
        count, rest = divmod(len(data), _PAIR_RECORD.size)
        # As a rule all records are of this one shape, and then they can be unpacked at once.
        if not rest and all(data[at::12] == byte * count for at, byte in _PAIR_RECORD_HEAD):
            return _PAIR_RECORD.iter_unpack(data)
        records = self.read(elf, section)
        return [
            (attribute, *_PAIR.unpack(words))
            for attribute, words in records
            if len(words) == _PAIR.size
        ]

    @cached_property
    def _next_record(self) -> Callable[[bytes, int], re.Match[bytes] | None]:
        # Nine records in ten are of no interest, and a pattern passes them far faster than a loop.
        other = b"[^%s]" % re.escape(self._ids)
        passed = b"(?:\x04%s(?:%s)|[^\x04]%s..)*+" % (other, _SHORT_DATA, other)
        return re.compile(passed + b"(....)", re.DOTALL).match


class LaunchAttributes(NamedTuple):
    barriers: int
    register_cap: int | None
    max_threads: tuple[int, ...] | None
    required_threads: tuple[int, ...] | None
    cluster_shape: tuple[int, ...] | None
    max_cluster_blocks: int | None
    explicit_cluster: bool
    blocks_are_clusters: bool
    uses_setmaxnreg: bool
    allocates_tensor_memory: bool


_PER_KERNEL = AttributeReader(
    BARRIERS, REGISTER_CAP, *_SHAPES, MAX_CLUSTER_BLOCKS, VIRTUAL_RESOURCES, *_FLAGS
)


def launch_attributes(elf: Elf, info: Section | None) -> LaunchAttributes:
    """Read a kernel's `.nv.info.KERNEL` section."""
    return _decode(tuple(_PER_KERNEL.read(elf, info)) if info else ())


@lru_cache(maxsize=256)  # A library's kernels have only a few different sets of these.
def _decode(records: tuple[tuple[int, bytes], ...]) -> LaunchAttributes:
    values = dict(records)
    shapes = (values.get(attribute, b"") for attribute in _SHAPES)
    most, required, cluster = (_SHAPE.unpack(s) if len(s) == _SHAPE.size else None for s in shapes)
    rank = int.from_bytes(values.get(MAX_CLUSTER_BLOCKS, b"")[:4], "little") or None
    barriers = int.from_bytes(values.get(BARRIERS, b"")[:1])
    cap = int.from_bytes(values.get(REGISTER_CAP, b"")[:1]) or None
    explicit, are_clusters, setmaxnreg = (flag in values for flag in _FLAGS)
    allocates = any(values.get(VIRTUAL_RESOURCES, b""))
    return LaunchAttributes(
        barriers, cap, most, required, cluster, rank, explicit, are_clusters, setmaxnreg, allocates
    )
