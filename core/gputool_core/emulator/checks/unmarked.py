"""Lets a race check skip a read where there are only reads, and an atomic among atomics.

If another kind of access then comes, the run is abandoned, and the ops that were skipped there no
longer are. A region counts as 64 parts for this.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import Annotated

from gputool_core.emulator.ir.program import Program
from gputool_core.emulator.machine.arena import abandon
from gputool_core.emulator.machine.observers import OpState, OpTable, State
from gputool_core.emulator.machine.state import Access, Machine, Region, Shortcut
from gputool_core.emulator.native.lanes import last
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64

_SMALLEST_PART_BITS = 7


def _none(program: Program) -> Iterator[int]:
    return (0 for _ in program.ops)


MUST_MARK = OpTable(_none)  # Runs change it.


class Use(IntEnum):
    READ = 0
    ATOMIC = 1
    OTHER = 2


class Parts(State, on=Region):
    """The first two have a mask of parts for reads, and one for atomics."""

    opposed: Annotated[I64, 2]  # Another kind of access has been there.
    skipped: Annotated[I64, 2]
    latest: int  # The op that was last skipped.
    period: int  # What these belong to, for a check that forgets them at times.


class _Skipped(OpState):
    parts: Parts
    period: int


def part_bits(region: Region) -> int:
    return max(last(region.end - region.start) - 5, _SMALLEST_PART_BITS)


@routine
def _abandon(machine: Machine, parts: Parts) -> None:
    must_mark = MUST_MARK.of(machine)
    must_mark[parts.latest] = 1
    for op in machine.ops:
        skipped = _Skipped.at(machine, op)
        if skipped.parts == parts and skipped.period == parts.period:
            must_mark[op.index] = 1
    abandon(machine, Shortcut.UNMARKED)


def is_skipped(access: Access, parts: Parts, use: Use, reach: int) -> bool:
    """Note an access, and any like it up to `reach` bytes further on."""
    machine, index = access.machine, access.op.index
    bits, offset = part_bits(access.region), access.base - access.region.start
    wanted = (2 << (offset + access.span + reach - 1 >> bits)) - (1 << (offset >> bits))
    for other in (Use.READ, Use.ATOMIC):
        if other != use:
            parts.opposed[other] |= wanted
            if wanted & parts.skipped[other]:
                _abandon(machine, parts)
    if use == Use.OTHER or wanted & parts.opposed[use]:
        return False
    if machine.is_last_attempt or MUST_MARK.of(machine)[index]:
        return False
    parts.skipped[use] |= wanted
    parts.latest, skipped = index, _Skipped.at(machine, access.op)
    skipped.parts, skipped.period = parts, parts.period
    return True
