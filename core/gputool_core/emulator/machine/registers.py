"""Finds a register's row, and keeps the marks by which checks follow values through registers.

Before an op uses or replaces a marked register, checks hear of it. Only warps that have such
registers pay for that.
"""

from enum import IntFlag, auto

from gputool_core.emulator.ir.operands import ROW_BYTES, SINK, Rows, row_number
from gputool_core.emulator.ir.ops import Op
from gputool_core.emulator.machine.state import Warp
from gputool_core.emulator.native.lanes import copy_lanes, nonzero, splat
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import U32
from gputool_core.emulator.native.system import on_stack


class Mark(IntFlag):
    UNWRITTEN = auto()  # Its shadow has the bits that are.
    COMPUTED = auto()  # Those came of arithmetic on unwritten bits, and are no mere copy.
    IN_FLIGHT = auto()  # A tensor core is writing it.


def row(warp: Warp, operand: int) -> U32:
    return U32(operand + (warp.frame if operand < 0 else warp.constants))


def lane_word(warp: Warp, rows: Rows, lane: int) -> int:
    """One lane's 64 bits."""
    return row(warp, rows[0])[lane] | row(warp, rows[1])[lane] << 32


def set_lane_word(warp: Warp, rows: Rows, lane: int, word: int) -> None:
    row(warp, rows[0])[lane], row(warp, rows[1])[lane] = word, word >> 32


def marks(warp: Warp, operand: int) -> int:
    return warp.row_marks[row_number(min(operand, 0))]  # Constants share an entry, which is 0.


def set_marks(warp: Warp, operand: int, new: int) -> None:
    number = row_number(operand)
    if bool(new) != bool(warp.row_marks[number]):
        warp.marked[number >> 6] ^= 1 << (number & 63)
        warp.marked_count += 1 if new else -1
    warp.row_marks[number] = new


def any_marks(warp: Warp, rows: Rows) -> int:
    found = 0
    for operand in rows:
        found |= marks(warp, operand)
    return found


def has_marked_operand(warp: Warp, op: Op) -> bool:
    found = any_marks(warp, op.results) | any_marks(warp, op.data) | any_marks(warp, op.controls)
    return bool(found | marks(warp, op.guard))


def _own_shadow(warp: Warp, operand: int) -> U32:
    """Shadows lie above the frame, in the reverse order."""
    return U32(warp.frame - operand - ROW_BYTES)


def shadow(warp: Warp, operand: int) -> U32:
    """A row, only to read, whose set bits are the register's unwritten ones."""
    is_unwritten = marks(warp, operand) & Mark.UNWRITTEN
    return _own_shadow(warp, operand) if is_unwritten else warp.machine.zeros


def unwritten_lanes(warp: Warp, operand: int) -> int:
    return nonzero(shadow(warp, operand))


def origin_of(warp: Warp, operand: int) -> int:
    """The index of the op that brought a register's unwritten bits, such as a load."""
    return warp.row_origins[row_number(operand)]


@routine
def set_shadow(
    warp: Warp, operand: int, lanes: int, bits: U32, origin: int, is_computed: bool
) -> None:
    """Give these lanes of a register new unwritten bits, or none."""
    old, own, is_new = marks(warp, operand), _own_shadow(warp, operand), nonzero(bits) & lanes
    if operand == SINK or not (is_new or old & Mark.UNWRITTEN):
        return
    if not old & Mark.UNWRITTEN:
        splat(0).store(own)
    kept = old & (Mark.IN_FLIGHT | (Mark.UNWRITTEN | Mark.COMPUTED) * bool(nonzero(own) & ~lanes))
    copy_lanes(own, lanes, bits)
    if is_new:
        kept |= Mark.UNWRITTEN | Mark.COMPUTED * is_computed
        warp.row_origins[row_number(operand)] = origin
    set_marks(warp, operand, kept)


def set_written(warp: Warp, operand: int, lanes: int) -> None:
    if marks(warp, operand):
        set_shadow(warp, operand, lanes, warp.machine.zeros, 0, False)


def set_unwritten(warp: Warp, operand: int, lanes: int, origin: int, is_computed: bool) -> None:
    ones: U32 = on_stack(U32, ROW_BYTES // 8)
    splat(-1).store(ones)
    set_shadow(warp, operand, lanes, ones, origin, is_computed)
