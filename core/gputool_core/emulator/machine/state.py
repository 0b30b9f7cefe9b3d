"""The emulated machine's state. Checks keep theirs apart, in a `State` on any `Extensible`.

A list's items have `next` as their first field, so one kind of link reaches a head or an item.
"""

from __future__ import annotations

from enum import IntEnum, auto
from typing import Annotated, NamedTuple

from gputool_core.devices import Device
from gputool_core.emulator.ir.ops import Mode, Op, Scope, Space
from gputool_core.emulator.ir.program import Program
from gputool_core.emulator.machine.device_memory import DeviceMemory, Mapping, MappingTable
from gputool_core.emulator.machine.setup import Setup
from gputool_core.emulator.native.linker import Code
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, U8, U16, U32, Struct

MOST_STATES = 16  # On one kind of struct.
MOST_MBARRIERS = 128  # In a block.
WIDEST_ACCESS = 32  # Bytes for each lane.
NO_OP = -1


class Status(IntEnum):
    RUNNING = 0
    FINISHED = auto()
    STOPPED = auto()  # By what would end the kernel on a GPU, or cannot be emulated.
    DEADLOCKED = auto()
    FULL = auto()  # Out of memory.
    ABANDONED = auto()  # It took a shortcut that does not hold, and must be undone and run again.
    IDLE = auto()  # It polls global memory, which only the host or another launch can change.
    NEEDS_RESIDENCY = auto()  # It asks how many clusters the GPU holds at once.
    NEEDS_PYTHON = auto()  # For `Machine.request_op`.


class Shortcut(IntEnum):
    """Why a machine was abandoned."""

    FILTER = auto()
    UNMARKED = auto()
    SEVERAL_CORES = auto()


class Request(NamedTuple):
    """What an op asks of Python, with what lasts as long as its machine."""

    argument: int
    device: Device
    kept: list[object]  # Whatever the answer points to.
    unconfirmed: set[str]


class Effect(Op):
    """An op that does more than compute or branch."""

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        pass

    def without_unused(self, live: int) -> Effect:
        """The same op, knowing the `row_set` of registers that may be read after it."""
        return self

    def serve(self, request: Request) -> None:
        """In Python, after `run` has called `ask_python`."""


class AsyncEffect(Effect):
    """An op that starts tasks."""

    mode: Mode = Mode.READ

    @routine
    def finish(self, task: Task, lanes: int) -> None:
        pass


class Extensible(Struct):
    """`Region`, `Task` and `Cluster` have these fields too."""

    machine: Machine
    states: Annotated[I64, MOST_STATES]


class Region(Mapping):
    """One machine's view of an allocation, a shared array, or a warp's local memory."""

    machine: Machine
    states: Annotated[I64, MOST_STATES]
    space: Space
    block: Block  # The owner of shared or tensor memory.
    mapping: Mapping  # The device's own, for an allocation.
    unwritten_before: int
    computed_from: int  # The origin, plus one, of any unwritten bits here that are no mere copy.
    next_spare: Region


class Access(Struct):
    """What an op is about to do to one region: either lanes' elements, or one range of bytes."""

    machine: Machine
    warp: Warp
    op: Op
    region: Region
    mode: Mode
    scope: Scope
    lanes: int  # For a range, the one lane that asked for it.
    base: int  # The lowest address.
    span: int  # The bytes from there to the end of the highest element.
    size: int  # Of each lane's element; 0 for a range.
    is_consecutive: bool  # Each lane's element follows the place of the lane before it.
    task: Task  # If it goes on until a wait.
    unit: int  # If a tensor core makes it: the number in the cluster of that core's warp, plus one.
    unit_time: int  # Then, how much work the core had been given.
    unit_task: Task  # And the task that will move the data, unless that is done at once.
    low: int  # Of a range: a bit for each byte that it touches in every 128.
    high: int
    swizzle: int  # Of a range in shared memory: tcgen05's code plus one, if it has a swizzle.
    has_unwritten: bool  # Whether `shadows` is in use.
    reach: int  # Reads like this one follow, at most so many bytes further on.
    indifferent: int  # The listeners that need not hear of those.
    offsets: Annotated[U32, 32]  # From the base.
    values: Annotated[U8, 32 * WIDEST_ACCESS]  # Lane after lane.
    shadows: Annotated[U8, 32 * WIDEST_ACCESS]


class SyncPoint(Extensible):
    """Where threads that release meet those that acquire. Only checks keep anything in it."""


class Barrier(Struct):
    arrived: int  # A bit for each warp.
    waiting: int
    expected: int  # Threads; 0 for all.
    op: Op
    voters: int
    votes: int
    point: Annotated[SyncPoint, 1]


class MBarrier(Extensible):
    block: Block
    number: int  # In its block.
    place: int  # Its generic address.
    is_valid: bool
    counts: Annotated[I64, 4]  # As `tma.barrier` has them.
    phases: int  # How many have ended. It goes on after a new `mbarrier.init`.
    arriving: Annotated[SyncPoint, 1]
    completed: Annotated[SyncPoint, 1]


class Task(Struct):
    """Asynchronous work in flight."""

    next: Task
    machine: Machine
    states: Annotated[I64, MOST_STATES]
    op: AsyncEffect
    warp: Warp
    lanes: int
    moved: int  # The lanes whose data has been moved.
    ticket: int
    due: int  # A round of the scheduler.
    is_ordered: bool  # It ends after the ordered tasks that were issued before it.
    groups: Annotated[U32, 32]  # Each lane's, if it ends with a wait for its group.
    point: Annotated[SyncPoint, 1]
    work: Annotated[I64, 96]  # For a struct of its op's own.


class Warp(Extensible):
    frame: int
    constants: int
    cluster: Cluster
    block: Block
    index: int  # In its block.
    first_thread: int  # In its cluster, where every block has whole warps.
    local: Annotated[Region, 1]
    calls: int  # Each lane's return addresses and saved registers.
    # Registers that checks want to hear of: see `registers`.
    marked_count: int
    marked: I64
    row_marks: U8
    row_origins: U32
    pcs: Annotated[U32, 32]  # Of the lanes that are not active.
    barrier_ids: Annotated[U32, 32]
    masks: Annotated[U32, 32]  # Of a collective.
    inputs: Annotated[U32, 128]
    call_depths: Annotated[U32, 32]
    cluster_generations: Annotated[U32, 32]  # That which each lane arrived in, plus one.
    commits: Annotated[U32, 64]  # Each lane's groups of cp.async, and of bulk copies. They wrap.
    polled_mbarrier: MBarrier
    polled_op: Op
    polled_address: int
    cluster_arrival: Op  # The latest.
    # From here on, all is zeroed for each new block.
    alive: int
    ready: int
    active: int
    together: int  # Some lanes that are known to be at one op, which saves looking at `pcs`.
    together_pc: int
    limit: int  # At this op, or after, the lanes to run are chosen again.
    deferred: int  # Ready, but passed over until the others have had a turn.
    retrying: int  # Not ready, and to run their op again when something changes.
    meeting: int
    at_barrier: int
    fuel: int
    changes_seen: int
    has_polled: bool
    idle_polls: int
    divergent_turns: int
    tasks: Annotated[I64, 1]  # Those that end with a wait for their group.
    mma_committed: int
    mma_retired: int
    tcgen05_issued: int
    registers: int  # For each thread, as setmaxnreg has set them.


class BlockId(IntEnum):
    """The places in `Block.ids`. The first three have x, y and z."""

    BLOCK = 0
    CLUSTER = 3
    IN_CLUSTER = 6
    RANK = 9
    SHARED_BASE = 10
    SM = 11


class Block(Extensible):
    cluster: Cluster
    index: int  # In the grid.
    rank: int
    warps: Warp
    live_warps: int  # A bit for each.
    ids: Annotated[I64, 12]
    regions: Region  # One for each shared array.
    barriers: Barrier
    barriers_in_use: int  # A bit for each that some warp has arrived at.
    exited: Annotated[SyncPoint, 1]
    mbarriers: MBarrier
    mbarrier_count: int
    generation: int  # The cluster barriers that some thread of it has waited for.
    spare_registers: int
    tensor_memory: Annotated[Region, 1]
    columns: Annotated[U16, 16]  # How many are allocated at each multiple of 32.
    gave_up_permit: bool


class Cluster(Struct):
    next: Cluster
    machine: Machine
    states: Annotated[I64, MOST_STATES]
    index: int
    blocks: Block
    warps: Warp
    live_threads: int
    random: int
    round: int
    turns_left: int
    order: int
    has_run: bool
    tickets: int
    ticks: int
    tasks: Annotated[I64, 1]  # Those that end when the schedule says.
    arrived: int  # Threads, at the cluster's barrier.
    generation: int
    arriving: Annotated[SyncPoint, 1]
    completed: Annotated[SyncPoint, 1]


class Occurrences(Struct):
    """All the times that one cause arose at one op. The details are those of the first."""

    next: Occurrences  # At the same op.
    later: Occurrences  # Of the whole machine.
    op: int
    cause: int
    other: int  # The op that it involves besides, or NO_OP.
    threads: int
    block: int
    has_other_blocks: bool
    values: Annotated[I64, 6]
    lanes: Annotated[U32, 32]  # By warp, over all blocks.
    caller_count: int
    callers: Annotated[U32, 16]  # The calls that led to the op, innermost first.


class Schedule(Struct):
    next_cluster: int
    end_cluster: int
    finished: int
    running: Annotated[I64, 1]
    running_count: int
    turn: I64  # The link to the cluster whose turn it is; null between rounds.
    spare: Cluster
    wanted: int  # Clusters at once.
    most: int
    knows_residency: bool
    rounds: int
    polls: int  # Of global memory, in vain, in this round.
    changes_before: int
    rotates: bool
    quiet_rounds: int
    quiet_since: int
    quiet_hash: int
    quiet_reads: int
    quiet_host_reads: int


class Arena(Struct):
    """The emulator's own memory for one machine."""

    free: int
    end: int
    blocks: int  # A list of those that came from the C library.
    taken: int
    limit: int
    reserve: int  # For the op that runs out of memory.


class Machine(Extensible):
    """One launch, or one CPU thread's share of its clusters."""

    access: Annotated[Access, 1]
    status: Status
    program: Program
    setup: Setup
    ops: tuple[Op, ...]
    listeners: tuple[tuple[Code, ...], ...]
    compiled: I64  # For each op, the compiled code that starts there, if any does.
    counts: I64  # See `counting`.
    warp: Warp  # The latest to run.
    cluster_blocks: int
    block_warps: int
    seed: int
    stack_limit: int
    is_one_of_several: bool
    is_last_attempt: bool  # No read may go unmarked.
    failed_shortcut: Shortcut
    memory: DeviceMemory
    launch_bytes: int
    constants: int
    regions: Annotated[MappingTable, 1]  # Those of global memory that it has touched.
    spare_regions: Region
    latest_regions: I64  # For each op.
    no_region: Annotated[Region, 1]
    changes: int  # Counts the events that may end a wait.
    global_reads: int
    host_reads: int
    schedule: Annotated[Schedule, 1]
    arena: Annotated[Arena, 1]
    spare_tasks: Task
    occurrences_at: I64  # For each op.
    first_occurrences: Occurrences
    last_occurrences: Occurrences
    request_op: int
    request: int
    point: Annotated[SyncPoint, 1]  # For the lanes of one warp.
    zeros: Annotated[U32, 32]
    scratch: int
