"""The emulated machine's state.

A register is a row of 32 words, one for each lane, and a wider register is several rows. An
operand names a row: by a negative offset from the warp's frame, or by a constant's address.

A list's items have `next` as their first field, so one kind of link reaches a head or an item.
"""

from __future__ import annotations

from typing import Annotated

from gputool_core.emulator.native.structs import I64, U8, U16, U32, Struct

ROW_BYTES = 128
# Rows that every frame has.
STACK_POINTER, FRAME_POINTER, CARRY, SINK, FIRST_FREE_ROW = range(-128, -768, -128)

# A generic address shows its window in its upper bits. Each buffer starts in the middle of a window
# of its own, so an access that misses it still names it.
WINDOW_BITS = 38
SHARED_WINDOW, LOCAL_WINDOW, FIRST_BUFFER_WINDOW = range(1, 4)
SHARED_BASE, LOCAL_BASE = SHARED_WINDOW << WINDOW_BITS, LOCAL_WINDOW << WINDOW_BITS
FUNCTION_BASE, TENSOR_BASE = 1 << 36, 1 << 37
RANK_SHIFT = 24  # A shared address is `rank << 24 | offset`, which CUTLASS relies on.
SHARED_LINES = 4096  # Of 128 bytes: more than any block has.

GENERIC, GLOBAL, SHARED, CLUSTER, LOCAL, TENSOR = range(6)  # Op.space and Region.space

# Op.flags
COMPUTES = 1  # Its handler maps rows to rows, and takes (frame, operands, lanes).
MOVES_BITS = 2  # It computes, and each bit of a result depends on few bits of the sources.
COPIES = 4  # It computes, and ptxas would make nothing of it.
BRANCHES = 8
NEEDS_WARP = 16  # It waits until every living lane of the warp has come to it.
SETS_SHADOWS = 32  # Its handler says which bits of its results are unwritten.
ACQUIRES = 64
RELEASES = 128
NARROW_SCOPE = 256  # cta or cluster.
TOLERATES_RACES = 512  # A compare-and-swap, minimum or maximum, after a plain load.
VOLATILE = 1024
NONCOHERENT = 2048

# Access.flags and Op.access. The lowest two bits choose a line's list.
WRITE = 1
STRONG = 2  # Atomic, relaxed or volatile, in a scope that holds every thread that can see it.
ATOMIC = 4  # The same, in any scope.
RANGE = 8  # By one agent, and so without lanes' offsets.
ASYNC_PROXY = 16
COLLECTIVE = 32  # By a whole warp at once.
DISTINCT = 64  # No two of its lanes overlap.

PENDING = 1 << 31  # With a ticket, the time of an asynchronous access that nothing has waited for.
MAX_MBARRIERS = 128  # In a block.

RUNNING, FINISHED, STOPPED, DEADLOCKED, FULL, NEEDS_CLUSTER, NEEDS_MAP, NEEDS_ROOM, IDLE = range(9)


class Op(Struct):
    """One step of a program. Its operands are results, then data, then controls.

    Data may be unwritten, and the handler passes that on. A control, such as an address, may not.
    """

    handler: int
    flags: int
    guard: int  # A predicate's row, or 0.
    negation: int  # ALL for a negated guard.
    operands: I64
    executed: int  # Threads that came here.
    index: int
    results: int
    data: int
    controls: int
    target: int  # An op's index.
    space: int
    access: int
    size: int
    offset: int
    mode: int  # Its meaning is the handler's.
    table: I64  # Likewise.
    follow_up: int  # A second routine, or generated code.
    sectors: int
    ideal_sectors: int
    findings: Record


class Record(Struct):
    """All the times that one cause arose at one op. The details are those of the first."""

    next: Record
    cause: int
    other: int  # The op that it involves besides, or -1.
    order: int
    threads: int
    block: int
    last_block: int
    thread: int
    values: Annotated[I64, 4]
    lanes: Annotated[U32, 32]  # By warp, over all blocks.
    other_lanes: Annotated[U32, 32]  # Of the other op, in a race within a block.


class Identity(Struct):
    """What outlives a cluster: its accesses and releases name it by this."""

    index: int
    has_released: bool
    is_closed: bool  # It ended without a release, so nothing is ever ordered after it.
    search: int
    found: Release


class Release(Struct):
    """A node in the history of synchronisation through memory: a release, or two histories."""

    left: Release
    right: Release
    cluster: Identity
    times: U32  # What the releasing threads knew of their cluster; null in a mere join.
    search: int
    next_in_search: Release
    next_found: Release


class Flag(Struct):
    """What has been released through one word of memory."""

    to_all: Release
    to_owner: Release
    owner: Identity


class Access(Struct):
    """What one instruction did to one line of 128 bytes."""

    next: Access
    cluster: Identity
    low: int  # A bit for each byte that no later write has replaced.
    high: int
    order: int  # Among the machine's accesses.
    offsets: Annotated[U8, 32]
    lanes: Annotated[int, U32]
    unchanged: Annotated[int, U32]  # The lanes that stored what was there already.
    agent: Annotated[int, U32]  # That of lane 0.
    time: Annotated[int, U32]
    op: Annotated[int, U32]
    size: Annotated[int, U8]
    flags: Annotated[int, U8]
    swizzle: Annotated[int, U8]  # Of a tensor copy, by tcgen05's code plus one.


class Line(Struct):
    lists: Annotated[I64, 4]  # Of accesses, newest first.
    flags: Flag  # Null, or one for each word.
    added: Annotated[int, U32]
    kept: Annotated[int, U32]  # The accesses that were left when it was last compacted.


class Region(Struct):
    """A buffer or variable. Add `data` or `shadow` to a generic address to get the host's."""

    start: int
    end: int
    data: int
    shadow: int  # A set bit there marks an unwritten bit.
    unwritten: int  # How many are set. While none is, the shadow is not read.
    lines: Line  # Indexed by generic address over 128; null where races cannot occur.
    footprint: I64  # For each 64 bytes, a mask of those read and one of those written.
    space: int
    is_read_only: bool
    is_constant: bool
    starts_zeroed: bool  # Of shared memory.
    block: Block  # The owner of shared memory.


class Clock(Struct):
    """What a barrier passes on: the latest known time of each agent, and the known releases.

    An agent is a thread, a warp's tensor core or an mbarrier. Threads have a second entry, for
    the time up to which a proxy fence has ordered them.
    """

    times: U32
    acquired: Release
    observed: Release  # Also those that were read with no acquire.
    fenced: Release


class View(Struct):
    """The times that some lanes of a warp know. A warp mostly has one view."""

    next: View
    lanes: int
    times: U32


class Barrier(Struct):
    arrived: int  # A bit for each warp.
    waiting: int
    expected: int  # Threads; 0 for all.
    op: Op
    voters: int
    votes: int
    clock: Annotated[Clock, 1]


class MBarrier(Struct):
    place: int  # Its generic address.
    is_valid: bool
    state: Annotated[I64, 4]  # As `tma.barrier` has it.
    agent: int
    time: int  # Counts phases, and goes on after a new `mbarrier.init`.
    arriving: Annotated[Clock, 1]
    completed: Annotated[Clock, 1]
    init_op: Op
    init_thread: int
    init_time: int
    init_generation: int
    # For explaining a hang; all but the first are of the current phase.
    arrive_op: Op
    expect_op: Op
    expected_bytes: int
    copy_op: Op
    copied_bytes: int


class Task(Struct):
    """Asynchronous work in flight. Its op's `follow_up(task, lanes)` does it."""

    next: Task
    op: Op
    warp: Warp
    lanes: int
    moved: int  # The lanes whose data has been moved.
    lines: Access  # In the `low` of each is a line that has a pending access of this task.
    ticket: int
    due: int
    is_ordered: bool  # It ends after the ordered tasks that were issued before it.
    groups: Annotated[U32, 32]
    words: Annotated[I64, 96]
    clock: Annotated[Clock, 1]


class MapSlot(Struct):
    """A tensor map, as Python has decoded it for one op."""

    words: Annotated[I64, 8]  # Its first 64 bytes.
    op: Op
    plan: int  # As `tma.plan` has it; 0 if the op cannot use the map.
    kind: int  # Of number, for a reduction.
    swizzle: int  # As in `Access`.
    operands: Annotated[I64, 11]  # Those of the latest copy.


class Warp(Struct):
    frame: int
    machine: Machine
    cluster: Cluster
    block: Block
    index: int  # In its block.
    agent: int  # Its lane 0's.
    origins: I64  # For each row, the op that brought its unwritten bits.
    mma_groups: U32  # For each row, the wgmma group that writes it.
    local: Annotated[Region, 1]
    calls: int  # Each lane's return addresses and saved registers.
    views: View
    # From here on, all is zeroed for each new block.
    alive: int
    ready: int
    active: int
    limit: int  # At this op, or after, the lanes to run are chosen again.
    deferred: int  # Ready, but passed over until the others have had a turn.
    retrying: int  # Not ready, and to run their op again when something changes.
    pcs: Annotated[U32, 32]  # Of the lanes that are not active.
    fuel: int
    changes_seen: int
    polled: bool
    idle_polls: int
    divergent_turns: int
    is_watched: bool  # A register is unwritten, or a wgmma's result.
    call_depths: Annotated[U32, 32]
    # Collectives and barriers.
    meeting: int
    masks: Annotated[U32, 32]
    inputs: Annotated[U32, 128]
    at_barrier: int
    barrier_ids: Annotated[U32, 32]
    cluster_generations: Annotated[U32, 32]  # That which each lane arrived in, plus one.
    # Ordering.
    time: int
    has_history: bool
    acquired: Annotated[I64, 32]
    observed: Annotated[I64, 32]
    observed_nearby: Annotated[I64, 32]  # Only what its own cluster passed on.
    fenced: Annotated[I64, 32]
    fenced_nearby: Annotated[I64, 32]
    # Asynchronous work.
    tasks: Annotated[I64, 1]  # Those that end with a wait for their group.
    commits: Annotated[U32, 64]  # Each lane's groups of cp.async, and of bulk copies.
    mma_committed: int
    mma_retired: int
    tcgen05_issued: int
    registers: int  # For each thread, as setmaxnreg has set them.
    polled_mbarrier: MBarrier
    polled_op: Op
    polled_address: int


class Block(Struct):
    index: int  # In the grid.
    rank: int
    warps: Warp
    live_warps: int  # A bit for each.
    ids: Annotated[I64, 12]  # What `special_registers.BLOCK_REGISTERS` hold.
    regions: Region  # One for each shared variable.
    barriers: Annotated[Barrier, 16]
    exited: Annotated[Clock, 1]
    # The first time that its warps met at different aligned barriers.
    live_when_apart: int
    warp_apart: int
    op_apart: Op
    other_apart: int
    mbarriers: MBarrier
    mbarrier_count: int
    visitors: I64  # For each thread of the cluster: its last time, op and generation here.
    has_visitors: bool
    generation: int  # The cluster barriers that some thread of it has waited for.
    spare_registers: int
    tensor_memory: Annotated[Region, 1]
    allocations: Annotated[U16, 32]  # The columns allocated at each multiple of 32.
    allocation_op: Op
    gave_up_permit: bool


class Cluster(Struct):
    next: Cluster
    identity: Identity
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
    arriving: Annotated[Clock, 1]
    completed: Annotated[Clock, 1]


class Machine(Struct):
    """One launch, or one CPU thread's share of its clusters."""

    status: int
    must_stop: bool  # Set from another thread.
    ops: Op
    entry: int
    functions: I64
    function_count: int
    frame_bytes: int
    stack_bytes: int  # For each thread.
    call_bytes: int  # Likewise.
    kernel_frame: int
    thread_rows: I64  # Pairs of a row and a table of its values, warp by warp; then 0.
    block_rows: I64  # Pairs of a row and an index into `Block.ids`; then 0.
    zeros: U32
    # The launch.
    grid: Annotated[I64, 3]  # In clusters.
    cluster_shape: Annotated[I64, 3]
    cluster_blocks: int
    block_warps: int
    block_threads: int
    sm_count: int
    seed: int
    checks_races: bool
    has_barriers: bool
    has_releases: bool
    has_host: bool  # Another thread or process may write to its buffers.
    registers: int
    buffers: Region  # By window.
    window_count: int
    first_heap_window: int
    allocated: int  # By malloc.
    shared_variables: U16  # The one at or before each line.
    shared_count: int
    # The schedule.
    next_cluster: int
    end_cluster: int
    finished: int
    running: Annotated[I64, 1]
    link: I64  # To the cluster whose turn it is; null between rounds.
    rounds: int
    polls: int  # Of global memory, in vain, in this round.
    running_count: int
    spare: Cluster
    wanted_clusters: int
    most_clusters: int
    changes: int  # Counts the events that may end a wait.
    changes_before: int
    global_reads: int
    rotates: bool
    quiet_rounds: int
    quiet_since: int
    quiet_hash: int
    quiet_reads: int
    # Ordering.
    threads: int  # Of a cluster, in whole warps: the first agents.
    agents: int
    clock_words: int
    scratch_clock: Annotated[Clock, 1]
    covered: I64
    search: int
    search_root: Release
    search_next: Release
    search_last: Release
    # Memory of the emulator's own.
    heap: int
    heap_limit: int
    spare_accesses: Access
    accesses: int
    spare_tasks: Task
    task: Task  # That which is being issued.
    stamp: Annotated[Access, 1]
    marks: I64  # Two words for each line of shared memory; then a count, and the lines marked.
    origin: int  # Of the unwritten values in a matrix product.
    records: int
    ran_by: U32  # For each op that has effects and each warp, the lanes that have run it.
    relies_on_lockstep: bool
    output: I64
    prints: int
    profiler: int  # A routine, or 0.
    patterns: I64
    pattern_count: int
    maps: MapSlot
    wanted_map: MapSlot
    addresses: Annotated[I64, 32]
    region: Region
    scratch: int
