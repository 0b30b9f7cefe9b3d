"""What copy engines and tensor cores need beyond order: proxy fences, and waits (ISA, 8.6)."""

from gputool_core.emulator.checks.load_uses import current_order
from gputool_core.emulator.checks.races.clocks import learn_time, separate, tick, writable
from gputool_core.emulator.checks.races.history import find_line, lanes_touching
from gputool_core.emulator.checks.races.op_facts import Fact
from gputool_core.emulator.checks.races.records import (
    RACES,
    ClusterState,
    Detector,
    Entry,
    Knows,
    Release,
    Role,
    View,
    WarpState,
    identity_of,
    releases_of,
    times_of,
)
from gputool_core.emulator.checks.races.releases import unreleased
from gputool_core.emulator.ir.ops import Compute, Mode, Op, Space, Trait
from gputool_core.emulator.isa.memory_ops import Load
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.events import Proxy
from gputool_core.emulator.machine.faults import Cause, Level, report
from gputool_core.emulator.machine.regions import shared_region
from gputool_core.emulator.machine.state import Access, Region, Warp
from gputool_core.emulator.machine.wording import Case, flow_of, source_line
from gputool_core.emulator.native.lanes import ALL, at_least, count, each_lane, fill, first
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.system import mixed, move_bytes
from gputool_core.emulator.result import own_place

_READS = (
    "{op} reads {address:address} through the async proxy, but no proxy fence follows "
    "{other_op} at {other}"
)
_OVERWRITES = _READS.replace("reads", "overwrites")
_FENCE_BEFORE_BARRIER = "put fence.proxy.async after the write and before the barrier"
_FENCE_BEFORE_RELEASE = "put fence.proxy.async before releasing the buffer"
_RELEASES = ("mbarrier.arrive", "bar.sync", "bar.arrive", "barrier.", "bar.red")


def _review_read(case: Case) -> Cause | None:
    """CUTLASS and Triton both hand what `cp.async` wrote to tensor cores with no fence."""
    if not case.wording.mnemonic(case.other).startswith("cp.async"):
        return _NO_FENCE
    return None if case.wording.is_triton(case.op) else _NO_FENCE_AFTER_COPY


def _until_use(case: Case) -> range:
    """The ops between the earlier access and the first that needs its value, in one basic block."""
    program = case.wording.program
    flow, mnemonic = flow_of(program), program.origins[case.other].instruction

    def only_moves(op: Op) -> bool:
        return bool(op.traits & Trait.COPIES) or program.origins[op.index].instruction is mnemonic

    users = (n for n in flow.reached(case.other, only_moves) if not only_moves(flow.ops[n]))
    return range(case.other + 1, min((n for n in users if n > case.other), default=len(flow.ops)))


def _stages_tensor_map(case: Case) -> bool:
    """`tensormap.cp_fenceproxy` has read the map, and stored it elsewhere, before it ends."""
    origins = case.wording.program.origins
    earlier = origins[case.other]
    return earlier.mnemonic.startswith("tensormap.") or any(
        origin.mnemonic.startswith("tensormap.cp_fenceproxy")
        for origin in origins[case.other :]
        if earlier.location and origin.location == earlier.location
    )


def _review_overwrite(case: Case) -> Cause | None:
    """A load that nothing has needed by the arrival may truly still be in flight, as in DeepEP."""
    program = case.wording.program
    if _stages_tensor_map(case):
        return None
    for index in _until_use(case) if isinstance(program.ops[case.other], Load) else ():
        name = program.origins[index].mnemonic
        if name.startswith("mbarrier.arrive"):
            return _LOAD_OVERTAKEN
        if not isinstance(program.ops[index], Compute | Load) and not name.startswith("bar.warp"):
            break
    return _NO_FENCE_BEFORE_WRITE


def _review_unwaited(case: Case) -> Cause | None:
    """A load also ends at the first use of its registers, which CuTe DSL relies on."""
    program = case.wording.program
    is_released = any(program.origins[n].mnemonic.startswith(_RELEASES) for n in _until_use(case))
    return _UNWAITED if is_released or not program.ops[case.other].results else None


def _other_swizzle(case: Case) -> str:
    from gputool_core.stage.matrix_descriptor import SWIZZLE_NAMES  # It brings numba.

    names = {side: SWIZZLE_NAMES[case[side]] for side in ("reader", "writer")}
    template = (
        "{op} reads {address:address} with the swizzle {reader}, but {other_op} at {other} "
        "wrote it with {writer}"
    )
    return case.text(template, **names)


def _reading_line(case: Case) -> object:
    """One fence serves for all the writes before it."""
    return source_line(own_place(case.chains[0]))


_NO_FENCE = Cause(
    "missing-fence", _READS, _FENCE_BEFORE_BARRIER, review=_review_read, merges_by=_reading_line
)
_NO_FENCE_AFTER_COPY = Cause("missing-fence", _READS, _FENCE_BEFORE_BARRIER, Level.WARNING)
_NO_GLOBAL_FENCE = Cause(
    "missing-fence",
    _READS + ", in global memory",
    "put fence.proxy.async.global between them",
    Level.WARNING,
)
_NO_FENCE_BEFORE_WRITE = Cause(
    "missing-fence",
    _OVERWRITES,
    _FENCE_BEFORE_RELEASE,
    Level.WARNING,
    review=_review_overwrite,
    merges_by=lambda _: "refill",
)
_LOAD_OVERTAKEN = Cause(
    "missing-fence",
    _OVERWRITES + ", which may still be in flight when the buffer is released",
    _FENCE_BEFORE_RELEASE,
)
_UNWAITED = Cause(
    "missing-fence",
    "{op} uses {address:address}, but {other_op} at {other} was not waited for before it was "
    "handed on",
    "put tcgen05.wait::ld or tcgen05.wait::st before the barrier",
    Level.WARNING,
    review=_review_unwaited,
)
_NO_MAP_FENCE = Cause(
    "missing-fence",
    "{op} uses the tensor map at {address:address}, but no tensormap fence follows {other_op} "
    "at {other}",
    "put fence.proxy.tensormap::generic.release after the change, and its .acquire before the copy",
)
_OTHER_SWIZZLE = Cause(
    "tma-fault",
    _other_swizzle,
    "give the matrix descriptor the tensor map's swizzle",
    Level.WARNING,
    values=("address", "reader", "writer"),
)


def _fence(warp: Warp, lanes: int, section: int) -> None:
    """Order all that these lanes have done and know before later work of the async proxy."""
    separate(warp, lanes)
    view = WarpState.of(warp).views
    while view:
        if view.lanes & lanes:
            view.clock = writable(warp.machine, view.clock)
            fenced = times_of(view.clock).at(section)
            move_bytes(fenced, times_of(view.clock), 4 * Detector.of(warp.machine).threads)
            fill(fenced.at(warp.first_thread), view.lanes & lanes, WarpState.of(warp).time)
        view = view.next
    tick(warp)


def _map_slot(address: int) -> int:
    return mixed(0, address) >> 58 & 63


@RACES.on(events.proxy_fenced)
def _fenced(warp: Warp, lanes: int, proxy: Proxy, address: int) -> None:
    detector, order = Detector.of(warp.machine), current_order(warp.machine)
    if proxy == Proxy.TENSOR_MAP_RELEASE:
        identity_of(warp).map_release = order
    elif proxy == Proxy.TENSOR_MAP_ACQUIRE:
        ClusterState.of(warp.cluster).map_acquires[_map_slot(address)] = order
    elif section := detector.shared_proxy if proxy == Proxy.ASYNC_SHARED else detector.global_proxy:
        _fence(warp, lanes, section)
        for lane in each_lane(lanes if WarpState.of(warp).has_releases else 0):
            releases_of(warp, lane)[Knows.PROXIED] = releases_of(warp, lane)[Knows.ACQUIRED]


@routine
def check_proxies(access: Access, view: View, new: Entry, old: Entry, address: int) -> None:
    """`old` is ordered before `new`, and only `new` uses the async proxy."""
    warp, detector, is_shared = (
        access.warp,
        Detector.of(access.machine),
        access.region.space == Space.SHARED,
    )
    section = detector.shared_proxy if is_shared else detector.global_proxy
    if (
        not section
        or old.agent >= detector.threads
        or old.ticket
        or new.mode & old.mode & Mode.STRONG
    ):
        return
    if not is_shared and (new.mode & Mode.WRITE or not old.mode & Mode.WRITE):
        return
    # One word that a whole warp reads is an address or a count, which it uses at once. Triton
    # keeps tensor memory's address in the first stage of its pipeline, which a copy overwrites.
    is_done = new.mode & old.mode & Mode.WRITE or not (old.mode & Mode.WRITE or old.is_distinct)
    if is_done and count(old.low) + count(old.high) <= 4:
        return
    lanes = old.lanes
    if old.cluster == new.cluster:
        lanes &= ~at_least(times_of(view.clock).at(section + old.agent), old.time)
    if old.mode & Mode.COLLECTIVE and lanes != old.lanes:
        return
    lanes &= lanes_touching(old, new.low & old.low, new.high & old.high)
    known = releases_of(warp, first(access.lanes))
    lanes = unreleased(warp.machine, Release(known[Knows.PROXIED]), old, lanes, 0, is_shared)
    if unreleased(warp.machine, Release(known[Knows.ACQUIRED]), old, lanes, section, is_shared):
        fault = _NO_FENCE(other=old.op.index, address=address)
        if not is_shared:
            fault = _NO_GLOBAL_FENCE(other=old.op.index, address=address)
        elif new.mode & Mode.WRITE:
            fault = _NO_FENCE_BEFORE_WRITE(other=old.op.index, address=address)
        report(warp, access.op, access.lanes, fault)


def _wait_agent(detector: Detector, thread: int, mode: int) -> int:
    return detector.first_wait + 2 * (thread >> 5) + (mode & Mode.WRITE)


@RACES.on(events.tensor_memory_waited)
def _waited(warp: Warp, mode: Mode) -> None:
    waits, agent = (
        WarpState.of(warp).tensor_waits,
        _wait_agent(Detector.of(warp.machine), warp.first_thread, mode),
    )
    waits[mode & Mode.WRITE] += 1
    learn_time(warp, ALL, agent, waits[mode & Mode.WRITE])


@routine
def check_tensor_wait(access: Access, view: View, new: Entry, old: Entry, address: int) -> None:
    """`old`, a `tcgen05.ld` or `tcgen05.st`, is ordered before `new`."""
    if new.facts & Fact.MOVES_CELLS and old.agent >> 5 == new.agent >> 5:
        return
    if (
        times_of(view.clock)[_wait_agent(Detector.of(access.machine), old.agent, old.mode)]
        < old.waits
    ):
        report(access.warp, access.op, access.lanes, _UNWAITED(other=old.op.index, address=address))


def _latest_write(region: Region, address: int) -> Entry:
    line = find_line(region, address)
    return Entry(line.lists[Role.WRITE] if line else 0)


@RACES.on(events.tensor_map_used)
def _map_used(warp: Warp, op: Op, lane: int, region: Region, address: int) -> None:
    """This goes by the order of this run. If that is luck, the accesses themselves race."""
    write = _latest_write(region, address)
    if write and not address & 127:
        acquire = ClusterState.of(warp.cluster).map_acquires[_map_slot(address)]
        if write.order > min(write.cluster.map_release, acquire):
            report(warp, op, 1 << lane, _NO_MAP_FENCE(other=write.op.index, address=address))


@RACES.on(events.matrix_described)
def _described(warp: Warp, op: Op, lane: int, address: int, swizzle: int) -> None:
    write = _latest_write(shared_region(warp, address), address)
    if write and write.swizzle and write.swizzle - 1 != swizzle:
        fault = _OTHER_SWIZZLE(
            other=write.op.index, address=address, reader=swizzle, writer=write.swizzle - 1
        )
        report(warp, op, 1 << lane, fault)
