"""Applies each access to its marks, and counts epochs."""

from typing import Annotated

from gputool_core.emulator.checks.race_filter.chunks import (
    CHUNK_BITS,
    CHUNK_BYTES,
    MOST_EPOCHS_AT_ONCE,
    Chunk,
    Chunks,
    Epochs,
    begin_period,
    block_mark,
    chunk_at,
    marks_at,
)
from gputool_core.emulator.checks.race_filter.marks import (
    EPOCH_SHIFT,
    PENDING,
    SUSPECT,
    THREAD_BITS,
    Kind,
    Now,
    Sharing,
    next_mark,
    was_written,
)
from gputool_core.emulator.checks.unmarked import (
    MUST_MARK,
    Parts,
    Use,
    is_skipped,
    part_bits,
)
from gputool_core.emulator.ir.ops import Mode, Scope, Space
from gputool_core.emulator.ir.program import Feature, Program
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.arena import abandon
from gputool_core.emulator.machine.observers import Observer, State
from gputool_core.emulator.machine.regions import shared_region
from gputool_core.emulator.machine.state import Access, Barrier, Block, Region, Shortcut, Task, Warp
from gputool_core.emulator.native.lanes import (
    ALL,
    each_lane,
    first,
    lane_ids,
    masked_store,
    masked_vector,
)
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, U32, size_of
from gputool_core.emulator.native.system import on_stack

_BEYOND_IT = Feature.MBARRIERS | Feature.ASYNC_PROXY | Feature.CLUSTER_BARRIERS | Feature.HEAP


def _can_serve(program: Program) -> bool:
    return not program.features & (_BEYOND_IT | Feature.TENSOR_MEMORY)


FILTER = Observer(_can_serve, [MUST_MARK])


class _WarpEpoch(State, on=Warp):
    epoch: int  # Of its last `__syncwarp`.


class _Copies(State, on=Region):
    """The `cp.async` in flight to each of the parts of `unmarked`."""

    parts: int
    counts: Annotated[U32, 64]


def _epoch_of(warp: Warp, epochs: Epochs) -> int:
    return max(_WarpEpoch.of(warp).epoch, epochs.barrier)


def _set_now(now: Now, chunk: Chunk, epochs: Epochs, epoch: int) -> None:
    now.block = block_mark(chunk, epochs)
    now.barrier, now.warp = (
        epochs.barrier - chunk.base << EPOCH_SHIFT,
        epoch - chunk.base << EPOCH_SHIFT,
    )


@routine
def _mark_lanes(access: Access, lanes: int, fields: int) -> None:
    """Lane by lane. `fields` is what a new mark has besides its epoch and lane."""
    machine, region, bits = access.machine, access.region, first(access.size)
    epochs, table, base = Epochs.of(machine), Chunks.of(region).table, access.base
    epoch, oldest_base = _epoch_of(access.warp, epochs), epochs.oldest_base
    needs_unwritten = access.mode & Mode.NONCOHERENT and region.space == Space.GLOBAL
    now: Now = on_stack(Now, size_of(Now) // 8)
    now.is_shared = region.space == Space.SHARED
    for lane in each_lane(lanes):
        address = base + access.offsets[lane]
        chunk = chunk_at(region, table, address, bits, oldest_base)
        if not chunk:
            return
        marks, new = marks_at(chunk, address), fields | lane | epoch - chunk.base << EPOCH_SHIFT
        if not marks[0] and chunk.element_bits == bits:
            marks[0] = new
            continue
        _set_now(now, chunk, epochs, epoch)
        for index in range(1 << bits - chunk.element_bits):
            mark = next_mark(marks[index], new, now)
            if mark == SUSPECT or (needs_unwritten and was_written(marks[index])):
                abandon(machine, Shortcut.FILTER)
                return
            marks[index] = mark


def _mark_consecutive(access: Access, fields: int) -> int:
    """Do at once the lanes that find no mark that counts, or their own. Return the others."""
    machine, region, lanes, bits = access.machine, access.region, access.lanes, first(access.size)
    if (access.base ^ access.base + access.span - 1) >> CHUNK_BITS:
        return lanes
    epochs = Epochs.of(machine)
    chunk = chunk_at(region, Chunks.of(region).table, access.base, bits, epochs.oldest_base)
    if not chunk or chunk.element_bits != bits:
        return lanes
    marks = marks_at(chunk, access.base).at(-first(lanes))
    old = masked_vector(marks, lanes)
    new = lane_ids() | fields | _epoch_of(access.warp, epochs) - chunk.base << EPOCH_SHIFT
    is_fresh = old < (
        epochs.barrier - chunk.base << EPOCH_SHIFT if region.space == Space.SHARED else 1
    )
    is_own = ((old ^ new) & (-1 << EPOCH_SHIFT | Sharing.GRID | THREAD_BITS)).equals(0)
    done: int = lanes & is_fresh.mask()
    if not access.task and not access.mode & Mode.NONCOHERENT:
        done |= lanes & is_own.mask()
    is_alike = ((old ^ new) & Kind.WRITE).equals(0)
    masked_store(marks, done, is_fresh.where(new, is_alike.where(old, old | Kind.WRITE)))
    return lanes & ~done


@routine
def _mark_scattered(access: Access, fields: int) -> int:
    """Do quickly the lanes that find no mark that counts. Return the others."""
    region, epochs = access.region, Epochs.of(access.machine)
    table, offsets, bits = Chunks.of(region).table, access.offsets, first(access.size)
    start, rest = access.base - (region.start & -CHUNK_BYTES), access.lanes
    epoch, oldest_base = _epoch_of(access.warp, epochs), epochs.oldest_base
    barrier = epochs.barrier if region.space == Space.SHARED else 0
    for lane in each_lane(rest if table else 0):
        offset = start + offsets[lane]
        chunk = table[offset >> CHUNK_BITS]
        if chunk.element_bits == bits and chunk.base >= oldest_base:
            marks, base = chunk.marks.at((offset & CHUNK_BYTES - 1) >> bits), chunk.base
            if not marks[0] or marks[0] >> EPOCH_SHIFT < barrier - base:
                marks[0] = fields | lane | epoch - base << EPOCH_SHIFT
                rest ^= 1 << lane
    return rest


def _mark(access: Access, fields: int) -> None:
    lanes, fields = access.lanes, fields | access.warp.index << 5
    if not access.size:
        abandon(access.machine, Shortcut.FILTER)
        return
    if access.is_consecutive:
        lanes = _mark_consecutive(access, fields)
    elif access.span == access.size and fields & Kind.WRITE != Kind.WRITE:
        rest = lanes & lanes - 1  # Two lanes make the mark the warp's, as all would.
        lanes = lanes & -lanes | rest & -rest
    else:
        lanes = _mark_scattered(access, fields)
    if lanes:
        _mark_lanes(access, lanes, fields)


def _parts(region: Region) -> Parts:
    """Those of shared memory are forgotten at each barrier."""
    parts = Parts.of(region)
    if region.space == Space.SHARED and parts.period != Epochs.of(region.machine).barrier:
        parts.period = Epochs.of(region.machine).barrier
        for use in (Use.READ, Use.ATOMIC):
            parts.skipped[use], parts.opposed[use] = 0, _Copies.of(region).parts
    return parts


@FILTER.on(events.reading)
def _read(access: Access) -> None:
    region = access.region
    if region.space == Space.LOCAL:
        return
    if access.mode & Mode.STRONG and region.is_shared_with_host:
        abandon(access.machine, Shortcut.FILTER)
    elif is_skipped(access, _parts(region), Use.READ, access.reach):
        access.indifferent += 1
    else:  # A copy may read until it is waited for, so no later write is taken to come after it.
        _mark(access, Kind.READ | (Sharing.GRID if access.task else 0))


@FILTER.on(events.writing)
def _write(access: Access) -> None:
    region, fields = access.region, int(Kind.WRITE)
    if region.space == Space.LOCAL:
        return
    if access.mode & Mode.STRONG and region.is_shared_with_host:
        abandon(access.machine, Shortcut.FILTER)  # Before the host sees what could not be undone.
        return
    if access.mode & Mode.UPDATE and (access.scope == Scope.GRID or region.space == Space.SHARED):
        if is_skipped(access, _parts(region), Use.ATOMIC, 0):
            return
        fields = Kind.ATOMIC
    else:
        is_skipped(access, _parts(region), Use.OTHER, 0)
    if access.task:
        fields |= PENDING << EPOCH_SHIFT
        _count_copies(access)
    _mark(access, fields)


def _part_at(region: Region, address: int) -> int:
    return address - region.start >> part_bits(region)


@routine
def _count_copies(access: Access) -> None:
    copies = _Copies.of(access.region)
    for lane in each_lane(access.lanes):
        part = _part_at(access.region, access.base + access.offsets[lane])
        copies.counts[part] += 1
        copies.parts |= 1 << part


@FILTER.on(events.copy_landed)
def _landed(task: Task, lanes: int, addresses: I64, size: int) -> None:
    """From now on it counts as a store by its thread."""
    warp, epochs = task.warp, Epochs.of(task.machine)
    for lane in each_lane(lanes):
        region = shared_region(warp, addresses[lane])
        copies, part = _Copies.of(region), _part_at(region, addresses[lane])
        _parts(region)
        copies.counts[part] -= 1
        copies.parts &= ~(0 if copies.counts[part] else 1 << part)
        table = Chunks.of(region).table
        if chunk := chunk_at(region, table, addresses[lane], first(size), epochs.oldest_base):
            epoch = _epoch_of(warp, epochs) - chunk.base
            for index in range(size >> chunk.element_bits):
                mark = epoch << EPOCH_SHIFT | Kind.WRITE | warp.index << 5 | lane
                marks_at(chunk, addresses[lane])[index] = mark


@FILTER.on(events.block_started)
def _started(block: Block) -> None:
    machine, epochs = block.machine, Epochs.of(block.machine)
    if machine.schedule.running_count > 1 or machine.cluster_blocks > 1:
        abandon(machine, Shortcut.FILTER)
    begin_period(epochs)
    epochs.block = epochs.barrier


@FILTER.on(events.barrier_completed)
def _passed_barrier(block: Block, barrier: Barrier) -> None:
    if not block.live_warps & ~barrier.waiting:
        begin_period(Epochs.of(block.machine))


@FILTER.on(events.lanes_synchronized)
def _passed_syncwarp(warp: Warp, lanes: int) -> None:
    epochs = Epochs.of(warp.machine)
    epoch = _epoch_of(warp, epochs) + 1
    if lanes == ALL and epoch < epochs.barrier + MOST_EPOCHS_AT_ONCE:
        _WarpEpoch.of(warp).epoch, epochs.latest = epoch, max(epochs.latest, epoch)
