"""Says where every warp stands, what it waits for, and why that will never come."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gputool_core.checks import Status
from gputool_core.emulator.result import Finding
from gputool_core.emulator.runtime.state import Block, Cluster, MBarrier, Op, Warp
from gputool_core.emulator.wording import Wording, lanes_in, numbered
from gputool_core.quantities import counted
from gputool_core.tma import barrier as counts

_MOST_CLUSTERS = 64  # To look at.
_MOST_WAITS = 12


class Wait(NamedTuple):
    op: int
    what: str
    fix: str | None = None
    rank: int = 0  # How likely it is to be the cause, and not an effect.
    involved: tuple[int, ...] = ()


def deadlock(wording: Wording, note: str | None) -> Finding:
    """`note` says what else may be the cause."""
    waits = _waits(wording, is_hung=True)
    cause = next(iter(waits))
    details = [f"{who} at {wording.place(wait.op)}: {wait.what}" for wait, who in waits.items()]
    ops = dict.fromkeys(op for wait in waits for op in (wait.op, *wait.involved))
    chains = [wording.locations(op) for op in ops]
    return Finding(
        "deadlock",
        Status.FAILED,
        f"the kernel hangs: {details[0]}",
        locations=tuple(dict.fromkeys(place for chain in chains for place in chain)),
        fix=cause.fix,
        details=(*details[1:_MOST_WAITS], *[note or ""] * bool(note)),
        places=tuple(
            {chain[0][:2] if chain[0].line else chain[0]: chain[0] for chain in chains}.values()
        ),
    )


def unfinished(wording: Wording, message: str) -> Finding:
    """For a run that was cut short."""
    waits = _waits(wording, is_hung=False)
    places = tuple(dict.fromkeys(wording.locations(wait.op)[0] for wait in waits))[:_MOST_WAITS]
    details = [f"{who} at {wording.place(wait.op)}: {wait.what}" for wait, who in waits.items()]
    return Finding(
        "limit",
        Status.UNDECIDED,
        message,
        locations=places,
        places=places,
        details=tuple(details[:_MOST_WAITS]),
    )


def _waits(wording: Wording, *, is_hung: bool) -> dict[Wait, str]:
    """Each distinct wait, the likeliest cause first, and who is in it."""
    machine = wording.machine
    clusters, cluster = [], Cluster(machine.running[0])
    while cluster:
        clusters.append(cluster)
        cluster = cluster.next
    if is_hung and machine.link:  # This one alone is stuck.
        clusters = [Cluster(machine.link[0])]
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
    origins = wording.workspace.program.origins
    for pc in sorted({warp.pcs[lane] for lane in lanes_in(warp.alive)}):
        lanes = sum(1 << lane for lane in lanes_in(warp.alive) if warp.pcs[lane] == pc)
        op, name = wording.machine.ops[pc], origins[pc].mnemonic
        absent = numbered("lane", lanes_in(warp.alive & ~lanes) or [0])
        if lanes & warp.ready:
            yield _spin(wording, warp, pc, is_hung)
        elif lanes & warp.meeting:
            mask = warp.masks[lanes_in(lanes)[0]]
            absent = numbered("lane", lanes_in(mask & warp.alive & ~lanes) or [0])
            fix = "let every lane of the mask reach it with the same mask, or narrow the mask"
            yield Wait(
                pc, f"{wording.mnemonic(pc)} waits for {absent} of its mask, {mask:#010x}", fix, 5
            )
        elif lanes & warp.at_barrier or (
            lanes != warp.alive and not name.startswith("barrier.cluster")
        ):
            yield Wait(pc, f"{wording.mnemonic(pc)} waits for {absent} of the same warp")
        elif name.startswith("barrier.cluster"):
            missing = warp.cluster.live_threads - warp.cluster.arrived
            yield Wait(pc, f"the cluster's barrier lacks {counted(missing, 'thread')}", rank=1)
        elif name.startswith("bar"):
            yield _block_barrier(warp.block, op, warp.barrier_ids[lanes_in(lanes)[0]])
        elif name.startswith("setmaxnreg"):
            what = (
                f"setmaxnreg needs {op.size - warp.registers} more registers a thread, and the "
                f"block, which began with {wording.machine.registers}, has "
                f"{warp.block.spare_registers} to spare for one warp"
            )
            yield Wait(pc, what, "ask for fewer, or have the other warps give up more", 6)
        elif name.startswith("tcgen05"):
            yield Wait(
                pc, "tcgen05.alloc waits for columns that this block holds", "free them first", 6
            )
        else:
            yield Wait(pc, f"{wording.mnemonic(pc)} waits for the rest of its warpgroup")


def _block_barrier(block: Block, op: Op, number: int) -> Wait:
    barrier, size = block.barriers[number], 32 * block.warps.machine.block_warps
    if barrier.expected > size:
        what = f"barrier {number} waits for {barrier.expected} threads, in a block of {size}"
        return Wait(op.index, what, "give it the number of threads that come to it", 6)
    absent = numbered("warp", lanes_in(block.live_warps & ~barrier.arrived) or [0])
    has = f"has {32 * barrier.arrived.bit_count()} of {barrier.expected} threads, and " * bool(
        barrier.expected
    )
    return Wait(op.index, f"barrier {number} {has}waits for {absent}", rank=1)


def _spin(wording: Wording, warp: Warp, pc: int, is_hung: bool) -> Wait:
    if not warp.idle_polls:
        return Wait(pc, "a loop goes round and changes nothing" if is_hung else "running", rank=2)
    if warp.polled_mbarrier:
        return _mbarrier(wording, warp.polled_op.index, warp.polled_mbarrier)
    what = f"polls {wording.address(warp.polled_address)}" + ", which nothing will change" * is_hung
    return Wait(warp.polled_op.index, what, rank=3)


def _mbarrier(wording: Wording, index: int, barrier: MBarrier) -> Wait:
    phase, expected, pending, size = (barrier.state[word] for word in range(counts.STATE_WORDS))
    what = f"phase {phase} of {wording.mbarrier(barrier.place)}"
    lacks = f"lacks {pending} of {expected} arrivals" if expected > 1 else "lacks its arrival"

    def at(op: Op) -> str:
        return wording.place(op.index)

    if size and (not pending or barrier.copied_bytes):
        expects = f" at {at(barrier.expect_op)}" if barrier.expected_bytes else ""
        brings = (
            f"the copy at {at(barrier.copy_op)} brings {barrier.copied_bytes:,}"
            if barrier.copied_bytes
            else "no copy brings any"
        )
        what += (
            f" {lacks}, and" * bool(pending)
            + f" expects {barrier.expected_bytes:,} bytes{expects}; {brings}"
        )
        fix = f"expect {abs(size):,} bytes " + (
            "fewer, or issue the missing copy" if size > 0 else "more"
        )
        ops = (barrier.expect_op, barrier.copy_op)
        return Wait(index, what, fix, 6, tuple(op.index for op in ops if op))
    if pending < expected:
        what += f" {lacks}, as counted at {at(barrier.init_op)}"
        what += f"; the last was at {at(barrier.arrive_op)}"
        arrivals = counted(expected - pending, "arrival")
        fix = f"initialize it for the {arrivals} that it gets, or add the rest"
        return Wait(index, what, fix, 5, (barrier.init_op.index, barrier.arrive_op.index))
    fix = f"check the parity: {1 - phase % 2} passes now, and {phase % 2} waits for this phase"
    return Wait(index, f"{what} {lacks}" + f", and {size:,} bytes" * bool(size), fix, 4)
