"""The lock-free protocol: one producer and one consumer on each lane.

A producer calls `find_room`, fills it, `stage`s it and `publish`es. A consumer calls `next_lane`,
reads, `consume`s and `publish`es. Until `publish` the peer sees nothing, so a batch pays for one
fence, and a killed end leaves no half-done work.

An end's private state is a block of words: a few of its own, then a cursor for each lane.
"""

from gputool_core.jit import kernel, subroutine
from gputool_core.jit.intrinsics import load, store, wrapping_add, wrapping_sub
from gputool_core.ring import atomics, layout
from gputool_core.ring.layout import PADDING, RECORD_HEADER

# Byte offsets in an end's state.
IS_CLOSED, IS_BORROWED, IS_PRODUCER, CURSORS_END, TURN, NEXT_CHECK_NS = range(0, 48, 8)
FIRST_CURSOR = 128
CURSOR_BYTES = 128

# Byte offsets in a cursor.
MINE, THEIRS, DATA, SIZE = range(0, 32, 8)  # The addresses of both sides and of the records.
POSITION, PUBLISHED, PEER_SEEN, MESSAGES, PAYLOAD_BYTES = range(32, 72, 8)
FOUND_AT, FOUND_LENGTH, FOUND_END = range(72, 96, 8)  # The message that `next_lane` found.
TARGET = 96  # Where a waiting end needs its peer to be.

# In place of an address.
NOT_NOW, TOO_LARGE, CORRUPT = 0, -1, -2

_FUTEX_WAKE = 1
_EVERYONE = 0x7FFF_FFFF


@subroutine
def record_bytes(length: int) -> int:
    return RECORD_HEADER + ((length + 7) & -8)


@subroutine
def _header(position: int, length: int) -> int:
    """The upper half stamps the position, so a stale or misplaced read is seen for what it is."""
    return ~(position >> 3) << 32 | length


@subroutine
def room_needed(cursor: int, length: int) -> int:
    """A record never wraps: if it would, padding takes the rest of the lap."""
    size, record = load(cursor + SIZE), record_bytes(length)
    rest_of_lap = size - (load(cursor + POSITION) & (size - 1))
    return record if record <= rest_of_lap else rest_of_lap + record


@subroutine
def find_room(cursor: int, length: int) -> int:
    """Return where a message of this length goes."""
    size, position = load(cursor + SIZE), load(cursor + POSITION)
    if length > (size >> 1) - RECORD_HEADER:
        return TOO_LARGE
    needed = room_needed(cursor, length)
    if wrapping_sub(position, load(cursor + PEER_SEEN)) + needed > size:
        head = atomics.load_acquire(load(cursor + THEIRS) + layout.POSITION)
        used = wrapping_sub(position, head)
        if used < 0 or used > size or used & 7:
            return CORRUPT
        store(cursor + PEER_SEEN, head)
        if used + needed > size:
            return NOT_NOW
    offset = position & (size - 1) if needed == record_bytes(length) else 0
    return load(cursor + DATA) + offset + RECORD_HEADER


@subroutine
def stage(cursor: int, address: int, length: int) -> None:
    """Finish the message at the address that `find_room` gave; it may have become shorter."""
    size, position = load(cursor + SIZE), load(cursor + POSITION)
    offset = position & (size - 1)
    here = load(cursor + DATA) + offset
    if address - RECORD_HEADER != here:
        store(here, _header(position, PADDING))
        position = wrapping_add(position, size - offset)
    store(address - RECORD_HEADER, _header(position, length))
    _move_on(cursor, wrapping_add(position, record_bytes(length)), length)


@subroutine
def _find_message(cursor: int) -> int:
    size, position = load(cursor + SIZE), load(cursor + POSITION)
    unread = wrapping_sub(load(cursor + PEER_SEEN), position)
    if unread == 0:
        tail = atomics.load_acquire(load(cursor + THEIRS) + layout.POSITION)
        unread = wrapping_sub(tail, position)
        if unread == 0:
            return NOT_NOW
        if unread < 0 or unread > size or unread & 7:
            return CORRUPT
        store(cursor + PEER_SEEN, tail)
    data, offset = load(cursor + DATA), position & (size - 1)
    header = atomics.load_relaxed(data + offset)  # Atomic, so what is checked is what is used.
    if header == _header(position, PADDING):
        position = wrapping_add(position, size - offset)
        unread -= size - offset
        offset = 0
        header = atomics.load_relaxed(data)
    length = header & 0xFFFF_FFFF
    record = record_bytes(length)
    if header != _header(position, length) or record > min(unread, size - offset):
        return CORRUPT
    store(cursor + FOUND_AT, data + offset + RECORD_HEADER)
    store(cursor + FOUND_LENGTH, length)
    store(cursor + FOUND_END, wrapping_add(position, record))
    return cursor


@subroutine
def next_lane(end: int) -> int:
    """Return the cursor of a lane with a message, which its FOUND_ words describe."""
    turn = at = load(end + TURN)
    while True:
        found = _find_message(end + at)
        at = _following(end, at)
        if found != NOT_NOW or at == turn:
            return found


@subroutine
def _following(end: int, at: int) -> int:
    return at + CURSOR_BYTES if at + CURSOR_BYTES < load(end + CURSORS_END) else FIRST_CURSOR


@subroutine
def consume(end: int, cursor: int) -> None:
    """Step past the message found. Lanes take turns, so none can starve another."""
    _move_on(cursor, load(cursor + FOUND_END), load(cursor + FOUND_LENGTH))
    store(end + TURN, _following(end, cursor - end))


@subroutine
def _move_on(cursor: int, position: int, length: int) -> None:
    store(cursor + POSITION, position)
    store(cursor + MESSAGES, wrapping_add(load(cursor + MESSAGES), 1))
    store(cursor + PAYLOAD_BYTES, wrapping_add(load(cursor + PAYLOAD_BYTES), length))


@subroutine
def publish(cursor: int) -> None:
    mine, before, position = load(cursor + MINE), load(cursor + PUBLISHED), load(cursor + POSITION)
    if position == before:
        return
    store(cursor + PUBLISHED, position)
    atomics.store_relaxed(mine + layout.MESSAGES, load(cursor + MESSAGES))
    atomics.store_relaxed(mine + layout.PAYLOAD_BYTES, load(cursor + PAYLOAD_BYTES))
    atomics.store_release(mine + layout.POSITION, position)
    # The sleeper stores WANTED and then loads POSITION. Without a fence on each side both loads
    # may pass the stores, even on x86, and the wake-up is lost.
    atomics.full_fence()
    wanted = atomics.load_relaxed(load(cursor + THEIRS) + layout.WANTED)
    if 0 < wrapping_sub(wanted, before) <= wrapping_sub(position, before):
        _wake(mine)
    atomics.store_release(mine + layout.SETTLED, position)


@subroutine
def _wake(side: int) -> None:
    atomics.system_call(atomics.SYS_FUTEX, side + layout.POSITION, _FUTEX_WAKE, _EVERYONE)
    atomics.store_relaxed(side + layout.WOKE_AT_NS, atomics.now_ns())


@kernel
def announce(side: int, presence: int) -> None:
    """Arrive or leave. The wake-up also makes good any that a killed predecessor owed."""
    atomics.store_release(side + layout.PRESENCE, presence)
    _wake(side)


@kernel
def read_word(address: int) -> int:
    return atomics.load_acquire(address)
