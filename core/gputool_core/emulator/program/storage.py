"""Gives each register, constant and variable of a kernel its place."""

from collections.abc import Hashable, Iterable
from itertools import count

from gputool_core.emulator.native.vectors import Vector
from gputool_core.emulator.runtime.state import (
    FIRST_BUFFER_WINDOW,
    FIRST_FREE_ROW,
    ROW_BYTES,
    WINDOW_BITS,
)
from gputool_core.ptx.syntax import Variable
from gputool_core.quantities import round_up

FIRST_SHARED_ADDRESS = 1024  # As on an H100.
# The start and size of the zeroed scratch that cooperative_groups/details/memory.h relies on.
RESERVED_SHARED = (128, 384)
_SHORT_BITS = 18
_DYNAMIC_ALIGNMENT = 1024
_SWIZZLE_PERIOD = 1024
_MOST_GAP_BYTES = 24 * 1024  # With these, shared memory still fits a matrix descriptor's 18 bits.


def buffer_address(window: int) -> int:
    return window << WINDOW_BITS | 1 << WINDOW_BITS - 1


def short_address(address: int) -> int:
    """32 bits for the start of a constant or a parameter, which has at most 64 KiB."""
    return address >> WINDOW_BITS << _SHORT_BITS | 1 << _SHORT_BITS - 1


def long_address(address: Vector) -> Vector:
    """Undo `short_address`, whatever has been added since. A generic address stays as it is."""
    offset = (address & (1 << _SHORT_BITS) - 1) + (buffer_address(0) - (1 << _SHORT_BITS - 1))
    is_short = (address >= FIRST_BUFFER_WINDOW << _SHORT_BITS) & (address < 2**32)
    return is_short.where((address >> _SHORT_BITS << WINDOW_BITS) + offset, address)


class Storage:
    """Rows are handed out on first use, so a huge `.reg` range costs nothing.

    A constant's operand is its offset in the table plus one row, until a launch adds the table's
    address. Its key is a number, a tuple of 32, or something that the launch works out.
    """

    def __init__(self) -> None:
        self.next_row = FIRST_FREE_ROW
        self.constants: dict[Hashable, int] = {}
        self.special_rows: dict[str, int] = {}
        self.windows: dict[Variable, int] = {}  # Of kernel parameters and module variables.
        self.shared: dict[Variable, int] = {}
        self.static_smem = 0
        self.dynamic_start = FIRST_SHARED_ADDRESS
        self._registers: dict[Variable, tuple[int, ...]] = {}
        self.temporaries: list[int] = []
        self._temporaries_used = count()

    @property
    def frame_bytes(self) -> int:
        return -self.next_row

    def new_row(self) -> int:
        self.next_row -= ROW_BYTES
        return self.next_row + ROW_BYTES

    def register(self, variable: Variable) -> tuple[int, ...]:
        if variable not in self._registers:
            words = variable.lanes * -(-variable.type.bits // 32)
            self._registers[variable] = tuple(self.new_row() for _ in range(words))
        return self._registers[variable]

    def special(self, name: str) -> int:
        if name not in self.special_rows:
            self.special_rows[name] = self.new_row()
        return self.special_rows[name]

    def constant(self, key: Hashable) -> int:
        return self.constants.setdefault(key, ROW_BYTES * (len(self.constants) + 1))

    def temporary(self) -> int:
        """A row that is free until `release_temporaries`."""
        if (index := next(self._temporaries_used)) == len(self.temporaries):
            self.temporaries.append(self.new_row())
        return self.temporaries[index]

    def release_temporaries(self) -> None:
        self._temporaries_used = count()

    def buffer(self, variable: Variable) -> int:
        window = self.windows.setdefault(variable, FIRST_BUFFER_WINDOW + len(self.windows))
        return buffer_address(window)

    def place_shared(self, variables: Iterable[Variable]) -> None:
        """Leave a gap after each array, to catch overruns, that changes no bank or swizzle."""
        variables = sorted(variables, key=lambda variable: variable.position)
        static = [variable for variable in variables if variable.size is not None]
        gap = _SWIZZLE_PERIOD if len(static) * _SWIZZLE_PERIOD <= _MOST_GAP_BYTES else ROW_BYTES
        end = FIRST_SHARED_ADDRESS
        for variable in static:
            self.shared[variable] = start = round_up(end, variable.alignment)
            end = start + (variable.size or 0) + gap
            self.static_smem = round_up(self.static_smem, variable.alignment) + (variable.size or 0)
        self.dynamic_start = round_up(end, _DYNAMIC_ALIGNMENT)
        self.shared |= {array: self.dynamic_start for array in variables if array.size is None}
