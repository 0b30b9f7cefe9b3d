"""Finds a block that exits while a bulk store may still be reading its shared memory.

Algorithm: such a store stays among its warp's tasks until a wait covers it. It cannot see whether
the store would have ended in time, which on a GPU it mostly does.
"""

from gputool_core.emulator.ir.ops import Mode
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.faults import Cause, Level, report
from gputool_core.emulator.machine.observers import Observer
from gputool_core.emulator.machine.state import Block, Task

CHECK = Observer(lambda program: program.features & Feature.ASYNC_PROXY)

_EXIT_UNDER_STORE = Cause(
    "race",
    "the block exits while this {op} may still be reading its shared memory",
    "wait for it with cp.async.bulk.wait_group.read first",
    Level.WARNING,
)


@CHECK.on(events.block_ended)
def _ended(block: Block) -> None:
    for index in range(block.machine.block_warps):
        task = Task(block.warps[index].tasks[0])
        while task:
            if task.lanes & ~task.moved and task.op.mode & Mode.ASYNC_PROXY:
                report(task.warp, task.op, task.lanes, _EXIT_UNDER_STORE())
            task = task.next
