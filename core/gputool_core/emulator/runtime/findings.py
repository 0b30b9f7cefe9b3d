"""How a routine reports what it finds: one record for each cause and place, with a count."""

import zlib
from typing import Literal, NamedTuple

from gputool_core.emulator.native.lanes import count, first
from gputool_core.emulator.native.routines import helper, routine
from gputool_core.emulator.native.structs import size_of
from gputool_core.emulator.runtime.heap import allocate
from gputool_core.emulator.runtime.state import STOPPED, Op, Record, Warp

NO_OP = -1
_RECORD_BYTES = size_of(Record)

Level = Literal["error", "warning", "unconfirmed", "unsupported"]


class Cause(NamedTuple):
    kind: str
    message: str
    fix: str | None
    level: Level


CAUSES: dict[int, Cause] = {}


def cause(kind: str, message: str, fix: str | None = None, level: Level = "error") -> int:
    """Declare what may be found, and return its number for `report`.

    The message and fix are templates, whose fields `explanation.Wording` describes.
    """
    number = zlib.crc32(message.encode())  # The same in every process, as cached code needs.
    assert number not in CAUSES, message
    CAUSES[number] = Cause(kind, message, fix, level)
    return number


def unsupported(message: str) -> int:
    return cause("unsupported", message, level="unsupported")


@routine
def find_record(op: Op, cause: int, other: int) -> Record:
    record = op.findings
    while record and (record.cause != cause or record.other != other):
        record = record.next
    return record


@routine
def report_pair(
    warp: Warp, op: Op, lanes: int, cause: int, other: int, a: int, b: int, c: int, d: int
) -> None:
    """Record that `lanes` met `cause` at `op`, with the op `other` and four values to show."""
    machine = warp.machine
    record = find_record(op, cause, other)
    if not record:
        record = Record(allocate(machine, _RECORD_BYTES))
        record.next, op.findings = op.findings, record
        record.cause, record.other, record.order = cause, other, machine.records
        record.block, record.thread = warp.block.index, 32 * warp.index + first(lanes)
        record.values[0], record.values[1], record.values[2], record.values[3] = a, b, c, d
        machine.records += 1
    record.threads += count(lanes)
    record.lanes[warp.index] |= lanes
    if warp.block.index != record.block:
        record.last_block = warp.block.index + 1


@helper
def report(warp: Warp, op: Op, lanes: int, cause: int, a: int, b: int) -> None:
    report_pair(warp, op, lanes, cause, NO_OP, a, b, 0, 0)


@helper
def halt(warp: Warp, op: Op, lanes: int, cause: int, a: int, b: int) -> None:
    """Report what would end the kernel on a GPU, or what cannot be emulated."""
    report_pair(warp, op, lanes, cause, NO_OP, a, b, 0, 0)
    warp.machine.status = STOPPED
