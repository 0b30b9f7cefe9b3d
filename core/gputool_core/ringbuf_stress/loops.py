"""The compiled API: each message is made and checked in place, and published alone."""

from gputool_core.jit import kernel
from gputool_core.jit.intrinsics import load, store
from gputool_core.ring import lanes
from gputool_core.ringbuf_stress import counters as at
from gputool_core.ringbuf_stress.messages import check_message, fill, length_of, tag_of

STEP_DONE = -1 << 32


@kernel
def produce(end: int, counters: int, actor: int, until: int) -> int:
    """Return STEP_DONE, lanes.CORRUPT, or the length for which there is no room yet."""
    cursor = end + lanes.FIRST_CURSOR
    for sequence in range(load(actor + at.SENT), until):
        tag = tag_of(actor, sequence)
        length = length_of(counters, tag)
        address = lanes.find_room(cursor, length)
        if address <= 0:
            return length if address == lanes.NOT_NOW else lanes.CORRUPT
        fill(counters, tag, address, length)
        lanes.stage(cursor, address, length)
        lanes.publish(cursor)
        store(actor + at.SENT, sequence + 1)
    return STEP_DONE


@kernel
def consume(end: int, counters: int, count: int) -> int:
    """Return how many messages were read, or lanes.CORRUPT."""
    for done in range(count):
        cursor = lanes.next_lane(end)
        if cursor <= 0:
            return done if cursor == lanes.NOT_NOW else lanes.CORRUPT
        check_message(counters, load(cursor + lanes.FOUND_AT), load(cursor + lanes.FOUND_LENGTH))
        lanes.consume(end, cursor)
        lanes.publish(cursor)
    return count
