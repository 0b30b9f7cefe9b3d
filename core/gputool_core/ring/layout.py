"""Version 1 of a ring's memory, as docs/ring-format.md and gputool_ring.h also give it.

Every field is a little-endian 64-bit word with one writer. The constants are byte offsets.
"""

import ctypes
import operator
import struct
from dataclasses import dataclass
from enum import IntEnum
from mmap import mmap
from typing import Self

from gputool_core.errors import RuleError
from gputool_core.quantities import round_up
from gputool_core.ring.errors import MessageTooLarge, RingCorrupt, RingError

MAGIC = b"gpuring\0"
VERSION = 1
PREAMBLE = struct.Struct("<8sQQQ")  # Magic, version, the size of a lane, the number of lanes.
CREATED_NS = 32
OWNER_CLOSED = 128
OWNER_FINISHED, OWNER_FAILED = 1, 2  # Its values. Either tells a kernel to return.

FIRST_LANE = 1024
LANE_BYTES = 1024
SIDE_BYTES = 512  # A lane's control block is the producer's side, then the consumer's.

# Within a side. Groups stand 128 bytes apart, because processors fetch cache lines in pairs.
POSITION = 0
WANTED = 128  # Wake me when your position reaches this.
PRESENCE = 136
MESSAGES = 256
PAYLOAD_BYTES = 264
SETTLED = 272  # The position, stored again once any wake-up for it has been sent.
WOKE_AT_NS = 280
MISSED_WAKEUPS = 288

# The low bits of PRESENCE. The rest count the claims, so that one death is told from the next.
VACANT, ATTACHED, POLLED, CLOSED = range(4)
STATE_MASK = 3

RECORD_HEADER = 8
PADDING = 0xFFFF_FFFF  # As a record's length: skip to the start of the lane.

# The bytes of the file that are locked to show who is alive. Producer `n` locks the last plus n.
OWNER_LOCK, HANDLE_LOCK, CONSUMER_LOCK, PRODUCER_LOCK = range(4)

SMALLEST_SIZE = 64
LARGEST_SIZE = 1 << 31  # A futex compares 32 bits of a position.
MOST_LANES = 64
_CONTROL_UNIT = 4096


class Role(IntEnum):
    PRODUCER = 0
    CONSUMER = 1

    @property
    def other(self) -> "Role":
        return Role(1 - self)

    def lock(self, lane: int) -> int:
        return CONSUMER_LOCK if self is Role.CONSUMER else PRODUCER_LOCK + lane

    def side(self, lane: int) -> int:
        return FIRST_LANE + lane * LANE_BYTES + self * SIDE_BYTES


@dataclass(frozen=True, slots=True)
class Geometry:
    size: int
    lanes: int

    @classmethod
    def at_least(cls, size: int, lanes: int) -> Self:
        size, lanes = operator.index(size), operator.index(lanes)
        if not SMALLEST_SIZE <= size <= LARGEST_SIZE:
            raise RuleError(
                "ring-size",
                f"a ring of {size:,} bytes cannot be made in shared memory; the limits are "
                f"{SMALLEST_SIZE} bytes and {LARGEST_SIZE:,} bytes (2 GiB)",
            )
        if not 1 <= lanes <= MOST_LANES:
            raise RuleError("ring-producers", f"{lanes} producers; use 1 to {MOST_LANES}")
        return cls(1 << (size - 1).bit_length(), lanes)

    @classmethod
    def parse(cls, preamble: bytes, file_bytes: int, source: str) -> Self:
        if len(preamble) < PREAMBLE.size or not preamble.startswith(MAGIC):
            raise RingCorrupt(f"{source} is not a gputool ring; remove it or use another name")
        _, version, size, lanes = PREAMBLE.unpack(preamble)
        if version != VERSION:
            raise RingError(
                f"{source} has layout version {version}, and this gputool reads version {VERSION}"
            )
        geometry = cls(size, lanes)
        sound = SMALLEST_SIZE <= size <= LARGEST_SIZE and size.bit_count() == 1
        if not (sound and 1 <= lanes <= MOST_LANES and geometry.total_bytes == file_bytes):
            raise RingCorrupt(
                f"{source} is damaged: it has {file_bytes:,} bytes, "
                f"and claims {lanes:,} lanes of {size:,}"
            )
        return geometry

    @property
    def preamble(self) -> bytes:
        return PREAMBLE.pack(MAGIC, VERSION, self.size, self.lanes)

    @property
    def control_bytes(self) -> int:
        return round_up(FIRST_LANE + self.lanes * LANE_BYTES, _CONTROL_UNIT)

    @property
    def total_bytes(self) -> int:
        return self.data(self.lanes)

    @property
    def largest_message(self) -> int:
        """Half a lane: with the padding that may come first, that fits at any offset."""
        return self.size // 2 - RECORD_HEADER

    def data(self, lane: int) -> int:
        return self.control_bytes + lane * self.size

    def check_fits(self, length: int) -> None:
        if length > self.largest_message:
            raise MessageTooLarge(
                f"a message of {length:,} bytes is too big for a ring of {self.size:,}, whose "
                f"limit is {self.largest_message:,}; use a larger ring"
            )


class WordBlock:
    """Memory that Python and kernels share, as signed 64-bit words indexed by byte offset."""

    def __init__(self, memory: bytearray | mmap) -> None:
        self._words = memoryview(memory).cast("q")
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(memory))

    def __getitem__(self, offset: int) -> int:
        return self._words[offset >> 3]

    def __setitem__(self, offset: int, value: int) -> None:
        self._words[offset >> 3] = value
