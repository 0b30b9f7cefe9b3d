"""Counts how many threads and warps come to each op, at a cost only where control jumps.

`machine.counts` has two words for each op: how much each count exceeds that of the op before.
"""

from gputool_core.emulator.ir.ops import Op
from gputool_core.emulator.machine.state import Machine
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, U8

THREADS, WARPS = range(2)


def count_entry(machine: Machine, index: int, threads: int) -> None:
    machine.counts[2 * index + THREADS] += threads
    machine.counts[2 * index + WARPS] += 1


def count_exit(machine: Machine, index: int, threads: int) -> None:
    """`index` is the first op that they do not come to."""
    machine.counts[2 * index + THREADS] -= threads
    machine.counts[2 * index + WARPS] -= 1


def count_again(machine: Machine, op: Op, threads: int) -> None:
    """Add to one op's threads alone, or take from them."""
    machine.counts[2 * op.index + THREADS] += threads
    machine.counts[2 * op.index + 2 + THREADS] -= threads


@routine
def count_instructions(machine: Machine, is_first: U8) -> int:
    """The threads at all ops that are the first of an instruction."""
    threads = total = 0
    for index in range(len(machine.ops)):
        threads += machine.counts[2 * index + THREADS]
        total += threads * is_first[index]
    return total


@routine
def add_warp_counts(machine: Machine, totals: I64) -> int:
    """Add each op's warps to `totals`, and return the sum of those added."""
    warps = total = 0
    for index in range(len(machine.ops)):
        warps += machine.counts[2 * index + WARPS]
        totals[index] += warps
        total += warps
    return total
