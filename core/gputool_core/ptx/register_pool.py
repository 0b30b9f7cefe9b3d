"""The registers that each warpgroup asks for with `setmaxnreg`."""

from typing import NamedTuple

from gputool_core.ptx.constants import Constants
from gputool_core.ptx.syntax import Body

WARPGROUP_SIZE = 128
_MOST_WARPGROUPS = 8


class RegisterRequests(NamedTuple):
    """Counts are registers per thread."""

    # For each warpgroup of a one-dimensional block, every count that it may ask for. One that asks
    # for none has () if it stays to wait at a barrier, and (0,) if it may simply end.
    by_warpgroup: tuple[tuple[int, ...], ...]
    increases: tuple[int, ...]
    decreases: tuple[int, ...]

    def least_demand(self, warpgroups: int, at_launch: int, is_linear: bool) -> list[int]:
        """Counts that the block's warpgroups are sure to need at the same time."""
        others = [min((at_launch, *self.decreases))] * (warpgroups - 1)
        asked = {n for counts in self.by_warpgroup[:warpgroups] for n in counts}
        increases = [n for n in self.increases if n in asked or not is_linear]
        demands = [[min(increases), *others]] if increases else [[]]
        if is_linear:
            demands.append([min(n, default=at_launch) for n in self.by_warpgroup[:warpgroups]])
        return max(demands, key=sum)


def read_register_requests(body: Body) -> RegisterRequests:
    """Follow the branches that depend only on the thread's index, and both ways of the rest."""
    constants = Constants(body)
    counts = {
        index: constants.value(instruction.operands[0], index) or 0
        for index, instruction in enumerate(body.instructions)
        if instruction.opcode == "setmaxnreg" and instruction.operands
    }
    increases = {n for index, n in counts.items() if "inc" in body.instructions[index].modifiers}
    decreases = {n for index, n in counts.items() if "dec" in body.instructions[index].modifiers}
    by_warpgroup = []
    for warpgroup in range(_MOST_WARPGROUPS):
        reached = _reached(body, Constants(body, thread=warpgroup * WARPGROUP_SIZE))
        waits = any(body.instructions[i].opcode in ("bar", "barrier", "mbarrier") for i in reached)
        asked = tuple(sorted({counts[index] for index in reached & counts.keys()}))
        by_warpgroup.append(asked or (() if waits else (0,)))
    return RegisterRequests(tuple(by_warpgroup), tuple(sorted(increases)), tuple(sorted(decreases)))


def _reached(body: Body, constants: Constants) -> set[int]:
    pending, seen, reached = [0], set(), set()
    while pending:
        if (index := pending.pop()) in seen or index >= len(body.instructions):
            continue
        seen.add(index)
        instruction = body.instructions[index]
        guard = constants.value((instruction.guard,), index) if instruction.guard else None
        if guard is not None and bool(guard & 1) == instruction.guard_negated:
            pending.append(index + 1)
            continue
        reached.add(index)
        is_surely_taken = guard is not None and instruction.opcode in ("bra", "ret", "exit")
        pending += body.branch_targets.get(index, ()) if is_surely_taken else body.successors(index)
    return reached
