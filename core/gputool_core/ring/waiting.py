"""Spin briefly, then sleep on the peer's position, without losing a wake-up."""

from errno import EAGAIN, EINTR, ETIMEDOUT

from gputool_core.jit import kernel, subroutine
from gputool_core.jit.intrinsics import load, scratch, store, wrapping_add, wrapping_sub
from gputool_core.ring import atomics, lanes, layout
from gputool_core.ring.lanes import CURSOR_BYTES, CURSORS_END, FIRST_CURSOR, TARGET, THEIRS

# A GPU cannot wake a futex, so its peer naps for an eighth of the time it has already waited.
_SHORTEST_NAP_NS = 20_000
_LONGEST_NAP_NS = 10_000_000

_FUTEX_WAIT_BITSET = 9  # The form of FUTEX_WAIT that takes an absolute time.
_ANY_BITS = 0xFFFF_FFFF
_SYS_FUTEX_WAITV = 449  # Linux 5.16 and later.
_FUTEX_32 = 2
_WAITV_BYTES = 24  # struct futex_waitv: the value, the address and the flags.
_futex_list = scratch(_WAITV_BYTES * layout.MOST_LANES)


@kernel
def wait(end: int, length: int, waited_ns: int, spin_ns: int, limit_ns: int) -> bool:
    """Wait for a message, or for room for `length` bytes. Return whether it came.

    A signal, a peer that attaches or leaves, and `limit_ns` end the wait. One thread at a time.
    """
    first, last = end + FIRST_CURSOR, end + load(end + CURSORS_END)
    for cursor in range(first, last, CURSOR_BYTES):
        ahead = layout.RECORD_HEADER
        if load(end + lanes.IS_PRODUCER):
            ahead = min(lanes.room_needed(cursor, length) - load(cursor + lanes.SIZE), 0)
        store(cursor + TARGET, wrapping_add(load(cursor + lanes.POSITION), ahead))

    start = now = atomics.now_ns()
    while now - start < min(spin_ns - waited_ns, limit_ns):
        atomics.relax()
        if _any_arrived(first, last):
            return True
        now = atomics.now_ns()
    while now - start < limit_ns:
        nap = min(max((waited_ns + now - start) >> 3, _SHORTEST_NAP_NS), _LONGEST_NAP_NS)
        if _sleep(first, last, start + limit_ns, now + nap) != -ETIMEDOUT:
            break
        if _any_arrived(first, last):
            return True
        now = atomics.now_ns()
    return _any_arrived(first, last)


@subroutine
def _has_arrived(cursor: int, position: int) -> bool:
    """An impossible position ends the wait too, so that the next attempt reports it."""
    return not 0 < wrapping_sub(load(cursor + TARGET), position) <= load(cursor + lanes.SIZE)


@subroutine
def _any_arrived(first: int, last: int) -> bool:
    arrived = False
    for cursor in range(first, last, CURSOR_BYTES):
        arrived |= _has_arrived(
            cursor, atomics.load_acquire(load(cursor + THEIRS) + layout.POSITION)
        )
    return arrived


@subroutine
def _sleep(first: int, last: int, deadline: int, nap_deadline: int) -> int:
    for cursor in range(first, last, CURSOR_BYTES):
        atomics.store_relaxed(load(cursor + lanes.MINE) + layout.WANTED, load(cursor + TARGET))
    atomics.full_fence()  # Pairs with the one in `publish`.

    futexes, count, must_poll = _futex_list(), 0, False
    for cursor in range(first, last, CURSOR_BYTES):
        theirs = load(cursor + THEIRS)
        position = atomics.load_acquire(theirs + layout.POSITION)
        if _has_arrived(cursor, position):
            return 0
        must_poll |= (
            atomics.load_relaxed(theirs + layout.PRESENCE) & layout.STATE_MASK == layout.POLLED
        )
        entry = futexes + count * _WAITV_BYTES
        store(entry, position & 0xFFFF_FFFF)
        store(entry + 8, theirs + layout.POSITION)
        store(entry + 16, _FUTEX_32)
        count += 1

    nap_deadline = min(nap_deadline, deadline)
    result = _futex_wait(futexes, count, nap_deadline if must_poll else deadline)
    if result < 0 and result not in (-ETIMEDOUT, -EAGAIN, -EINTR):  # No futex_waitv here.
        return _futex_wait(futexes, 1, nap_deadline)
    if result == -ETIMEDOUT and not must_poll:
        _count_missed_wakeups(first, last, deadline)
    return result


@subroutine
def _futex_wait(futexes: int, count: int, deadline: int) -> int:
    until = atomics.timespec()
    store(until, deadline // atomics.NS_PER_SECOND)
    store(until + 8, deadline % atomics.NS_PER_SECOND)
    if count > 1:
        return atomics.system_call(
            _SYS_FUTEX_WAITV, futexes, count, 0, until, atomics.CLOCK_MONOTONIC
        )
    value, address = load(futexes), load(futexes + 8)
    return atomics.system_call(
        atomics.SYS_FUTEX, address, _FUTEX_WAIT_BITSET, value, until, 0, _ANY_BITS
    )


@subroutine
def _count_missed_wakeups(first: int, last: int, deadline: int) -> None:
    """A timeout would hide a lost wake-up, so look for one after every sleep that timed out.

    Finding data proves nothing: it may have come since. But a peer that has settled past the
    target has sent its wake-up, and had it done so before the deadline, no timeout was possible.
    """
    for cursor in range(first, last, CURSOR_BYTES):
        theirs = load(cursor + THEIRS)
        settled = (
            wrapping_sub(atomics.load_acquire(theirs + layout.SETTLED), load(cursor + TARGET)) >= 0
        )
        if settled and atomics.load_relaxed(theirs + layout.WOKE_AT_NS) < deadline:
            counter = load(cursor + lanes.MINE) + layout.MISSED_WAKEUPS
            atomics.store_relaxed(counter, wrapping_add(atomics.load_relaxed(counter), 1))
