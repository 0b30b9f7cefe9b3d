"""The lines of shared memory that an MMA is to take for unwritten in a trial run."""

from typing import Annotated

from gputool_core.emulator.machine.addresses import SHARED_LINES, shared_offset
from gputool_core.emulator.machine.observers import State
from gputool_core.emulator.machine.state import Access, Task, Warp
from gputool_core.emulator.native.structs import U8


class _TaskDoubts(State, on=Task):
    lines: Annotated[U8, 2 * SHARED_LINES]  # Of both blocks of a pair.


class _WarpDoubts(State, on=Warp):
    lines: Annotated[U8, 2 * SHARED_LINES]


def line_number(rank: int, address: int) -> int:
    return (rank & 1) * SHARED_LINES + (shared_offset(address) >> 7)


def doubt_line(access: Access, is_doubted: bool) -> None:
    """Have the MMA that announces this line take it for unwritten, or not."""
    task = access.unit_task
    lines = _TaskDoubts.of(task).lines if task else _WarpDoubts.of(access.warp).lines
    lines[line_number(access.region.block.rank, access.base)] = is_doubted


def doubted_lines(warp: Warp, task: Task) -> U8:
    return U8(_TaskDoubts.held_by(task).address if task else _WarpDoubts.held_by(warp).address)
