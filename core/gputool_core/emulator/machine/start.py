"""Sets up a machine at the start of an arena."""

from gputool_core.emulator.ir.program import Program
from gputool_core.emulator.machine.arena import allocate, take
from gputool_core.emulator.machine.device_memory import DeviceMemory
from gputool_core.emulator.machine.setup import Setup
from gputool_core.emulator.machine.state import Machine
from gputool_core.emulator.native.lanes import splat
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, Struct, size_of
from gputool_core.emulator.native.system import fill_bytes, move_bytes, read_bits

SCRATCH_BYTES = 4 << 20


class Start(Struct):
    """What Python tells a new machine. Its launch's bytes follow."""

    program: Program
    setup: Setup
    compiled: I64
    memory: DeviceMemory
    launch_size: int
    seed: int
    stack_limit: int
    first_cluster: int
    end_cluster: int
    clusters_at_once: int
    is_one_of_several: bool
    is_last_attempt: bool
    arena_end: int  # The reserve lies there.
    arena_limit: int
    scratch: int


@routine
def start_machine(machine: Machine, start: Start) -> None:
    fill_bytes(machine, 0, size_of(Machine))
    arena, schedule, program, setup = machine.arena, machine.schedule, start.program, start.setup
    arena.free, arena.end = machine[1].address, start.arena_end
    arena.reserve, arena.limit = start.arena_end, start.arena_limit
    machine.machine = machine.access.machine = machine.point.machine = machine
    machine.no_region.machine, machine.no_region.end = machine, -1
    machine.program, machine.setup, machine.ops = program, setup, program.ops
    machine.listeners, machine.compiled = setup.listeners, start.compiled
    machine.memory, machine.scratch = start.memory, start.scratch
    machine.seed, machine.stack_limit = start.seed, start.stack_limit
    machine.is_one_of_several, machine.is_last_attempt = (
        start.is_one_of_several,
        start.is_last_attempt,
    )
    machine.cluster_blocks = setup.cluster[0] * setup.cluster[1] * setup.cluster[2]
    machine.block_warps = setup.block_threads + 31 >> 5
    schedule.next_cluster, schedule.end_cluster = start.first_cluster, start.end_cluster
    schedule.wanted, schedule.most = start.clusters_at_once, start.end_cluster - start.first_cluster
    words = len(program.ops) + 2
    machine.counts = I64(allocate(machine, 16 * words))
    machine.latest_regions = I64(allocate(machine, 8 * words))
    machine.occurrences_at = I64(allocate(machine, 8 * words))
    machine.launch_bytes = take(machine, start.launch_size + 128)
    move_bytes(machine.launch_bytes, start[1], start.launch_size)
    machine.constants = take(machine, setup.constant_bytes)
    move_bytes(machine.constants, setup.constants, setup.constant_bytes)
    for given in setup.launch_rows:
        splat(read_bits(machine.launch_bytes + given.offset, given.size)).store(
            machine.constants + given.row
        )
