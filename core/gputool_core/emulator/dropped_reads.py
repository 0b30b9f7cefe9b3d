"""Tells when the threads whose load is in a race make no use of what they read.

Triton loads a small tensor in every warp, and lets only some threads store it. For an update in
place, the other threads' loads race with the store, and nothing comes of them.
"""

import numpy as np

from gputool_core.emulator.program.builder import OP_COLUMNS, Program
from gputool_core.emulator.runtime import race_causes
from gputool_core.emulator.runtime.state import COMPUTES, SINK, Record
from gputool_core.emulator.workspace import Workspace

_FIELDS = ("operands", "results", "data", "controls", "guard", "flags")


def is_dropped_read(workspace: Workspace, index: int, record: Record) -> bool:
    """Whether `record`, at op `index`, is such a race."""
    if record.cause not in race_causes.WITHIN_BLOCK:
        return False
    origins = workspace.program.origins
    for load, masks in ((index, record.lanes), (record.other, record.other_lanes)):
        if origins[load].instruction.opcode == "ld":
            users, shuffles = _users(workspace.program, load)
            if users is None:
                return False
            readers = np.array([masks[warp] for warp in range(32)], np.uint32)
            if shuffles:
                # A store of what came of a shuffle cannot overtake the loads that fed it.
                fed = (_users(workspace.program, shuffle)[0] or () for shuffle in sorted(shuffles))
                if record.cause == race_causes.IN_WARP and any(index in later for later in fed):
                    return True
                readers[readers != 0] = 0xFFFFFFFF
            return not (workspace.ran_by[list(users)] & readers).any()
    return False


def _users(program: Program, source: int) -> tuple[set[int] | None, set[int]]:
    """The ops with effects that the result of op `source` can reach, and the shuffles on the way.

    The first is None if the value can decide whether an op runs.
    """
    ops = program.ops[:, [OP_COLUMNS[name] for name in _FIELDS]].tolist()
    operands, temporaries = program.operands.tolist(), set(program.storage.temporaries)
    reached, users, shuffles, known = set[int](), set[int](), set[int](), -1
    while known != (known := len(reached - temporaries)):
        for index, (start, results, data, controls, guard, flags) in enumerate(ops):
            written = set(operands[start : start + results]) - {SINK}
            read = operands[start + results : start + results + data + controls]
            is_shuffle = program.origins[index].instruction.opcode == "shfl"
            if guard in reached and not flags & COMPUTES:
                return None, shuffles
            if index == source or not reached.isdisjoint((*read, guard)):
                reached |= written
                if index != source and not flags & COMPUTES:
                    (shuffles if is_shuffle else users).add(index)
            else:
                reached -= written & temporaries  # Every instruction uses those afresh.
    return users, shuffles
