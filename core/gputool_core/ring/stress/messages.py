"""Makes and checks stress messages. docs/ringbuf-stress.md gives their format."""

from gputool_core.jit import kernel, subroutine
from gputool_core.ring.layout import MOST_LANES
from gputool_core.ring.machine import (
    address_of,
    advance,
    copy,
    leading_zeros,
    load,
    load_unaligned,
    now_ns,
    scratch,
    store,
    store_unaligned,
    times,
)
from gputool_core.ring.stress import ledger as at

_STEP = 0x9E37_79B9_7F4A_7C15 - (1 << 64)  # 2**64 over the golden ratio.
_LOW_48 = (1 << 48) - 1
_RESENT = 1 << 56
_STAMPED = 16  # The shortest message that has a time in it.
_spare_word = scratch(8)


@subroutine
def _mix(word: int) -> int:
    word = times(word, _STEP)
    return word ^ ((word >> 32) & 0xFFFF_FFFF)


@subroutine
def _key(ledger: int, name: int, length: int) -> int:
    return _mix(advance(_mix(name ^ _mix(load(ledger + at.SEED))), length))


@subroutine
def _stamp(time: int, key: int) -> int:
    """The time, under 16 bits that change if any one byte of it does."""
    return (time ^ time >> 16 ^ time >> 32 ^ key) << 48 | time


@subroutine
def length_of(ledger: int, name: int) -> int:
    shortest = load(ledger + at.SHORTEST)
    spread = load(ledger + at.LONGEST) - shortest + 1
    return shortest + (((_key(ledger, name & (_RESENT - 1), 0) >> 16) & 0x7FFF_FFFF) * spread >> 31)


@subroutine
def name_of(actor: int, sequence: int) -> int:
    resent = _RESENT if sequence < load(actor + at.RESEND_UNTIL) else 0
    return resent | load(actor + at.LANE) << 48 | sequence


@subroutine
def fill(ledger: int, name: int, address: int, length: int) -> None:
    key, whole = _key(ledger, name, length), length >> 3
    store_unaligned(address, name)
    for index in range(1, whole):
        store_unaligned(address + 8 * index, advance(key, times(index, _STEP)))
    if length & 7:
        last = _spare_word()
        store(last, advance(key, times(whole, _STEP)))
        copy(address + 8 * whole, last, length & 7)
    if length >= _STAMPED:
        store_unaligned(address + 8, _stamp(now_ns() & _LOW_48, key))


@subroutine
def _is_intact(ledger: int, name: int, address: int, length: int) -> bool:
    key, whole = _key(ledger, name, length), length >> 3
    wrong = name >> 57 | (name >> 48) & 0xFF & -MOST_LANES
    for index in range(2, whole):
        wrong |= load_unaligned(address + 8 * index) ^ advance(key, times(index, _STEP))
    if length & 7:
        last, expected = _spare_word(), advance(key, times(whole, _STEP))
        store(last, expected)
        copy(last, address + 8 * whole, length & 7)
        wrong |= load(last) ^ expected
    if length >= _STAMPED:
        stamp = load_unaligned(address + 8)
        wrong |= stamp ^ _stamp(stamp & _LOW_48, key)
    if load(ledger + at.CHECKS_LENGTH):
        wrong |= length ^ length_of(ledger, name)
    return wrong == 0


@subroutine
def _add(address: int, amount: int) -> None:
    store(address, load(address) + amount)


@subroutine
def judge(ledger: int, address: int, length: int) -> None:
    """Check one message's content and its place in the sequence, and enter it in the ledger."""
    name = load_unaligned(address) if length >= 8 else -1
    lane, sequence = (name >> 48) & (MOST_LANES - 1), name & _LOW_48
    due = load(ledger + at.NEXT + 8 * lane)
    if length < 8 or not _is_intact(ledger, name, address, length):
        _add(ledger + at.CORRUPT, 1)
        _add(ledger + (at.NEXT + 8 * lane if sequence == due else at.NAMELESS), 1)
        return

    missing = ledger + at.MISSING + 8 * at.WINDOW * lane
    if sequence >= due:
        for skipped in range(max(due, sequence - at.WINDOW), sequence):
            store(missing + 8 * (skipped & (at.WINDOW - 1)), skipped + 1)
        _add(ledger + at.SKIPPED, sequence - due)
        _add(ledger + at.BYTES, length)
        store(ledger + at.NEXT + 8 * lane, sequence + 1)
        if length >= _STAMPED:
            _note_latency(ledger, (now_ns() - (load_unaligned(address + 8) & _LOW_48)) & _LOW_48)
    elif load(missing + 8 * (sequence & (at.WINDOW - 1))) == sequence + 1:
        store(missing + 8 * (sequence & (at.WINDOW - 1)), 0)
        _add(ledger + at.REORDERED, 1)
        _add(ledger + at.BYTES, length)
    elif not (name & _RESENT or (load(ledger + at.RESUMED + 8 * lane) and sequence == due - 1)):
        # A replacement repeats what its predecessor may have had in hand; nobody else may.
        _add(ledger + at.DUPLICATED, 1)
    store(ledger + at.RESUMED + 8 * lane, 0)


@subroutine
def _note_latency(ledger: int, ns: int) -> None:
    shift = max(63 - at.SUB_BUCKET_BITS - leading_zeros(ns), 0)
    _add(ledger + at.HISTOGRAM + 8 * ((shift << at.SUB_BUCKET_BITS) + (ns >> shift)), 1)
    store(ledger + at.SLOWEST_NS, max(load(ledger + at.SLOWEST_NS), ns))


def bucket_floor(bucket: int) -> int:
    """The least latency that `_note_latency` counts in this bucket."""
    shift = max((bucket >> at.SUB_BUCKET_BITS) - 1, 0)
    return (bucket - (shift << at.SUB_BUCKET_BITS)) << shift


@kernel
def compose(ledger: int, actor: int, sequence: int, address: int) -> int:
    """Write a message at the address, and return its length."""
    name = name_of(actor, sequence)
    length = length_of(ledger, name)
    fill(ledger, name, address, length)
    return length


@kernel
def check(ledger: int, message: bytes | memoryview) -> None:
    judge(ledger, address_of(message), len(message))
