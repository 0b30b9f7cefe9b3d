"""Says where every warp of a hung launch stands, what it waits for, and why that will never come.

Algorithm: `machine.progress` finds the hang, as a state that repeats while no memory changes. This
ranks the warps' waits by how likely each is to be the cause. It cannot see a hang whose loop counts
or writes: that runs until the time limit.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from gputool_core.checks import Status
from gputool_core.emulator.ir.ops import Op
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.observers import Observer, State
from gputool_core.emulator.machine.state import Block, Cluster, MBarrier, Warp
from gputool_core.emulator.machine.wording import (
    OwnerKind,
    Wording,
    lanes_in,
    numbered,
    source_line,
)
from gputool_core.emulator.result import Finding, own_place
from gputool_core.quantities import counted

CHECK = Observer(lambda program: program.features & Feature.MBARRIERS)

_MOST_CLUSTERS = 64  # To look at.
_MOST_WAITS = 12


class _Signals(State, on=MBarrier):
    """The indices of the latest ops to act on it, and the bytes of the phase under way."""

    init: int
    arrival: int
    expectation: int
    copy: int
    expected_bytes: int
    copied_bytes: int


@CHECK.on(events.mbarrier_initialized)
def _initialized(warp: Warp, op: Op, lane: int, barrier: MBarrier) -> None:
    signals = _Signals.of(barrier)
    signals.init = signals.arrival = op.index
    signals.expected_bytes = signals.copied_bytes = 0


@CHECK.on(events.mbarrier_signalled)
def _signalled(barrier: MBarrier, op: Op, arrivals: int, size: int) -> None:
    signals = _Signals.of(barrier)
    if arrivals > 0:
        signals.arrival = op.index
    if size > 0:
        signals.expectation, signals.expected_bytes = op.index, signals.expected_bytes + size
    elif size:
        signals.copy, signals.copied_bytes = op.index, signals.copied_bytes - size


@CHECK.on(events.phase_completed)
def _completed(barrier: MBarrier) -> None:
    _Signals.of(barrier).expected_bytes = _Signals.of(barrier).copied_bytes = 0


class Wait(NamedTuple):
    op: int
    what: str
    fix: str | None = None
    rank: int = 0  # How likely it is to be the cause, and not an effect.
    involved: tuple[int, ...] = ()


def deadlock(wording: Wording, note: str | None) -> Finding:
    """`note` says what else may be the cause."""
    waits = _waits(wording, is_hung=True)
    details = [f"{who} at {wording.place(wait.op)}: {wait.what}" for wait, who in waits.items()]
    return Finding(
        "deadlock",
        Status.FAILED,
        f"the kernel hangs: {details[0]}",
        fix=next(iter(waits)).fix,
        details=(*details[1:_MOST_WAITS], *filter(None, [note])),
        **_places(wording, [op for wait in waits for op in (wait.op, *wait.involved)]),
    )


def unfinished(wording: Wording, message: str) -> Finding:
    """For a run that was cut short."""
    waits = list(_waits(wording, is_hung=False).items())[:_MOST_WAITS]
    details = (f"{who} at {wording.place(wait.op)}: {wait.what}" for wait, who in waits)
    places = _places(wording, [wait.op for wait, _ in waits])
    return Finding("limit", Status.UNDECIDED, message, details=tuple(details), **places)


def _places(wording: Wording, ops: list[int]) -> dict[str, Any]:
    chains = {source_line(own_place(chain)): chain for chain in map(wording.chain, ops)}
    return Finding.located(chains.values())


def _waits(wording: Wording, *, is_hung: bool) -> dict[Wait, str]:
    """Each distinct wait, the likeliest cause first, and who is in it."""
    machine = wording.machine
    clusters, cluster = [], Cluster(machine.schedule.running[0])
    while cluster:
        clusters.append(cluster)
        cluster = cluster.next
    if is_hung and machine.schedule.turn:  # This one alone is stuck.
        clusters = [Cluster(machine.schedule.turn[0])]
    groups: dict[Wait, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for cluster in clusters[::-1][:_MOST_CLUSTERS]:
        for index in range(machine.cluster_blocks * machine.block_warps):
            warp = cluster.warps[index]
            for wait in _waits_of(wording, warp, is_hung):
                groups[wait][warp.block.index].append(warp.index)
    who = {}
    for wait, blocks in sorted(groups.items(), key=lambda item: -item[0].rank):
        block, warps = next(iter(blocks.items()))
        more = f" and {counted(len(blocks) - 1, 'other')}" * (len(blocks) > 1)
        who[wait] = f"{numbered('warp', sorted(set(warps)))} of block {wording.block(block)}{more}"
    return who


def _waits_of(wording: Wording, warp: Warp, is_hung: bool) -> Iterator[Wait]:
    for pc in sorted({warp.pcs[lane] for lane in lanes_in(warp.alive)}):
        lanes = sum(1 << lane for lane in lanes_in(warp.alive) if warp.pcs[lane] == pc)
        name = wording.program.origins[pc].mnemonic
        absent = numbered("lane", lanes_in(warp.alive & ~lanes) or [0])
        if lanes & warp.ready:
            yield _spin(wording, warp, pc, is_hung)
        elif lanes & warp.meeting:
            mask = warp.masks[lanes_in(lanes)[0]]
            absent = numbered("lane", lanes_in(mask & warp.alive & ~lanes) or [0])
            what = f"{wording.mnemonic(pc)} waits for {absent} of its mask, {mask:#010x}"
            fix = "let every lane of the mask reach it with the same mask, or narrow the mask"
            yield Wait(pc, what, fix, 5)
        elif name.startswith("barrier.cluster"):
            missing = warp.cluster.live_threads - warp.cluster.arrived
            yield Wait(pc, f"the cluster's barrier lacks {counted(missing, 'thread')}", rank=1)
        elif lanes & warp.at_barrier or lanes != warp.alive:
            yield Wait(pc, f"{wording.mnemonic(pc)} waits for {absent} of the same warp")
        elif name.startswith("bar"):
            yield _block_barrier(warp.block, pc, warp.barrier_ids[lanes_in(lanes)[0]])
        elif name.startswith("setmaxnreg"):
            yield _registers(wording, warp, pc)
        elif name.startswith("tcgen05"):
            what = "tcgen05.alloc waits for columns that this block holds"
            yield Wait(pc, what, "free them first", 6)
        else:
            yield Wait(pc, f"{wording.mnemonic(pc)} waits for the rest of its warpgroup")


def _registers(wording: Wording, warp: Warp, pc: int) -> Wait:
    more = vars(wording.program.ops[pc])["count"] - warp.registers
    what = (
        f"setmaxnreg needs {more} more registers "
        f"a thread, and the block, which began with {wording.registers}, has "
        f"{warp.block.spare_registers} to spare for one warp"
    )
    return Wait(pc, what, "ask for fewer, or have the other warps give up more", 6)


def _block_barrier(block: Block, pc: int, number: int) -> Wait:
    barrier, warps = block.barriers[number], block.machine.block_warps
    if barrier.expected > 32 * warps:
        what = f"barrier {number} waits for {barrier.expected} threads, in a block of {32 * warps}"
        return Wait(pc, what, "give it the number of threads that come to it", 6)
    has = f"has {32 * barrier.arrived.bit_count()} of {barrier.expected} threads, and "
    if absent := lanes_in(block.live_warps & ~barrier.arrived):
        what = (
            f"barrier {number} {has * bool(barrier.expected)}waits for {numbered('warp', absent)}"
        )
        return Wait(pc, what, rank=1)
    exited = numbered("warp", lanes_in((1 << warps) - 1 & ~block.live_warps) or [0])
    fix = "let every warp that it counts come to it before exiting, or lower the count"
    return Wait(pc, f"barrier {number} {has}{exited} exited without arriving", fix, 6)


def _spin(wording: Wording, warp: Warp, pc: int, is_hung: bool) -> Wait:
    if not warp.idle_polls:
        return Wait(pc, "a loop goes round and changes nothing" if is_hung else "running", rank=2)
    poll = wording.index_of(warp.polled_op)
    if warp.polled_mbarrier:
        return _mbarrier(wording, poll, warp.polled_mbarrier)
    what = f"polls {wording.address(warp.polled_address)}" + ", which nothing will change" * is_hung
    return Wait(poll, what, rank=3)


def _mbarrier_name(wording: Wording, address: int) -> str:
    """`full` or `full[1]`."""
    owner = wording.owner(address)
    if not owner or owner.kind is not OwnerKind.SHARED or not owner.symbol:
        return f"the mbarrier at {wording.address(address)}"
    index = f"[{owner.offset // 8}]" * (owner.size > 8)
    return f"`{owner.symbol}{index}`{owner.name.rpartition('`')[2]}"


def _mbarrier(wording: Wording, poll: int, barrier: MBarrier) -> Wait:
    phase, expected, pending, size = (barrier.counts[word] for word in range(4))
    what, signals = (
        f"phase {phase} of {_mbarrier_name(wording, barrier.place)}",
        _Signals.found_on(barrier),
    )
    lacks = f"lacks {pending} of {expected} arrivals" if expected > 1 else "lacks its arrival"
    if size and (not pending or signals.copied_bytes):
        ops = [signals.expectation] * bool(signals.expected_bytes)
        what += f" {lacks}, and" * bool(pending) + f" expects {signals.expected_bytes:,} bytes"
        what += "".join(f" at {wording.place(op)}" for op in ops)
        if signals.copied_bytes:
            ops.append(signals.copy)
            what += f"; the copy at {wording.place(signals.copy)} brings {signals.copied_bytes:,}"
        else:
            what += "; no copy brings any"
        remedy = "fewer, or issue the missing copy" if size > 0 else "more"
        return Wait(poll, what, f"expect {abs(size):,} bytes {remedy}", 6, tuple(ops))
    if pending < expected:
        what += f" {lacks}, as counted at {wording.place(signals.init)}"
        what += f"; the last was at {wording.place(signals.arrival)}"
        arrivals = counted(expected - pending, "arrival")
        fix = f"initialize it for the {arrivals} that it gets, or add the rest"
        return Wait(poll, what, fix, 5, (signals.init, signals.arrival))
    fix = f"check the parity: {1 - phase % 2} passes now, and {phase % 2} waits for this phase"
    return Wait(poll, f"{what} {lacks}" + f", and {size:,} bytes" * bool(size), fix, 4)
