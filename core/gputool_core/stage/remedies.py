"""The padding and the swizzle under which one access would have no bank conflict."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gputool_core.devices import WARP_SIZE
from gputool_core.stage.banks import cost_of, lane_groups
from gputool_core.swizzle import BANK_BYTES, LINE_BYTES, MODES, Swizzle

_SHORTEST_ROW = 32  # Bytes. Lanes that are closer step along one row.
_LONGEST_SHIFT = 12


class Padding(NamedTuple):
    row_bytes: int
    extra_bytes: int

    def apply(self, offset: int) -> int:
        return offset + offset // self.row_bytes * self.extra_bytes


class Remedies(NamedTuple):
    padding: Padding | None
    swizzle: Swizzle | None


def remedies(addresses: Sequence[int | None], width: int, *, is_matrix: bool) -> Remedies:
    """Return the least padding and the simplest swizzle that the bank model finds conflict-free.

    Both count from the lowest address, and keep every `width` bytes whole and aligned.
    """
    lowest = min(address for address in addresses if address is not None)
    offsets = [None if address is None else address - lowest for address in addresses]
    offsets += [None] * (WARP_SIZE - len(offsets))
    groups = lane_groups(offsets, width, is_matrix=is_matrix)

    def cures(move: Callable[[int], int]) -> bool:
        moved = [None if offset is None else move(offset) for offset in offsets]
        return not cost_of(([moved[lane] for lane in group] for group in groups), width).conflicts

    unit = max(width, BANK_BYTES)
    return Remedies(
        next((padding for padding in _paddings(offsets, unit) if cures(padding.apply)), None),
        next((swizzle for swizzle in _swizzles(unit) if cures(swizzle.apply)), None),
    )


def _paddings(offsets: Sequence[int | None], unit: int) -> Iterator[Padding]:
    """Lanes that are a power of two apart show the length of a row. Failing that, try a line."""
    first, *others = (offset for offset in offsets if offset is not None)
    steps = {abs(others[n - 1] - first) for n in (1, 2, 4, 8, 16) if n <= len(others)}
    rows = sorted(step for step in steps if step >= _SHORTEST_ROW and step % unit == 0)
    for row in dict.fromkeys([*rows[:1], LINE_BYTES, *rows]):
        yield from (
            Padding(row, extra) for extra in range(unit, min(row, LINE_BYTES) // 2 + 1, unit)
        )


def _swizzles(unit: int) -> Iterator[Swizzle]:
    """TMA's modes first, as a copy applies those at no cost."""
    yield from (MODES[name] for name in ("32B", "64B", "128B"))
    line_bits = LINE_BYTES.bit_length() - 1
    for bits in range(1, line_bits):
        for base in range(unit.bit_length() - 1, line_bits - bits + 1):
            yield from (Swizzle(bits, base, shift) for shift in range(bits, _LONGEST_SHIFT + 1))
