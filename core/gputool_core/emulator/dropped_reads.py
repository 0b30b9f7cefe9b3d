"""Tells when the threads whose load is in a race make no use of what they read.

Triton loads a small tensor in every warp, and lets only some threads store it. For an update in
place, the other threads' loads race with the store, and nothing comes of them.
"""

import numpy as np

from gputool_core.emulator.program.builder import OP_COLUMNS, Program
from gputool_core.emulator.runtime import races
from gputool_core.emulator.runtime.state import COMPUTES, SINK, Record
from gputool_core.emulator.workspace import Workspace

_FIELDS = ("operands", "results", "data", "controls", "guard", "flags")


def is_dropped_read(workspace: Workspace, index: int, record: Record) -> bool:
    """Whether `record`, at op `index`, is such a race."""
    if record.cause not in races.WITHIN_BLOCK:
        return False
    origins = workspace.program.origins
    for load, masks in ((index, record.lanes), (record.other, record.other_lanes)):
        if origins[load].instruction.opcode == "ld":
            users, is_shuffled = _users(workspace.program, load)
            if users is None:
                return False
            readers = np.array([masks[warp] for warp in range(32)], np.uint32)
            if is_shuffled:
                # A store of what came of the shuffle cannot overtake the loads that fed it.
                if record.cause == races.IN_WARP and index in users:
                    return True
                readers[readers != 0] = 0xFFFFFFFF
            return not (workspace.ran_by[list(users)] & readers).any()
    return False


def _users(program: Program, load: int) -> tuple[set[int] | None, bool]:
    """The ops with effects that the loaded value can reach, and whether a shuffle is on the way.

    There is no such set if it can decide whether an op runs.
    """
    ops = program.ops[:, [OP_COLUMNS[name] for name in _FIELDS]].tolist()
    operands, temporaries = program.operands.tolist(), set(program.storage.temporaries)
    reached, users, is_shuffled, known = set[int](), set[int](), False, -1
    while known != (known := len(reached - temporaries)):
        for index, (start, results, data, controls, guard, flags) in enumerate(ops):
            written = set(operands[start : start + results]) - {SINK}
            read = operands[start + results : start + results + data + controls]
            is_shuffle = program.origins[index].instruction.opcode == "shfl"
            if guard in reached and not flags & COMPUTES:
                return None, is_shuffled
            if index == load or not reached.isdisjoint((*read, guard)):
                reached |= written
                is_shuffled |= is_shuffle
                if index != load and not flags & COMPUTES and not is_shuffle:
                    users.add(index)
            else:
                reached -= written & temporaries  # Every instruction uses those afresh.
    return users, is_shuffled
