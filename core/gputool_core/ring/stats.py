"""A ring's statistics, which every handle reads from the same shared counters."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from gputool_core.ring import layout
from gputool_core.ring.layout import Role
from gputool_core.ring.segment import SharedSegment

_WORD = 1 << 64


@dataclass(frozen=True, slots=True)
class RingBufferStats:
    """Totals over all lanes since the ring was made, which was `seconds` ago."""

    kernel_id: str
    buffer_size: int
    used_bytes: int  # With headers and padding.
    total_writes: int
    total_reads: int
    total_bytes_written: int  # Payload only.
    total_bytes_read: int
    missed_wakeups: int
    seconds: float

    @property
    def available_bytes(self) -> int:
        return self.buffer_size - self.used_bytes

    @property
    def utilization_percent(self) -> float:
        return 100 * self.used_bytes / self.buffer_size

    @property
    def write_bytes_per_second(self) -> float:
        return self.total_bytes_written / self.seconds

    @property
    def read_bytes_per_second(self) -> float:
        return self.total_bytes_read / self.seconds


def read_stats(segment: SharedSegment, only_lanes: Sequence[int] = ()) -> RingBufferStats:
    lanes = only_lanes or range(segment.geometry.lanes)

    def total(field: int, *roles: Role) -> int:
        return sum(segment.word(role.side(n) + field) % _WORD for n in lanes for role in roles)

    # Reads come first, so that on a busy ring they never seem to outrun the writes.
    return RingBufferStats(
        kernel_id=segment.name,
        buffer_size=segment.geometry.size * len(lanes),
        used_bytes=sum(_used_bytes(segment, lane) for lane in lanes),
        total_reads=total(layout.MESSAGES, Role.CONSUMER),
        total_bytes_read=total(layout.PAYLOAD_BYTES, Role.CONSUMER),
        total_writes=total(layout.MESSAGES, Role.PRODUCER),
        total_bytes_written=total(layout.PAYLOAD_BYTES, Role.PRODUCER),
        missed_wakeups=total(layout.MISSED_WAKEUPS, *Role),
        seconds=max(time.monotonic_ns() - segment.word(layout.CREATED_NS), 1) / 1e9,
    )


def _used_bytes(segment: SharedSegment, lane: int) -> int:
    head_at, size = Role.CONSUMER.side(lane) + layout.POSITION, segment.geometry.size
    head = segment.word(head_at)
    used = (segment.word(Role.PRODUCER.side(lane) + layout.POSITION) - head) % _WORD
    # The two loads are not one snapshot: if the head has moved, more than a lap can lie between.
    if used > size and segment.word(head_at) == head:
        raise segment.corrupt()
    return min(used, size)
