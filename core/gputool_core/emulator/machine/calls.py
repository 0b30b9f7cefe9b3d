"""A thread's stacks. Its frames lie in local memory, and its return addresses apart from that."""

from gputool_core.emulator.ir.ops import Op
from gputool_core.emulator.ir.program import Callee
from gputool_core.emulator.machine.addresses import LOCAL_BASE
from gputool_core.emulator.machine.state import Warp
from gputool_core.emulator.native.structs import Struct, size_of
from gputool_core.emulator.native.system import fill_bytes


class CallRecord(Struct):
    """It follows the registers that a recursive call saves, each with its shadow."""

    call: Op
    callee: Callee
    frame_before: int
    top_before: int
    depth_before: int
    saved_rows: int
    stack_bytes: int  # What the thread's calls take of a GPU's stack, this one included.


def record_below(warp: Warp, lane: int, depth: int) -> CallRecord:
    start = warp.calls + lane * warp.machine.program.call_bytes
    return CallRecord(start + depth - size_of(CallRecord))


def local_address(warp: Warp, lane: int, offset: int) -> int:
    """Where a lane's own bytes are in `warp.local`, which has one lane's after another's."""
    return LOCAL_BASE + lane * warp.machine.program.stack_bytes + offset


def clear_frame(warp: Warp, lane: int, offset: int, size: int) -> None:
    """Make new local memory unwritten."""
    address = local_address(warp, lane, offset)
    fill_bytes(warp.local.data + address, 0, size)
    fill_bytes(warp.local.shadow + address, 0xFF, size)
