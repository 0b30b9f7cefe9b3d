"""What a mark holds, and what each access makes of it.

Time is counted in epochs. A block's start, its barriers and `__syncwarp` each begin a new one, and
blocks run one after another, so a mark's epoch also tells whether its block is this one.
"""

from enum import IntEnum, IntFlag

from gputool_core.emulator.native.structs import Struct

EPOCH_SHIFT = 16
PENDING = 0xFFFF  # As an epoch: a copy is in flight.
THREAD_BITS, WARP_BITS = 0x3FF, 0x3E0
SUSPECT = -1


class Kind(IntEnum):
    READ = 0
    ATOMIC = 1 << 10
    WRITE = 3 << 10  # Also the mask of this field.


class Sharing(IntEnum):
    """Who has made accesses of that kind, which need no order among themselves."""

    THREAD = 0
    WARP = 1 << 12
    BLOCK = 2 << 12
    GRID = 3 << 12  # Also the mask.


class Owned(IntFlag):
    """Before those came an access of another kind."""

    BY_BLOCK = 1 << 14
    BY_WARP = 1 << 15  # Since the last barrier.


class Now(Struct):
    """The first epochs of the accessing warp's periods, each as a mark with no other field."""

    block: int
    barrier: int
    warp: int
    is_shared: bool  # Then earlier blocks had other memory.


def next_mark(old: int, new: int, now: Now) -> int:
    """`new` is what the access would leave on untouched memory. Return SUSPECT or a mark."""
    if not old or (old < now.barrier and now.is_shared):
        return new
    kind, sharing = new & Kind.WRITE, old & Sharing.GRID
    owned = old & (Owned.BY_BLOCK | Owned.BY_WARP)
    is_alike = old & Kind.WRITE == kind and kind != Kind.WRITE
    if old < now.block or sharing == Sharing.GRID:
        return new | Sharing.GRID if is_alike and not owned else SUSPECT
    if old < now.barrier:
        return new | (Owned.BY_BLOCK if owned or not is_alike else 0)
    if old >> EPOCH_SHIFT == PENDING:
        return SUSPECT
    is_same_warp = sharing <= Sharing.WARP and not (old ^ new) & WARP_BITS
    if is_same_warp and old < now.warp:
        return new | (owned if is_alike else Owned.BY_WARP)
    if sharing == Sharing.THREAD and not (old ^ new) & THREAD_BITS:
        return new | owned | (0 if is_alike else Kind.WRITE)
    if is_alike and (is_same_warp or not owned & Owned.BY_WARP):
        return new | owned | (Sharing.WARP if is_same_warp else Sharing.BLOCK)
    return SUSPECT


def was_written(mark: int) -> bool:
    return mark & (Kind.WRITE | Owned.BY_BLOCK | Owned.BY_WARP) != 0
