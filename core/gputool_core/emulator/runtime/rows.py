"""Finds a register's row, and the shadow row that marks its unwritten bits."""

from gputool_core.emulator.native.lanes import fill, nonzero
from gputool_core.emulator.native.routines import helper
from gputool_core.emulator.native.structs import U32
from gputool_core.emulator.runtime.state import ROW_BYTES, Op, Warp


@helper
def row(warp: Warp, operand: int) -> U32:
    return U32(operand + (warp.frame & operand >> 63))


@helper
def operand(warp: Warp, op: Op, index: int) -> U32:
    return row(warp, op.operands[index])


@helper
def control(warp: Warp, op: Op, index: int) -> U32:
    return row(warp, op.operands[op.results + op.data + index])


@helper
def shadow(warp: Warp, operand: int) -> U32:
    """Shadows lie above the frame, in the reverse order. A constant's is all zero."""
    return U32(warp.frame - operand - ROW_BYTES) if operand < 0 else warp.machine.zeros


@helper
def unwritten_lanes(warp: Warp, operand: int) -> int:
    return nonzero(shadow(warp, operand))


@helper
def set_origin(warp: Warp, operand: int, origin: int) -> None:
    """Note that a row now has unwritten bits, and from where: see `origin_of`."""
    warp.origins[-operand >> 7] = origin
    warp.is_watched = True


@helper
def origin_of(warp: Warp, operand: int) -> int:
    """The index of the op that read unwritten memory, or a lane that took no part."""
    return warp.origins[-operand >> 7]


@helper
def mark_written(warp: Warp, operand: int, lanes: int) -> None:
    if warp.is_watched:
        fill(shadow(warp, operand), lanes, 0)
