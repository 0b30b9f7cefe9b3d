"""Memory for the emulator's own records, which is freed all at once when a launch ends.

It comes first from a block that launches reuse, whose pages are already mapped.
"""

from gputool_core.emulator.machine.state import Arena, Machine, Shortcut, Status
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64
from gputool_core.emulator.native.system import calloc, fill_bytes, free

RESERVE_BYTES = 8 << 20  # More than one op asks of `allocate`.
_BLOCK_BYTES = 4 << 20
_ALIGNMENT = 64
_EAGER_BYTES = 1 << 16
_EAGER_BYTES_A_THREAD = 256


def stop(machine: Machine, status: Status) -> None:
    """Stop after the op in hand. The first reason stands."""
    if machine.status == Status.RUNNING or machine.status > Status.ABANDONED:
        machine.status = status
    if machine.warp:
        machine.warp.limit = 0


def abandon(machine: Machine, failed: Shortcut) -> None:
    """It outweighs any other reason to stop, as what the op in hand does is then not checked."""
    if machine.status not in (Status.ABANDONED, Status.FULL):
        machine.status, machine.failed_shortcut = Status.ABANDONED, failed
    stop(machine, Status.ABANDONED)


def _new_block(arena: Arena, size: int) -> int:
    block = calloc(size + 2 * _ALIGNMENT, 1)
    if not block:
        return 0
    I64(block)[0], arena.blocks = arena.blocks, block
    return block + _ALIGNMENT + 8 & -_ALIGNMENT


@routine
def take(machine: Machine, size: int) -> int:
    """Return memory that holds garbage. If there is none, the machine stops: null."""
    arena = machine.arena
    start = arena.free + (_ALIGNMENT - 1) & -_ALIGNMENT if size > _ALIGNMENT else arena.free
    if start + size > arena.end:
        length = max(size, _BLOCK_BYTES)
        arena.taken += length
        start = _new_block(arena, length) if arena.taken <= arena.limit else 0
        if not start:
            stop(machine, Status.FULL)
            return 0
        arena.end = start + length
    arena.free = start + size + 7 & -8
    return start


@routine
def allocate(machine: Machine, size: int) -> int:
    """Return a little zeroed memory. It never fails, but the machine may stop after this op."""
    arena = machine.arena
    start = take(machine, size)
    if not start:
        start = arena.reserve
        arena.free, arena.end = start + size + 7 & -8, start + RESERVE_BYTES
    fill_bytes(start, 0, size)
    return start


@routine
def allocate_table(machine: Machine, size: int) -> int:
    """Return zeroed memory of any size, or stop the machine and return null.

    A table that is large for the launch comes from the system, and costs only where it is touched.
    """
    arena, schedule = machine.arena, machine.schedule
    clusters = schedule.end_cluster - schedule.next_cluster + schedule.finished + 1
    threads = 32 * machine.block_warps * machine.cluster_blocks * clusters
    is_small = size <= _EAGER_BYTES + _EAGER_BYTES_A_THREAD * threads
    if size <= _EAGER_BYTES or (is_small and size + _ALIGNMENT <= arena.end - arena.free):
        return allocate(machine, size)
    start = _new_block(arena, size)
    if not start:
        stop(machine, Status.FULL)
    return start


@routine
def free_arena(machine: Machine) -> None:
    arena = machine.arena
    while arena.blocks:
        block = arena.blocks
        arena.blocks = I64(block)[0]
        free(block)
    free(machine.regions.items)
