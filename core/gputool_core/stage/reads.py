"""The ways a warp reads a whole tile, and which wavefront serves each lane."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from gputool_core.devices import WARP_SIZE
from gputool_core.errors import RuleError
from gputool_core.quantities import shape_text
from gputool_core.stage import banks
from gputool_core.stage.banks import MATRIX_ROW_BYTES, MATRIX_ROWS, BankConflicts
from gputool_core.stage.config import Pair, one_of
from gputool_core.stage.placement import Offsets, Placement
from gputool_core.swizzle import BANKS

READS = ("ldmatrix", "rows", "columns")


@dataclass(frozen=True, slots=True)
class LaneAccess:
    """One lane's bytes, in the wavefront that delivers them."""

    wavefront: int
    banks: range
    element: Pair  # The first of them, as the tile's row and column.


class TileRead:
    """`ldmatrix` takes 8 lines of 16 bytes at a time; `rows` and `columns` an element a lane."""

    def __init__(self, placement: Placement, addresses: Offsets, read: str) -> None:
        """`addresses` has the swizzled byte of each element, in the tile's shape."""
        self._addresses = addresses
        numbers = np.arange(addresses.size).reshape(addresses.shape)
        if one_of("read", read, READS) == "ldmatrix":
            self._width = MATRIX_ROW_BYTES
            order, lanes = self._matrix_rows(placement, numbers), MATRIX_ROWS
        else:
            self._width = placement.element_bytes
            order = (numbers if read == "rows" else numbers.T).ravel()
            lanes = WARP_SIZE // 2 if self._width == 8 else WARP_SIZE
        self._groups = np.split(order, range(lanes, order.size, lanes))

    @property
    def cost(self) -> BankConflicts:
        return banks.cost_of(map(self._addresses_of, self._groups), self._width)

    def worst_group(self) -> list[LaneAccess]:
        """The lanes of the worst group, leaving out those that share another's word."""
        group = max(self._groups, key=self._passes)
        lanes: dict[range, int] = {}
        for address, number in zip(self._addresses_of(group), group.tolist(), strict=True):
            lanes.setdefault(banks.words_of(address, self._width), number)
        queued: Counter[int] = Counter()
        served = []
        for words, number in lanes.items():
            bank = words.start % BANKS
            element = divmod(number, self._addresses.shape[1])
            served.append(LaneAccess(queued[bank], range(bank, bank + len(words)), element))
            queued[bank] += 1
        return served

    def _passes(self, group: Offsets) -> int:
        return banks.busiest_bank(self._addresses_of(group), self._width)

    def _addresses_of(self, group: Offsets) -> list[int]:
        addresses: list[int] = self._addresses.take(group).tolist()
        return addresses

    def _matrix_rows(self, placement: Placement, numbers: Offsets) -> Offsets:
        by_line = numbers if placement.config.is_row_major else numbers.T
        check_ldmatrix(placement, (numbers.shape[0], numbers.shape[1]))
        return by_line[:, :: MATRIX_ROW_BYTES // placement.element_bytes].T.ravel()


def check_ldmatrix(placement: Placement, shape: Pair) -> None:
    lines, length = placement.oriented(shape)
    per_row, swizzle = MATRIX_ROW_BYTES // placement.element_bytes, placement.config.swizzle
    if lines % MATRIX_ROWS or length % per_row or placement.strip % per_row:
        raise RuleError(
            "ldmatrix-shape",
            f"ldmatrix reads {MATRIX_ROWS} lines of {MATRIX_ROW_BYTES} bytes at a time, so a "
            f"tile must be a multiple of {shape_text(placement.oriented((MATRIX_ROWS, per_row)))}, "
            f"not {shape_text(placement.config.tile_shape)}",
        )
    if placement.pitch % MATRIX_ROW_BYTES:
        raise RuleError(
            "ldmatrix-padding",
            f"ldmatrix reads lines that start at multiples of {MATRIX_ROW_BYTES} bytes, and with "
            f"this padding they are {placement.pitch} apart",
        )
    if swizzle.flip8 or (swizzle.bits and 1 << swizzle.base < MATRIX_ROW_BYTES):
        raise RuleError(
            "ldmatrix-swizzle",
            f"ldmatrix reads {MATRIX_ROW_BYTES} bytes that lie together, and this swizzle splits "
            "them; use another, or read rows or columns",
        )
