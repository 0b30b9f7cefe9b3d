"""The run's counters, in memory that outlives a killed actor. Constants are byte offsets.

An actor may die between any two instructions. So a message in its right place is recorded by one
store, and the totals are worked out from such words at the end.
"""

import ctypes
import mmap

from gputool_core.ring.layout import MOST_LANES, WordBlock
from gputool_core.ringbuf_stress.plan import StressPlan

# Written by the supervisor.
SEED, SHORTEST, LONGEST, CHECKS_LENGTH, GO, STOP, HOLD = range(0, 56, 8)
STOP_SENDING, STOP_EVERYTHING = 1, 2  # Values of STOP. Under HOLD, producers stop halfway.

# Written by the consumer.
DUPLICATED, REORDERED, CORRUPT, UNIDENTIFIED, SKIPPED, BYTES, SLOWEST_NS = range(128, 184, 8)
NEXT = 256  # For each lane, the sequence number that is due.
RESUMED = NEXT + 8 * MOST_LANES  # For each lane, whether a new consumer has yet to read from it.

# A block for each producer, and then one for the consumer.
CONSUMER = MOST_LANES
_ACTORS = RESUMED + 8 * MOST_LANES
_ACTOR_BYTES = 512
SENT, RESEND_UNTIL, LANE, IS_READY, IS_PAUSED, DEATH_SEEN_NS, DONE_NS = range(0, 56, 8)
_FAILURE, _FAILURE_BYTES = 128, 384

# Latencies in nanoseconds, 32 buckets to each doubling.
SUB_BUCKET_BITS = 5
BUCKETS = 48 << SUB_BUCKET_BITS
HISTOGRAM = _ACTORS + (CONSUMER + 1) * _ACTOR_BYTES

# For each lane, the skipped numbers that may yet turn up: that tells reordered from duplicated.
WINDOW = 1 << 16
MISSING = HISTOGRAM + 8 * BUCKETS


def actor(index: int) -> int:
    return _ACTORS + index * _ACTOR_BYTES


class Counters(WordBlock):
    def __init__(self, plan: StressPlan) -> None:
        self._memory = mmap.mmap(-1, MISSING + 8 * WINDOW * MOST_LANES)
        super().__init__(self._memory)
        self[SEED] = ctypes.c_int64(plan.seed).value
        self[SHORTEST], self[LONGEST] = plan.message_sizes
        self[CHECKS_LENGTH] = plan.role is None

    def words(self, offset: int, count: int) -> list[int]:
        return self._words[offset >> 3 : (offset >> 3) + count].tolist()

    @property
    def sent(self) -> int:
        return sum(self[actor(index) + SENT] for index in range(MOST_LANES))

    @property
    def numbered(self) -> int:
        """How many messages the consumer knows to have been sent."""
        return sum(self.words(NEXT, MOST_LANES))

    @property
    def received(self) -> int:
        extra = self[REORDERED] + self[DUPLICATED] + self[UNIDENTIFIED]
        return self.numbered - self[SKIPPED] + extra

    def fail(self, index: int, reason: str) -> None:
        text = reason.encode(errors="replace")[:_FAILURE_BYTES]
        start = actor(index) + _FAILURE
        self._memory[start : start + len(text)] = text

    def failure(self, index: int) -> str:
        start = actor(index) + _FAILURE
        return self._memory[start : start + _FAILURE_BYTES].rstrip(b"\0").decode(errors="replace")
