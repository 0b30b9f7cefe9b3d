"""All that the machine and the instructions tell checks: what is accessed, and what is ordered."""

from enum import IntEnum, auto

from gputool_core.emulator.ir.ops import Mode, Op, Scope
from gputool_core.emulator.machine.observers import event
from gputool_core.emulator.machine.state import (
    Access,
    Barrier,
    Block,
    Cluster,
    MBarrier,
    Region,
    SyncPoint,
    Task,
    Warp,
)
from gputool_core.emulator.native.structs import I64


class Refusal(IntEnum):
    OUTSIDE = auto()
    MISALIGNED = auto()
    READ_ONLY = auto()
    WRONG_SPACE = auto()
    OWNER_EXITED = auto()


class Proxy(IntEnum):
    """What a proxy fence orders ordinary accesses with."""

    ASYNC_SHARED = auto()
    ASYNC_GLOBAL = auto()
    TENSOR_MAP_RELEASE = auto()
    TENSOR_MAP_ACQUIRE = auto()


# Lifetimes


@event
def cluster_started(cluster: Cluster) -> None: ...


@event
def cluster_ended(cluster: Cluster) -> None: ...


@event
def block_started(block: Block) -> None: ...


@event
def block_ended(block: Block) -> None:
    """Its last thread has exited. Its copies that nobody waited for are still to land."""


@event
def threads_exiting(warp: Warp, op: Op, lanes: int) -> None: ...


# Memory


@event
def reading(access: Access) -> None:
    """Before the data moves."""


@event
def writing(access: Access) -> None:
    """Likewise, also for an atomic. If a listener abandons the run, nothing is written."""


@event
def loaded(access: Access) -> None:
    """The op's results now hold what it read."""


@event
def updated(access: Access, lanes: int) -> None:
    """An atomic is done, and these lanes wrote."""


@event
def storing_unwritten(access: Access, origin: int, is_computed: bool) -> None:
    """`access.shadows` has bits set. `origin` is the op that brought them into registers."""


@event
def copying_unwritten(task: Task, target: Region, address: int, source: Region) -> None:
    """A copy brings unwritten bits. A null `source` means that it reduces them into the target."""


@event
def access_refused(
    warp: Warp, op: Op, lane: int, refusal: int, address: int, size: int, limit: int
) -> None:
    """`limit` is the alignment that was needed, or else the end of the nearest region."""


@event
def unset_constant_read(access: Access) -> None: ...


@event
def peer_accessed(warp: Warp, op: Op, lanes: int, block: Block, barrier: MBarrier) -> None:
    """The lanes use the shared memory of another block, or signal its `barrier`."""


@event
def memory_renewed(region: Region, start: int, size: int) -> None:
    """These bytes have been freed or allocated, and their earlier accesses no longer count."""


@event
def marked_operands(warp: Warp, op: Op, lanes: int) -> None:
    """`op` is about to use or replace a register that is marked. `lanes` may be none."""


# Order


@event
def released(warp: Warp, lanes: int, point: SyncPoint) -> None:
    """All that these lanes have done and know comes before whoever acquires from `point`."""


@event
def acquired(warp: Warp, lanes: int, point: SyncPoint) -> None: ...


@event
def arrived_relaxed(warp: Warp, lanes: int, point: SyncPoint, scope: Scope) -> None:
    """It releases only what an earlier fence of at least that scope did."""


@event
def waited_relaxed(warp: Warp, lanes: int, point: SyncPoint) -> None:
    """It acquires only by a later fence."""


@event
def point_cleared(point: SyncPoint) -> None: ...


@event
def point_merged(point: SyncPoint, source: SyncPoint) -> None: ...


@event
def fenced(warp: Warp, lanes: int, mode: Mode, scope: Scope, only_shared: bool) -> None: ...


@event
def proxy_fenced(warp: Warp, lanes: int, proxy: Proxy, address: int) -> None:
    """Only the acquire of a tensor map has an address."""


@event
def barrier_differs(warp: Warp, op: Op, barrier: Barrier) -> None:
    """The warp arrives by another op than the first to arrive did."""


@event
def barrier_completed(block: Block, barrier: Barrier) -> None:
    """The warps of `barrier.waiting` are about to go on, each after all that arrived."""


@event
def lanes_synchronized(warp: Warp, lanes: int) -> None:
    """`__syncwarp`."""


@event
def warp_converged(warp: Warp, is_aligned: bool) -> None:
    """All lanes have come to one op: a `.sync.aligned` one, or else a vote or a shuffle."""


@event
def lane_broadcast(warp: Warp, lane: int, source: int) -> None: ...


@event
def grid_dependency_waited(warp: Warp, lanes: int) -> None:
    """`griddepcontrol.wait`."""


# mbarriers and asynchronous work


@event
def mbarrier_initialized(warp: Warp, op: Op, lane: int, barrier: MBarrier) -> None: ...


@event
def mbarrier_used(warp: Warp, op: Op, lane: int, barrier: MBarrier) -> None: ...


@event
def mbarrier_signalled(barrier: MBarrier, op: Op, arrivals: int, size: int) -> None:
    """`size` bytes more are expected, or credited if it is negative."""


@event
def phase_completed(barrier: MBarrier) -> None: ...


@event
def phase_seen(warp: Warp, barrier: MBarrier) -> None:
    """A wait has passed."""


@event
def copies_arrived(warp: Warp, lanes: int, point: SyncPoint) -> None:
    """The lanes' `cp.async` copies have landed, and `point` is told."""


@event
def copy_landed(task: Task, lanes: int, addresses: I64, size: int) -> None:
    """The lanes' `cp.async` has written so many bytes at each of these shared addresses."""


@event
def task_ended(task: Task, lanes: int, reads_only: bool, barrier: MBarrier) -> None:
    """Its accesses are done: for its thread, or for whoever sees the phase of `barrier` end."""


@event
def unit_waited(warp: Warp, lanes: int, unit: int, time: int) -> None:
    """The lanes know that a tensor core has done that much. `unit` is as in `Access`."""


@event
def unit_committed(point: SyncPoint, unit: int, time: int) -> None:
    """Likewise for whoever acquires from `point`."""


@event
def accumulators_issued(warp: Warp, op: Op, group: int) -> None:
    """A `wgmma` will be writing its results until its group is retired."""


@event
def accumulators_retired(warp: Warp) -> None: ...


@event
def tensor_map_used(warp: Warp, op: Op, lane: int, region: Region, address: int) -> None: ...


@event
def matrix_described(warp: Warp, op: Op, lane: int, address: int, swizzle: int) -> None:
    """A tensor core reads shared memory there, with that code of tcgen05's for its swizzle."""


@event
def columns_allocated(warp: Warp, op: Op, count: int, is_paired: bool) -> None: ...


@event
def columns_freed(warp: Warp, op: Op, is_paired: bool) -> None: ...


@event
def tensor_memory_waited(warp: Warp, mode: Mode) -> None:
    """The warp's `tcgen05.ld` have ended, or with `Mode.WRITE` its `tcgen05.st`."""
