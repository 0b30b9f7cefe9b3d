"""Lets a race check skip a read of memory that nothing has written, in the hope that nothing will.

If a write then comes, the run is abandoned, and the ops that read there are no longer skipped. A
region counts as 64 parts for this.
"""

from collections.abc import Iterator

from gputool_core.emulator.ir.program import Program
from gputool_core.emulator.machine.arena import abandon
from gputool_core.emulator.machine.observers import OpState, OpTable, State
from gputool_core.emulator.machine.state import Access, Machine, Region, Shortcut
from gputool_core.emulator.native.lanes import last
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.system import low_bits

_SMALLEST_PART_BITS = 7


def _none(program: Program) -> Iterator[int]:
    return (0 for _ in program.ops)


MUST_MARK = OpTable(_none)  # Runs change it.


class Parts(State, on=Region):
    written: int
    skipped: int
    reader: int  # The latest op to be skipped.
    period: int  # What these belong to, for a check that forgets them at times.


class _Skipped(OpState):
    parts: Parts
    period: int


def part_bits(region: Region) -> int:
    return max(last(region.end - region.start) - 5, _SMALLEST_PART_BITS)


def parts_of(access: Access, reach: int) -> int:
    region = access.region
    bits, offset = part_bits(region), access.base - region.start
    return low_bits((offset + access.span + reach - 1 >> bits) + 1) & -1 << (offset >> bits)


def is_skipped(access: Access, parts: Parts, reach: int) -> bool:
    """For a read, and for any like it up to `reach` bytes further on."""
    machine, wanted = access.machine, parts_of(access, reach)
    if wanted & parts.written or machine.is_last_attempt or MUST_MARK.of(machine)[access.op.index]:
        return False
    parts.skipped |= wanted
    parts.reader, skipped = access.op.index, _Skipped.at(machine, access.op)
    skipped.parts, skipped.period = parts, parts.period
    return True


@routine
def _abandon(machine: Machine, parts: Parts) -> None:
    must_mark = MUST_MARK.of(machine)
    must_mark[parts.reader] = 1
    for op in machine.ops:
        skipped = _Skipped.at(machine, op)
        if skipped.parts == parts and skipped.period == parts.period:
            must_mark[op.index] = 1
    abandon(machine, Shortcut.UNMARKED_READ)


def note_write(machine: Machine, parts: Parts, written: int) -> None:
    parts.written |= written
    if written & parts.skipped:
        _abandon(machine, parts)
