"""What one warp's access to shared memory costs.

The groups and the pairing rule are those that NVIDIA stated for Volta and Turing and that were
measured for loads on an A100; docs/stage-memory.md has the sources.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from gputool_core.devices import WARP_SIZE
from gputool_core.errors import RuleError
from gputool_core.quantities import checked_integer
from gputool_core.swizzle import BANK_BYTES, BANKS, LINE_BYTES

MATRIX_ROWS = 8  # Of one of ldmatrix's matrices.
MATRIX_ROW_BYTES = 16
_WIDTHS = (1, 2, 4, 8, 16)


@dataclass(frozen=True, slots=True)
class BankConflicts:
    wavefronts: int  # Passes over the banks.
    conflicts: int  # Those beyond one for each group of lanes.

    @property
    def ideal_wavefronts(self) -> int:
        return self.wavefronts - self.conflicts


def bank_conflicts(addresses: Iterable[int | None], width: int) -> BankConflicts:
    """Return the cost of one warp's load of `width` bytes a lane: 1, 2, 4, 8 or 16.

    `addresses` has up to 32 lanes' byte addresses, and None for an inactive lane. Raises RuleError
    if one is misaligned.
    """
    if checked_integer("width", width) not in _WIDTHS:
        raise RuleError("width", f"width is {width}; use 1, 2, 4, 8 or 16 bytes")
    width = int(width)
    lanes = _checked(addresses, width)
    lanes += [None] * (WARP_SIZE - len(lanes))
    return cost_of(([lanes[n] for n in group] for group in lane_groups(lanes, width)), width)


def lane_groups(lanes: Sequence[int | None], width: int, *, is_matrix: bool = False) -> list[range]:
    """The lanes that are served together, given the addresses of all 32."""
    size = LINE_BYTES // max(width, BANK_BYTES) * (2 if not is_matrix and _is_paired(lanes) else 1)
    return [range(first, min(first + size, WARP_SIZE)) for first in range(0, WARP_SIZE, size)]


def ldmatrix_conflicts(addresses: Iterable[int]) -> BankConflicts:
    """The cost of one `ldmatrix` or `stmatrix`: x1, x2 or x4 takes 8, 16 or 32 rows' addresses."""
    rows = _checked(addresses, MATRIX_ROW_BYTES)
    if len(rows) not in (8, 16, 32) or None in rows:
        given = len(rows) - rows.count(None)
        raise RuleError("ldmatrix", f"got {given} addresses; give 8, 16 or 32, and no None")
    starts = range(0, len(rows), MATRIX_ROWS)
    return cost_of((rows[first : first + MATRIX_ROWS] for first in starts), MATRIX_ROW_BYTES)


def cost_of(groups: Iterable[Sequence[int | None]], width: int) -> BankConflicts:
    """The cost of groups of lanes that are each served together."""
    passes = [busiest_bank(group, width) for group in groups]
    return BankConflicts(sum(passes), sum(passes) - sum(map(bool, passes)))


def busiest_bank(addresses: Iterable[int | None], width: int) -> int:
    """The most distinct words that the lanes want of any one bank. Sharing a word is free."""
    words = {word for at in addresses if at is not None for word in words_of(at, width)}
    return max(Counter(word % BANKS for word in words).values(), default=0)


def words_of(address: int, width: int) -> range:
    return range(address // BANK_BYTES, (address + width - 1) // BANK_BYTES + 1)


def _is_paired(lanes: Sequence[int | None]) -> bool:
    """Whether every lane agrees with its neighbour, or else every lane with the next but one."""
    return any(
        all(at is None or lanes[lane ^ distance] in (None, at) for lane, at in enumerate(lanes))
        for distance in (1, 2)
    )


def _checked(addresses: Any, width: int) -> list[int | None]:
    if not isinstance(addresses, Iterable):
        raise RuleError("addresses", f"addresses is {addresses!r:.40}; give one for each lane")
    lanes: list[int | None] = []
    for lane, address in enumerate(addresses):
        if lane == WARP_SIZE:
            raise RuleError("warp-size", f"got over {WARP_SIZE} addresses; give one warp's")
        name = f"lane {lane}'s address"
        at = None if address is None else checked_integer(name, address, lowest=0)
        if at and at % width:
            raise RuleError(
                "misaligned",
                f"lane {lane}'s address is {at}; an access of {width} bytes faults unless it is "
                f"at a multiple of {width}",
            )
        lanes.append(at)
    return lanes
