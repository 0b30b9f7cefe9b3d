"""Makes and checks stress messages. docs/ringbuf-stress.md gives their format."""

from gputool_core.jit import intrinsics, kernel, subroutine
from gputool_core.jit.intrinsics import address_of, load, store
from gputool_core.ring.atomics import now_ns
from gputool_core.ring.layout import MOST_LANES
from gputool_core.ringbuf_stress import counters as at

_STEP = 0x9E37_79B9_7F4A_7C15 - (1 << 64)  # 2**64 over the golden ratio.
_LOW_48 = (1 << 48) - 1
_RESENT = 1 << 56
_STAMPED = 16  # The shortest message that has a time in it.
_spare_word = intrinsics.scratch(8)


@subroutine
def _mix(word: int) -> int:
    word = intrinsics.wrapping_mul(word, _STEP)
    return word ^ ((word >> 32) & 0xFFFF_FFFF)


@subroutine
def _key(counters: int, tag: int, length: int) -> int:
    return _mix(intrinsics.wrapping_add(_mix(tag ^ _mix(load(counters + at.SEED))), length))


@subroutine
def _stamp(time: int, key: int) -> int:
    """The time, under 16 bits that change if any one byte of it does."""
    return (time ^ time >> 16 ^ time >> 32 ^ key) << 48 | time


@subroutine
def length_of(counters: int, tag: int) -> int:
    shortest = load(counters + at.SHORTEST)
    spread = load(counters + at.LONGEST) - shortest + 1
    return shortest + (
        ((_key(counters, tag & (_RESENT - 1), 0) >> 16) & 0x7FFF_FFFF) * spread >> 31
    )


@subroutine
def tag_of(actor: int, sequence: int) -> int:
    resent = _RESENT if sequence < load(actor + at.RESEND_UNTIL) else 0
    return resent | load(actor + at.LANE) << 48 | sequence


@subroutine
def fill(counters: int, tag: int, address: int, length: int) -> None:
    key, full_words = _key(counters, tag, length), length >> 3
    store(address, tag)
    for index in range(1, full_words):
        store(
            address + 8 * index, intrinsics.wrapping_add(key, intrinsics.wrapping_mul(index, _STEP))
        )
    if length & 7:
        last = _spare_word()
        store(last, intrinsics.wrapping_add(key, intrinsics.wrapping_mul(full_words, _STEP)))
        intrinsics.copy(address + 8 * full_words, last, length & 7)
    if length >= _STAMPED:
        store(address + 8, _stamp(now_ns() & _LOW_48, key))


@subroutine
def _is_intact(counters: int, tag: int, address: int, length: int) -> bool:
    key, full_words = _key(counters, tag, length), length >> 3
    wrong = tag >> 57 | (tag >> 48) & 0xFF & -MOST_LANES
    for index in range(2, full_words):
        wrong |= load(address + 8 * index) ^ intrinsics.wrapping_add(
            key, intrinsics.wrapping_mul(index, _STEP)
        )
    if length & 7:
        last, expected = (
            _spare_word(),
            intrinsics.wrapping_add(key, intrinsics.wrapping_mul(full_words, _STEP)),
        )
        store(last, expected)
        intrinsics.copy(last, address + 8 * full_words, length & 7)
        wrong |= load(last) ^ expected
    if length >= _STAMPED:
        stamp = load(address + 8)
        wrong |= stamp ^ _stamp(stamp & _LOW_48, key)
    if load(counters + at.CHECKS_LENGTH):
        wrong |= length ^ length_of(counters, tag)
    return wrong == 0


@subroutine
def _add(address: int, amount: int) -> None:
    store(address, load(address) + amount)


@subroutine
def check_message(counters: int, address: int, length: int) -> None:
    """Check one message's content and its place in the sequence, and count it."""
    tag = load(address) if length >= 8 else -1
    lane, sequence = (tag >> 48) & (MOST_LANES - 1), tag & _LOW_48
    due = load(counters + at.NEXT + 8 * lane)
    if length < 8 or not _is_intact(counters, tag, address, length):
        _add(counters + at.CORRUPT, 1)
        _add(counters + (at.NEXT + 8 * lane if sequence == due else at.UNIDENTIFIED), 1)
        return

    missing = counters + at.MISSING + 8 * at.WINDOW * lane
    if sequence >= due:
        for skipped in range(max(due, sequence - at.WINDOW), sequence):
            store(missing + 8 * (skipped & (at.WINDOW - 1)), skipped + 1)
        _add(counters + at.SKIPPED, sequence - due)
        _add(counters + at.BYTES, length)
        store(counters + at.NEXT + 8 * lane, sequence + 1)
        if length >= _STAMPED:
            _note_latency(counters, (now_ns() - (load(address + 8) & _LOW_48)) & _LOW_48)
    elif load(missing + 8 * (sequence & (at.WINDOW - 1))) == sequence + 1:
        store(missing + 8 * (sequence & (at.WINDOW - 1)), 0)
        _add(counters + at.REORDERED, 1)
        _add(counters + at.BYTES, length)
    elif not (tag & _RESENT or (load(counters + at.RESUMED + 8 * lane) and sequence == due - 1)):
        # A replacement repeats what its predecessor may have had in hand; nobody else may.
        _add(counters + at.DUPLICATED, 1)
    store(counters + at.RESUMED + 8 * lane, 0)


@subroutine
def _note_latency(counters: int, ns: int) -> None:
    shift = max(63 - at.SUB_BUCKET_BITS - intrinsics.leading_zeros(ns), 0)
    _add(counters + at.HISTOGRAM + 8 * ((shift << at.SUB_BUCKET_BITS) + (ns >> shift)), 1)
    store(counters + at.SLOWEST_NS, max(load(counters + at.SLOWEST_NS), ns))


def bucket_floor(bucket: int) -> int:
    """The least latency that `_note_latency` counts in this bucket."""
    shift = max((bucket >> at.SUB_BUCKET_BITS) - 1, 0)
    return (bucket - (shift << at.SUB_BUCKET_BITS)) << shift


@kernel
def compose(counters: int, actor: int, sequence: int, address: int) -> int:
    """Write a message at the address, and return its length."""
    tag = tag_of(actor, sequence)
    length = length_of(counters, tag)
    fill(counters, tag, address, length)
    return length


@kernel
def check(counters: int, message: bytes | memoryview) -> None:
    check_message(counters, address_of(message), len(message))
