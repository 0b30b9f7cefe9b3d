"""Gives each register, constant and shared array of a kernel its place."""

from collections.abc import Iterable
from itertools import count

from gputool_core.emulator.ir.operands import (
    CARRY,
    FIRST_FREE_ROW,
    FRAME_POINTER,
    ROW_BYTES,
    STACK_POINTER,
    ConstantKey,
    Rows,
)
from gputool_core.emulator.ir.program import SharedArray
from gputool_core.ptx.syntax import Variable
from gputool_core.quantities import round_up

FIRST_SHARED_ADDRESS = 1024  # As on an H100.
# The zeroed scratch that cooperative_groups/details/memory.h relies on.
RESERVED_SHARED = SharedArray(
    name="cooperative groups' scratch", start=128, size=384, starts_zeroed=True
)
_DYNAMIC_ALIGNMENT = 1024
_SWIZZLE_PERIOD = 1024
_MOST_GAP_BYTES = 24 * 1024  # With these, shared memory still fits a matrix descriptor's 18 bits.


class Storage:
    """Rows are handed out on first use, so a huge `.reg` range costs nothing."""

    def __init__(self) -> None:
        self.next_row = FIRST_FREE_ROW
        self.row_names = {STACK_POINTER: "sp", FRAME_POINTER: "fp", CARRY: "carry"}
        self.constants: dict[ConstantKey, int] = {}
        self.special_rows: dict[str, int] = {}
        self.shared: dict[Variable, int] = {}
        self.shared_arrays: list[SharedArray] = []
        self.static_smem = 0
        self.dynamic_start = FIRST_SHARED_ADDRESS
        self.transfer_rows: list[int] = []  # Through which calls pass arguments and results.
        self._registers: dict[Variable, Rows] = {}
        self._temporaries: list[int] = []
        self._temporaries_used = count()

    def register(self, variable: Variable, words: int) -> Rows:
        if variable not in self._registers:
            names = (variable.name + f".{word}" * (words > 1) for word in range(words))
            self._registers[variable] = tuple(map(self._new_row, names))
        return self._registers[variable]

    def special(self, name: str) -> int:
        if name not in self.special_rows:
            self.special_rows[name] = self._new_row(name)
        return self.special_rows[name]

    def constant(self, key: ConstantKey) -> int:
        return self.constants.setdefault(key, ROW_BYTES * (len(self.constants) + 1))

    def transfer(self, words: int) -> Rows:
        while len(self.transfer_rows) < words:
            self.transfer_rows.append(self._new_row(f"passed{len(self.transfer_rows)}"))
        return tuple(self.transfer_rows[:words])

    def temporary(self) -> int:
        """A row that is free until `release_temporaries`."""
        if (index := next(self._temporaries_used)) == len(self._temporaries):
            self._temporaries.append(self._new_row(f"t{index}"))
        return self._temporaries[index]

    def release_temporaries(self) -> None:
        self._temporaries_used = count()

    def place_shared(self, variables: Iterable[Variable]) -> None:
        """Leave a gap after each array, to catch overruns, that changes no bank or swizzle."""
        variables = sorted(variables, key=lambda variable: (variable.position, variable.name))
        static = [variable for variable in variables if variable.size is not None]
        gap = _SWIZZLE_PERIOD if len(static) * _SWIZZLE_PERIOD <= _MOST_GAP_BYTES else ROW_BYTES
        end = FIRST_SHARED_ADDRESS
        for variable in static:
            self.shared[variable] = start = round_up(end, variable.alignment)
            size = variable.size or 0
            self.shared_arrays.append(SharedArray(name=variable.name, start=start, size=size))
            end = start + size + gap
            self.static_smem = round_up(self.static_smem, variable.alignment) + size
        self.dynamic_start = round_up(end, _DYNAMIC_ALIGNMENT)
        self.shared |= {array: self.dynamic_start for array in variables if array.size is None}

    def _new_row(self, name: str) -> int:
        self.row_names[row := self.next_row] = name
        self.next_row -= ROW_BYTES
        return row
