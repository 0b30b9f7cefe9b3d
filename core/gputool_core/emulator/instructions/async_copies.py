"""`cp.async`, and the groups that it and bulk copies are waited for in (PTX ISA, 9.7.9.25).

Such a copy lands as late as it may: in the wait that covers it.
"""

from gputool_core.emulator.instructions.mbarriers import find_mbarrier, mbarrier_address, signal
from gputool_core.emulator.native.lanes import (
    aligned_within,
    copy_lanes,
    each_lane,
    fill_bytes,
    first,
    increment,
)
from gputool_core.emulator.native.routines import entry_point, helper, invoke, routine
from gputool_core.emulator.native.structs import I64, U32
from gputool_core.emulator.program.decoder import B32, PRED, Decoder, instruction
from gputool_core.emulator.runtime.accesses import note_lanes
from gputool_core.emulator.runtime.clocks import tick
from gputool_core.emulator.runtime.findings import cause, report
from gputool_core.emulator.runtime.memory import lane_word, locate, region_at
from gputool_core.emulator.runtime.ranges import add_range, copy_shadow, settle, stamp
from gputool_core.emulator.runtime.rows import control
from gputool_core.emulator.runtime.state import (
    ASYNC_PROXY,
    GLOBAL,
    PENDING,
    SHARED,
    WRITE,
    MBarrier,
    Op,
    Region,
    Task,
    Warp,
)
from gputool_core.emulator.runtime.tasks import append_task, free_task, new_task, schedule
from gputool_core.jit.intrinsics import copy
from gputool_core.ptx.operands import Name
from gputool_core.ptx.syntax import Variable

_TARGETS, _SOURCES, _SIZES = 0, 32, 64  # In a task's words.
_READS_ONLY = 1  # Beside ASYNC_PROXY, in the mode of a wait.

_SOURCE_TOO_LONG = cause("out-of-bounds", "{op} copies {1} bytes, but its source size is {0}")


@helper
def _commits(warp: Warp, flags: int) -> U32:
    return U32(warp.commits.address + (128 if flags & ASYNC_PROXY else 0))


@routine
def add_to_group(task: Task) -> None:
    copy_lanes(task.groups, task.lanes, _commits(task.warp, task.op.access))
    append_task(task.warp.tasks, task)


@routine
def _note_pending(task: Task, first_word: int, lanes: int, flags: int) -> None:
    warp = task.warp
    addresses = warp.machine.addresses
    copy(addresses, task.words.address + 8 * first_word, 256)
    while lanes:
        region = region_at(warp, addresses[first(lanes)])
        group = lanes & aligned_within(addresses, region.start, region.end - 1, 1)
        lanes &= ~group
        note_lanes(warp, task.op, region, group, flags, PENDING | task.ticket, 0)


@routine
def _start_copy(warp: Warp, op: Op, lanes: int) -> None:
    task, whole = new_task(warp, op, lanes), 0
    for lane in each_lane(lanes):
        target, source = lane_word(warp, op, 0, lane), lane_word(warp, op, 2, lane)
        size, region = control(warp, op, 4)[lane], Region(0)
        if size > op.size:
            report(warp, op, 1 << lane, _SOURCE_TOO_LONG, size, op.size)
        elif size:
            region = locate(warp, op, lane, source, size, op.size, GLOBAL)
        size = size if region else 0
        task.words[_TARGETS + lane], task.words[_SOURCES + lane] = target, source
        task.words[_SIZES + lane] = size
        if not locate(warp, op, lane, target, -op.size, op.size, SHARED):
            task.lanes &= ~(1 << lane)
        elif size == op.size:
            whole |= 1 << lane
        elif size:
            stamp(warp, op, lane, 0, warp.agent + lane, PENDING | task.ticket)
            add_range(warp, region, source, size)
    _note_pending(task, _SOURCES, whole, 0)
    _note_pending(task, _TARGETS, task.lanes, WRITE)
    add_to_group(task)


@routine
def _land_copy(task: Task, lanes: int) -> None:
    for lane in each_lane(lanes):
        to, start = task.words[_TARGETS + lane], task.words[_SOURCES + lane]
        target, source = region_at(task.warp, to), region_at(task.warp, start)
        size = task.words[_SIZES + lane] if start < source.end else 0
        fill_bytes(target.data + to, 0, task.op.size)
        copy(target.data + to, source.data + start, size)
        copy_shadow(task, target, to, source, start, size)
        copy_shadow(task, target, to + size, Region(0), 0, task.op.size - size)


@instruction("cp.async")
def _copy(decoder: Decoder) -> None:
    has_policy = decoder.has("L2::cache_hint")
    decoder.ignore("ca", "cg", "L2::")
    spaces, size = (decoder.space(), decoder.space()), decoder.number(2)
    if spaces != (SHARED, GLOBAL) or size not in (4, 8, 16):
        decoder.refuse()
    match decoder.operands[3 : -1 if has_policy else None]:
        case [Name(Variable(size=0)) as skips]:
            sources = decoder.source(skips, PRED), decoder.constant(size)
            length = decoder.derive("unless", lambda p, n: p.where(0, n), B32, *sources)
        case given:
            length = decoder.source([*given, size][0], B32)
    target, source = map(decoder.generic_address, decoder.operands, spaces)
    decoder.wait_advice = "wait with cp.async.wait_group, and for other threads then a barrier"
    controls = *target.rows, *source.rows, *length.rows
    decoder.emit(_start_copy, controls=controls, size=size, follow_up=entry_point(_land_copy))


@routine
def _finish(link: I64, task: Task, lanes: int, reads_only: bool) -> bool:
    """End a task for some lanes, as their own accesses. Return whether it is gone."""
    warp = task.warp
    if lanes & ~task.moved:
        invoke(task.op.follow_up, task, lanes & ~task.moved)
        task.moved |= lanes
        warp.machine.changes += 1
    settle(task, lanes, reads_only, warp.agent, warp.time)
    if not reads_only:
        task.lanes &= ~lanes
    if task.lanes:
        return False
    free_task(link, task)
    return True


@routine
def _commit(warp: Warp, op: Op, lanes: int) -> None:
    increment(_commits(warp, op.mode), lanes)


@routine
def _wait(warp: Warp, op: Op, lanes: int) -> None:
    link, commits, reads_only = warp.tasks, _commits(warp, op.mode), bool(op.mode & _READS_ONLY)
    while link[0]:
        task, due = Task(link[0]), 0
        is_own = not (task.op.access ^ op.mode) & ASYNC_PROXY
        for lane in each_lane(task.lanes & lanes & ~(task.moved * reads_only) if is_own else 0):
            due |= (task.groups[lane] < commits[lane] - op.size) << lane
        if not ((due or not task.lanes) and _finish(link, task, due, reads_only)):
            link = I64(task.address)


@instruction("cp.async.commit_group", "cp.async.wait_group", "cp.async.wait_all")
def _group_instruction(decoder: Decoder) -> None:
    if decoder.name != "cp.async.wait_group":
        decoder.emit(_commit)
    if decoder.name != "cp.async.commit_group":
        decoder.emit(_wait, size=decoder.number(0) % 2**32 if decoder.operands else 0)


@instruction("cp.async.bulk.commit_group")
def _commit_bulk(decoder: Decoder) -> None:
    decoder.emit(_commit, mode=ASYNC_PROXY)


@instruction("cp.async.bulk.wait_group")
def _wait_bulk(decoder: Decoder) -> None:
    mode = ASYNC_PROXY | _READS_ONLY * decoder.has("read")
    decoder.emit(_wait, mode=mode, size=decoder.number(0) % 2**32)


@routine
def _arrive_later(warp: Warp, op: Op, lanes: int) -> None:
    task = new_task(warp, op, lanes)
    for lane in each_lane(lanes):
        barrier = find_mbarrier(warp, op, lane, lane_word(warp, op, 0, lane))
        if not barrier:
            return
        task.words[lane] = barrier.address
        signal(warp, op, barrier, op.mode, 0, 0)
    schedule(task)


@routine
def _arrive_now(task: Task, lanes: int) -> None:
    warp = task.warp
    link = warp.tasks
    while link[0]:
        earlier = Task(link[0])
        is_due = earlier.ticket < task.ticket and not earlier.op.access & ASYNC_PROXY
        if not (is_due and _finish(link, earlier, earlier.lanes & lanes, False)):
            link = I64(earlier.address)
    for lane in each_lane(lanes):
        barrier = MBarrier(task.words[lane])
        if warp.machine.checks_races:
            barrier.arriving.times[warp.agent + lane] = warp.time
        signal(warp, task.op, barrier, 1, 0, 0)
    tick(warp)


@instruction("cp.async.mbarrier.arrive")
def _arrive_instruction(decoder: Decoder) -> None:
    decoder.ignore("b64")
    mode = 0 if decoder.has("noinc") else -1  # Unless told not to, it adds the arrival to come.
    controls = mbarrier_address(decoder, 0)
    decoder.emit(_arrive_later, controls=controls, mode=mode, follow_up=entry_point(_arrive_now))
