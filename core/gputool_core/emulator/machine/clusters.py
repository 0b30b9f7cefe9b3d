"""Makes room for clusters, and starts their blocks and warps."""

from gputool_core.emulator.ir.operands import FRAME_POINTER, ROW_BYTES, STACK_POINTER
from gputool_core.emulator.ir.ops import Space
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.addresses import (
    LOCAL_BASE,
    RANK_SHIFT,
    SHARED_BASE,
    TENSOR_BASE,
)
from gputool_core.emulator.machine.arena import allocate, take
from gputool_core.emulator.machine.calls import clear_frame
from gputool_core.emulator.machine.device_memory import Permit
from gputool_core.emulator.machine.divergence import set_pcs
from gputool_core.emulator.machine.registers import row
from gputool_core.emulator.machine.shadows import ALWAYS, SPARE_BYTES
from gputool_core.emulator.machine.state import (
    MOST_MBARRIERS,
    Barrier,
    Block,
    BlockId,
    Cluster,
    Machine,
    MBarrier,
    Region,
    Status,
    Warp,
)
from gputool_core.emulator.native.lanes import splat, vector
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, U8, U32, offset_of, size_of
from gputool_core.emulator.native.system import fill_bytes

BARRIERS = 16  # In a block.
TENSOR_COLUMNS, TENSOR_COLUMN_BYTES = 512, 512
_MIX = 0x2545F4914F6CDD1D


@routine
def _set_memory(machine: Machine, region: Region, start: int, size: int, space: Space) -> None:
    region.machine, region.start, region.end, region.space = machine, start, start + size, space
    region.data = take(machine, size + SPARE_BYTES) - start
    region.shadow, region.unwritten = take(machine, size + SPARE_BYTES) - start, ALWAYS
    region.permits = 1 << Space.GENERIC | 1 << space | Permit.WRITE


def _set_warp(machine: Machine, warp: Warp) -> None:
    program = machine.program
    rows = program.register_bytes // ROW_BYTES + 1
    warp.frame = take(machine, 2 * program.register_bytes) + program.register_bytes
    warp.constants, warp.calls = machine.constants, take(machine, 32 * program.call_bytes)
    warp.marked, warp.row_marks = I64(allocate(machine, rows // 8 + 8)), U8(allocate(machine, rows))
    warp.row_origins = U32(take(machine, 4 * rows))
    _set_memory(machine, warp.local, LOCAL_BASE, 32 * program.stack_bytes, Space.LOCAL)


def _set_shared_memory(machine: Machine, block: Block) -> None:
    arrays, base = machine.setup.shared_arrays, SHARED_BASE + (block.rank << RANK_SHIFT)
    dynamic = arrays[len(arrays) - 1]
    size = dynamic.start + dynamic.size + SPARE_BYTES
    data, shadow = take(machine, size), take(machine, size)
    block.regions = Region(allocate(machine, len(arrays) * size_of(Region)))
    for index in range(len(arrays)):
        region = block.regions[index]
        region.machine, region.space, region.block = machine, Space.SHARED, block
        region.start = base + arrays[index].start
        region.end = region.start + arrays[index].size
        region.data, region.shadow = data - base, shadow - base
        region.permits = 1 << Space.GENERIC | 1 << Space.SHARED | 1 << Space.CLUSTER | Permit.WRITE


def _set_block(machine: Machine, block: Block) -> None:
    features, offset = machine.program.features, block.rank << RANK_SHIFT
    block.machine = block.exited.machine = machine
    block.ids[BlockId.RANK], block.ids[BlockId.SHARED_BASE] = block.rank, offset
    _set_shared_memory(machine, block)
    if features & Feature.BARRIERS:
        block.barriers = Barrier(allocate(machine, BARRIERS * size_of(Barrier)))
        for number in range(BARRIERS):
            block.barriers[number].point.machine = machine
    if features & Feature.MBARRIERS:
        block.mbarriers = MBarrier(allocate(machine, MOST_MBARRIERS * size_of(MBarrier)))
    if features & Feature.TENSOR_MEMORY:
        size = TENSOR_COLUMNS * TENSOR_COLUMN_BYTES
        _set_memory(machine, block.tensor_memory, TENSOR_BASE + offset, size, Space.TENSOR)
        block.tensor_memory.block = block


@routine
def add_cluster(machine: Machine) -> None:
    """Make room for one more to run, unless memory runs out."""
    cluster, warps = Cluster(allocate(machine, size_of(Cluster))), machine.block_warps
    cluster.machine = cluster.arriving.machine = cluster.completed.machine = machine
    cluster.blocks = Block(allocate(machine, machine.cluster_blocks * size_of(Block)))
    cluster.warps = Warp(allocate(machine, machine.cluster_blocks * warps * size_of(Warp)))
    for rank in range(machine.cluster_blocks):
        block = cluster.blocks[rank]
        block.cluster, block.rank, block.warps = cluster, rank, cluster.warps[rank * warps]
        _set_block(machine, block)
        for index in range(warps):
            warp = block.warps[index]
            warp.machine, warp.cluster, warp.block, warp.index = machine, cluster, block, index
            warp.first_thread = 32 * (rank * warps + index)
            _set_warp(machine, warp)
            if machine.status != Status.RUNNING:
                return
    cluster.next, machine.schedule.spare = machine.schedule.spare, cluster


def _start_warp(machine: Machine, warp: Warp) -> None:
    """Other registers keep old values: an op at the start sets any that may be read too early."""
    setup, program = machine.setup, machine.program
    kernel = program.callees[len(program.callees) - 1]
    if warp.marked_count:
        rows = program.register_bytes // ROW_BYTES + 1
        fill_bytes(warp.marked, 0, rows // 8 + 8)
        fill_bytes(warp.row_marks, 0, rows)
        warp.marked_count = 0
    start = offset_of(Warp, "alive")
    fill_bytes(warp.address + start, 0, size_of(Warp) - start)
    warp.alive = warp.ready = (1 << min(setup.block_threads - 32 * warp.index, 32)) - 1
    warp.registers, warp.local.computed_from = setup.registers, 0
    if len(program.callees) > 1 or program.features & Feature.CLUSTER_BARRIERS:
        splat(0).store(warp.call_depths)
        splat(0).store(warp.cluster_generations)
    set_pcs(warp, warp.alive, kernel.entry)
    splat(kernel.frame_bytes).store(row(warp, STACK_POINTER))
    splat(0).store(row(warp, FRAME_POINTER))
    for lane in range(32 if kernel.frame_bytes else 0):
        clear_frame(warp, lane, 0, kernel.frame_bytes)
    for special in setup.special_rows:
        by_thread = U32(special.by_thread)  # type: ignore[arg-type]
        if by_thread:
            vector(by_thread.at(32 * warp.index)).store(warp.frame + special.row)
        else:
            splat(warp.block.ids[special.block_id]).store(warp.frame + special.row)


def _place_block(machine: Machine, block: Block, cluster_index: int) -> None:
    setup, rank, rest, place, stride = machine.setup, block.rank, cluster_index, 0, 1
    for axis in range(3):
        size, clusters = setup.cluster[axis], setup.grid[axis]
        in_grid, in_cluster = rest % clusters, rank % size
        block.ids[BlockId.CLUSTER + axis], block.ids[BlockId.IN_CLUSTER + axis] = (
            in_grid,
            in_cluster,
        )
        block.ids[BlockId.BLOCK + axis] = in_grid * size + in_cluster
        place += block.ids[BlockId.BLOCK + axis] * stride
        rest, rank, stride = rest // clusters, rank // size, stride * clusters * size
    block.index, block.ids[BlockId.SM] = place, place % setup.sm_count


def _start_block(machine: Machine, block: Block) -> None:
    block.live_warps = (1 << machine.block_warps) - 1
    block.mbarrier_count = block.spare_registers = block.generation = block.barriers_in_use = 0
    block.gave_up_permit, block.tensor_memory.computed_from = False, 0
    fill_bytes(block.columns, 0, 2 * TENSOR_COLUMNS // 32)
    events.point_cleared(block.exited)
    arrays = machine.setup.shared_arrays
    for index in range(len(arrays)):
        region, size = block.regions[index], arrays[index].size
        if size:
            is_unwritten = not arrays[index].starts_zeroed
            region.unwritten, region.computed_from = 8 * size * is_unwritten, 0
            fill_bytes(region.data + region.start, 0, size)
            fill_bytes(region.shadow + region.start, 0xFF * is_unwritten, size)
            events.memory_renewed(region, region.start, size)
    for index in range(machine.block_warps):
        _start_warp(machine, block.warps[index])
    events.block_started(block)


@routine
def start_cluster(machine: Machine) -> None:
    """Give the next cluster of the grid the room of a spare one."""
    schedule = machine.schedule
    cluster, index = schedule.spare, schedule.next_cluster
    schedule.spare = cluster.next
    cluster.next, schedule.running[0] = Cluster(schedule.running[0]), cluster.address
    schedule.next_cluster += 1
    schedule.running_count += 1
    cluster.index = index
    cluster.random = (machine.seed * _MIX ^ index + 1) * _MIX
    cluster.live_threads = machine.cluster_blocks * machine.setup.block_threads
    cluster.round = cluster.ticks = cluster.tickets = cluster.arrived = cluster.generation = 0
    events.point_cleared(cluster.arriving)
    events.point_cleared(cluster.completed)
    events.cluster_started(cluster)
    for rank in range(machine.cluster_blocks):
        _place_block(machine, cluster.blocks[rank], index)
        _start_block(machine, cluster.blocks[rank])
