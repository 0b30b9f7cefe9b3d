"""Bulk copies of plain bytes, `st.async` and `red.async` (PTX ISA, 9.7.9.12 and 9.7.9.25)."""

from collections.abc import Sequence

from gputool_core.emulator.instructions.async_copies import add_to_group
from gputool_core.emulator.instructions.atomics import reduce_element, reduction_mode
from gputool_core.emulator.instructions.loads_and_stores import access_shape, packed_rows
from gputool_core.emulator.instructions.mbarriers import (
    find_mbarrier,
    mbarrier_address,
    mbarrier_at,
    signal,
)
from gputool_core.emulator.native.lanes import each_lane, equal_to, first
from gputool_core.emulator.native.routines import entry_point, helper, routine
from gputool_core.emulator.native.structs import U32
from gputool_core.emulator.program.decoder import Decoder, instruction
from gputool_core.emulator.runtime.accesses import read_bits, write_bits
from gputool_core.emulator.runtime.findings import cause, halt, report
from gputool_core.emulator.runtime.memory import lane_word, locate, region_at
from gputool_core.emulator.runtime.ranges import add_range, copy_shadow, settle, stamp
from gputool_core.emulator.runtime.rows import control, operand
from gputool_core.emulator.runtime.shadows import REACHES_MEMORY, report_unwritten
from gputool_core.emulator.runtime.state import (
    ASYNC_PROXY,
    ATOMIC,
    CLUSTER,
    GLOBAL,
    PENDING,
    RANK_SHIFT,
    SHARED,
    STOPPED,
    STRONG,
    WRITE,
    Op,
    Region,
    Task,
    Warp,
)
from gputool_core.emulator.runtime.tasks import new_task, schedule
from gputool_core.jit.intrinsics import copy
from gputool_core.tma.reductions import OPERATIONS

# A bulk copy's first controls are its mbarrier's address, or 0 for a group, and its mask of blocks.
_MASK, FIRST_CONTROL = 2, 3
# `Op.target` holds these.
MULTICASTS, SIGNALS_PAIR = 1, 2
BARRIER, FIRST_WORD = 0, 1  # In a task's words.
_TO, _FROM, _SIZE, _VALUES = range(FIRST_WORD, FIRST_WORD + 4)
_RANK_FIELD = 0xFF << RANK_SHIFT

AFTER_MBARRIER = "wait for its mbarrier's phase first"
_AFTER_GROUP = "wait with cp.async.bulk.wait_group first, and for other threads then a barrier"

_BAD_SIZE = cause("tma-fault", "{op} copies {0:bytes}", "use a multiple of 16")
_BAD_MASK = cause("tma-fault", "{op} has the mask {0:#x}, but the cluster has {1} blocks")
_LANDS_AFTER_EXIT = cause(
    "race",
    "the block exits while this {op} may still be writing its shared memory",
    "wait for its mbarrier's phase before exiting",
)
_BARRIER_GONE = cause(
    "barrier-misuse",
    "the mbarrier at {0:address} is invalidated while this {op} is in flight",
    "wait for its phase first",
)


@helper
def in_block(address: int, rank: int) -> int:
    return address & ~_RANK_FIELD | rank << RANK_SHIFT


@routine
def distinct_lanes(warp: Warp, op: Op, lanes: int) -> int:
    """The lanes that issue a copy. Kernels issue one store from a whole warp, which is harmless."""
    if lane_word(warp, op, 0, first(lanes)) or op.mode:
        return lanes
    same = lanes
    for index in range(op.controls):
        same &= equal_to(control(warp, op, index), control(warp, op, index)[first(lanes)])
    return lanes & ~same | lanes & -lanes


@routine
def receivers(warp: Warp, op: Op, lane: int, target: int) -> int:
    """The ranks of the blocks that a lane's copy to `target` reaches, as a mask."""
    if not op.target & MULTICASTS:
        return 1 << min((target & _RANK_FIELD) >> RANK_SHIFT, 31)
    mask = control(warp, op, _MASK)[lane] & 0xFFFF
    if mask >> warp.machine.cluster_blocks:
        halt(warp, op, 1 << lane, _BAD_MASK, mask, warp.machine.cluster_blocks)
        return 0
    return mask


@routine
def new_copy(warp: Warp, op: Op, lane: int, rank: int) -> Task:
    """A task for one lane's copy to one block; null if it names an mbarrier that is not there."""
    address = lane_word(warp, op, 0, lane)
    if op.target & MULTICASTS:
        is_paired = op.target & SIGNALS_PAIR
        address = in_block(address, rank & ~1 | address >> RANK_SHIFT & 1 if is_paired else rank)
    if op.space != GLOBAL and not find_mbarrier(warp, op, lane, address):
        return Task(0)
    task = new_task(warp, op, 1 << lane)
    task.words[BARRIER] = address
    return task


@helper
def stamp_copy(task: Task, is_write: bool) -> None:
    warp, lane, op = task.warp, first(task.lanes), task.op
    flags = (WRITE | (STRONG | ATOMIC) * (op.mode != 0)) * is_write
    stamp(warp, op, lane, op.access & ASYNC_PROXY | flags, warp.agent + lane, PENDING | task.ticket)


@helper
def issue(task: Task) -> None:
    if task.op.space == GLOBAL:
        add_to_group(task)
    else:
        schedule(task)


@routine
def credit(task: Task, target: int, size: int) -> None:
    """End a copy that signals an mbarrier. Its phase shows this copy, and nothing else."""
    warp, op = task.warp, task.op
    barrier = mbarrier_at(warp, task.words[BARRIER])
    if not region_at(warp, target).block.live_warps:
        report(warp, op, task.lanes, _LANDS_AFTER_EXIT, 0, 0)
    elif not barrier.is_valid:
        report(warp, op, task.lanes, _BARRIER_GONE, barrier.place, 0)
    settle(task, task.lanes, False, barrier.agent, barrier.time + 1)
    signal(warp, op, barrier, 0, -size, 0)


@routine
def _start(warp: Warp, op: Op, lanes: int) -> None:
    """After the usual controls come the target, the source and the size. Or it has data."""
    for lane in each_lane(distinct_lanes(warp, op, lanes)):
        to, start = (
            lane_word(warp, op, FIRST_CONTROL, lane),
            lane_word(warp, op, FIRST_CONTROL + 2, lane),
        )
        size, source = control(warp, op, FIRST_CONTROL + 4)[lane], Region(0)
        if size & op.size - 1:
            halt(warp, op, 1 << lane, _BAD_SIZE, size, 0)
            return
        if not op.data:
            source = locate(warp, op, lane, start, size, op.size, op.offset)
        for rank in each_lane(receivers(warp, op, lane, to) if op.space != GLOBAL else 1):
            to = in_block(to, rank) if op.target & MULTICASTS else to
            target = locate(warp, op, lane, to, -size, op.size, op.space)
            task = new_copy(warp, op, lane, rank) if target and (op.data or source) else Task(0)
            if not task:
                warp.machine.status = STOPPED
                return
            task.words[_TO], task.words[_FROM], task.words[_SIZE] = to, start, size
            for word in range(op.data):
                U32(task.words.address + 8 * _VALUES)[word] = operand(warp, op, word)[lane]
                report_unwritten(warp, op, 1 << lane, op.operands[word], REACHES_MEMORY, to)
            if source:
                stamp_copy(task, False)
                add_range(warp, source, start, size)
            stamp_copy(task, True)
            add_range(warp, target, to, size)
            issue(task)


@routine
def _land(task: Task, lanes: int) -> None:
    op, to, start, size = task.op, task.words[_TO], task.words[_FROM], task.words[_SIZE]
    target = region_at(task.warp, to)
    source = Region(0) if op.data else region_at(task.warp, start)
    values, step = (
        source.data + start if source else task.words.address + 8 * _VALUES,
        op.mode >> 4 & 15,
    )
    if op.mode:
        for at in range(0, size, step):
            old, new = read_bits(target.data + to + at, step), read_bits(values + at, step)
            write_bits(
                target.data + to + at, step, reduce_element(op.mode, old, new, op.space == GLOBAL)
            )
    else:
        copy(target.data + to, values, size)
    copy_shadow(task, target, to, source, start, size)
    if op.space != GLOBAL:
        credit(task, to, size)


def completion(
    decoder: Decoder, target_space: int, index: int, mask_index: int
) -> tuple[tuple[int, ...], int]:
    """Take a bulk copy's common modifiers, and return its first controls and its `Op.target`.

    Its mbarrier is the operand at `index`, and its mask, if it has one, that at `mask_index`.
    """
    decoder.ignore("L2::cache_hint")
    decoder.scope.features |= {"async proxy", "mbarriers"}
    zero = decoder.constant(0).rows
    if target_space == GLOBAL:
        decoder.require("bulk_group")
        decoder.wait_advice = _AFTER_GROUP
        return zero * FIRST_CONTROL, 0
    decoder.require("mbarrier::complete_tx::bytes")
    decoder.wait_advice = AFTER_MBARRIER
    multicasts = decoder.has("multicast::cluster")
    mask = decoder.rows([decoder.operand(mask_index)]) if multicasts else zero
    flags = MULTICASTS * multicasts | SIGNALS_PAIR * (
        decoder.take("cta_group::1", "cta_group::2") == "cta_group::2"
    )
    return (*mbarrier_address(decoder, index, target_space), *mask), flags


@instruction("cp.async.bulk", "cp.reduce.async.bulk")
def _bulk_copy(decoder: Decoder) -> None:
    spaces, mode = (decoder.space(), decoder.space()), 0
    if not {GLOBAL, SHARED, CLUSTER}.issuperset(spaces) or spaces == (GLOBAL, GLOBAL):
        decoder.refuse()
    if "reduce" in decoder.name:
        decoder.ignore("noftz")
        mode = reduction_mode(decoder.require(*OPERATIONS), decoder.type("bsuf", (16, 32, 64)))
    controls, flags = completion(decoder, spaces[0], 3, 4)
    for index, space in enumerate(spaces):
        controls += decoder.generic_address(decoder.operand(index), space).rows
    decoder.emit(
        _start,
        controls=(*controls, *decoder.rows([decoder.operand(2)])),
        space=max(spaces[0], CLUSTER * (spaces[0] == SHARED)),
        offset=spaces[1],
        size=16,
        mode=mode,
        target=flags,
        access=ASYNC_PROXY,
        follow_up=entry_point(_land),
    )


def emit_async_store(
    decoder: Decoder,
    data: Sequence[int],
    controls: tuple[int, ...],
    space: int,
    size: int,
    **fields: int,
) -> None:
    """Store rows at the address in operand 0. `controls` are as `completion` gives them."""
    controls += decoder.generic_address(decoder.operand(0), space).rows
    controls += decoder.constant(0).rows * 2 + decoder.constant(size).rows
    follow_up = entry_point(_land)
    decoder.emit(
        _start, (), data, controls, space=CLUSTER, size=size, follow_up=follow_up, **fields
    )


@instruction("st.async", "red.async")
def _remote_store(decoder: Decoder) -> None:
    decoder.ignore("weak", "relaxed", "cluster")
    space, (length, kind, whole) = decoder.space(), access_shape(decoder)
    if space == GLOBAL or kind.bits < 32:
        decoder.refuse()
    mode = reduction_mode(decoder.require(*OPERATIONS), kind) if decoder.opcode == "red" else 0
    controls, _ = completion(decoder, space, 2, 0)
    data = packed_rows(decoder, 1, length, kind)
    emit_async_store(decoder, data, controls, space, whole.size, mode=mode)
