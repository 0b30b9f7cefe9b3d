"""`cp.async`, and the groups that it and bulk copies are waited for in (PTX ISA, 9.7.9.25).

Such a copy lands as late as it may: in the wait that covers it.
"""

from typing import Annotated

from gputool_core.emulator.ir.operands import Control, Controls, Value
from gputool_core.emulator.ir.ops import Mode, Space
from gputool_core.emulator.isa.decoder import B32, B64, PRED, Decoder, words
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.mbarriers import find_mbarrier, mbarrier_address, signal
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.accesses import (
    Reference,
    address_in,
    announce_range,
    announce_read,
    announce_write,
    begin_ranges,
    select_lanes,
)
from gputool_core.emulator.machine.faults import Cause, report
from gputool_core.emulator.machine.regions import locate, region_at, shared_region
from gputool_core.emulator.machine.registers import lane_word, row
from gputool_core.emulator.machine.shadows import mark_written
from gputool_core.emulator.machine.state import AsyncEffect, Effect, MBarrier, Task, Warp
from gputool_core.emulator.machine.tasks import (
    add_to_group,
    commit_counts,
    finish_in_group,
    new_task,
    schedule,
)
from gputool_core.emulator.machine.unwritten import copy_unwritten
from gputool_core.emulator.native.lanes import each_lane, equal_to, increment, vector
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, U32, Struct
from gputool_core.emulator.native.system import fill_bytes, move_bytes
from gputool_core.emulator.native.vectors import Vector
from gputool_core.ptx.operands import Name
from gputool_core.ptx.syntax import Variable

_SOURCE_TOO_LONG = Cause(
    "out-of-bounds", "{op} copies {size} bytes, but its source size is {given}"
)


class _Copies(Struct):
    targets: Annotated[I64, 32]
    sources: Annotated[I64, 32]
    sizes: Annotated[U32, 32]


class AsyncCopy(AsyncEffect):
    target: Reference
    source: Reference
    source_size: Control  # The rest of the target becomes zero.

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        task, access = new_task(warp, self, lanes), warp.machine.access
        copies, rest = _Copies(task.work.address), lanes
        for lane in each_lane(lanes):
            copies.targets[lane] = address_in(warp, self.target, lane)
            copies.sources[lane], copies.sizes[lane] = address_in(warp, self.source, lane), 0
        self._read_sources(warp, task, lanes)
        task.lanes = 0
        while rest:
            rest &= ~select_lanes(warp, self, self.target, rest)
            if access.lanes:
                task.lanes |= access.lanes
                access.task, access.has_unwritten = task, False
                announce_write(access)
        add_to_group(task)

    def _read_sources(self, warp: Warp, task: Task, lanes: int) -> None:
        access, copies, size = warp.machine.access, _Copies(task.work.address), self.source.size
        sizes = row(warp, self.source_size)
        whole = lanes & equal_to(sizes, size)
        for lane in each_lane(lanes & ~whole & ~equal_to(sizes, 0)):
            start, given = copies.sources[lane], sizes[lane]
            if given > size:
                report(warp, self, 1 << lane, _SOURCE_TOO_LONG(size=size, given=given))
            elif region := locate(warp, self, lane, start, given, size, Space.GLOBAL, False):
                announce_range(
                    begin_ranges(warp, self, lane, Mode.READ, task), region, start, given
                )
                copies.sizes[lane] = given
        while whole:
            whole &= ~select_lanes(warp, self, self.source, whole)
            if access.lanes:
                for lane in each_lane(access.lanes):
                    copies.sizes[lane] = size
                access.task = task
                announce_read(access)

    @routine
    def finish(self, task: Task, lanes: int) -> None:
        warp, copies, whole = task.warp, _Copies(task.work.address), self.target.size
        for lane in each_lane(lanes):
            to, start = copies.targets[lane], copies.sources[lane]
            target, source = shared_region(warp, to), region_at(warp, self, start)
            size = copies.sizes[lane] if start < source.end else 0  # The kernel may have freed it.
            if size == 16:
                move_bytes(target.data + to, source.data + start, 16)
            else:
                fill_bytes(target.data + to, 0, whole)
                move_bytes(target.data + to, source.data + start, size)
            if target.unwritten:
                mark_written(target, to, whole)
            if source.unwritten:
                copy_unwritten(task, target, to, source, start, size)
        events.copy_landed(task, lanes, copies.targets, whole)


def _if_any(length: Vector, word: Vector) -> Vector:
    return length.equals(0).where(0, word)


@instruction("cp.async")
def _copy(decoder: Decoder) -> None:
    has_policy = decoder.has("L2::cache_hint")
    decoder.ignore("ca", "cg", "L2::")
    spaces, size = (decoder.space(), decoder.space()), decoder.number(2)
    if spaces != (Space.SHARED, Space.GLOBAL) or size not in (4, 8, 16):
        decoder.refuse()
    match decoder.operands[3 : -1 if has_policy else None]:
        case [Name(Variable(size=0)) as skips]:
            sources = decoder.source(skips, PRED), decoder.constant(size)
            length = decoder.derive("unless", lambda p, n: p.where(0, n), B32, *sources)
        case given:
            length = decoder.source([*given, size][0], B32)
    target, source = map(decoder.place, decoder.operands, spaces)
    if (target.space, source.space) != spaces:
        decoder.refuse()
    if length.rows[0] < 0:  # A lane that copies no bytes may have any address.
        halves = words(Value(source.rows, B64))
        used = (decoder.derive("if any", _if_any, B32, length, half).rows[0] for half in halves)
        source = source._replace(rows=tuple(used))
    decoder.wait_advice = "wait with cp.async.wait_group, and for other threads then a barrier"
    references = {"target": target.reference(size, Mode.WRITE), "source": source.reference(size)}
    decoder.emit(AsyncCopy(**references, source_size=length.rows[0]))  # type: ignore[arg-type]


class CommitGroup(Effect):
    proxy: Mode  # ASYNC_PROXY for bulk copies, whose groups are apart.

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        increment(commit_counts(warp, self.proxy), lanes)


class WaitForGroups(Effect):
    proxy: Mode
    left_pending: int
    reads_only: bool = False

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        link, commits = warp.tasks, commit_counts(warp, self.proxy)
        while link[0]:
            task = Task(link[0])
            due = (vector(commits) - vector(task.groups) > self.left_pending).mask()
            due &= task.lanes & lanes & ~(task.moved if self.reads_only else 0)
            if task.op.mode & Mode.ASYNC_PROXY != self.proxy:
                due = 0
            if not ((due or not task.lanes) and finish_in_group(link, task, due, self.reads_only)):
                link = I64(task.address)


@instruction("cp.async.commit_group", "cp.async.wait_group", "cp.async.wait_all")
@instruction("cp.async.bulk.commit_group", "cp.async.bulk.wait_group")
def _group(decoder: Decoder) -> None:
    proxy = Mode.ASYNC_PROXY if "bulk" in decoder.name else Mode.READ
    if not decoder.name.endswith("wait_group"):
        decoder.emit(CommitGroup(proxy=proxy))
    if not decoder.name.endswith("commit_group"):
        left = decoder.number(0) % 2**32 if decoder.operands else 0
        reads_only = bool(proxy) and decoder.has("read")
        decoder.emit(WaitForGroups(proxy=proxy, left_pending=left, reads_only=reads_only))


class ArriveAfterCopies(AsyncEffect):
    address: Controls
    adds_arrival: bool  # Unless told not to, it first adds the arrival that is to come.

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        task = new_task(warp, self, lanes)
        for lane in each_lane(lanes):
            barrier = find_mbarrier(warp, self, 1 << lane, lane_word(warp, self.address, lane))
            if not barrier:
                return
            task.work[lane] = barrier.address
            signal(warp, self, barrier, -int(self.adds_arrival), 0, 0)
        schedule(task)

    @routine
    def finish(self, task: Task, lanes: int) -> None:
        warp = task.warp
        link = warp.tasks
        while link[0]:
            earlier = Task(link[0])
            is_due = earlier.ticket < task.ticket and not earlier.op.mode & Mode.ASYNC_PROXY
            if not (is_due and finish_in_group(link, earlier, earlier.lanes & lanes, False)):
                link = I64(earlier.address)
        for lane in each_lane(lanes):
            barrier = MBarrier(task.work[lane])
            events.copies_arrived(warp, 1 << lane, barrier.arriving)
            signal(warp, self, barrier, 1, 0, 0)


@instruction("cp.async.mbarrier.arrive")
def _arrive(decoder: Decoder) -> None:
    decoder.ignore("b64")
    address = mbarrier_address(decoder, 0)
    decoder.emit(ArriveAfterCopies(address=address, adds_arrival=not decoder.has("noinc")))
