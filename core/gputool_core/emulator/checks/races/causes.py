"""What an unordered pair of accesses may amount to, in the words that users read."""

from collections.abc import Callable
from typing import Any

from gputool_core.emulator.checks.races.op_facts import passes_value
from gputool_core.emulator.ir.ops import Mode
from gputool_core.emulator.machine.faults import Cause, Level
from gputool_core.emulator.machine.wording import Case, flow_of

SEVERAL_CLUSTERS = -1

_VALUES = ("address", "agent", "cluster", "mode")  # The last three are the earlier access's.
_BOTH = "{op} at {address:address} races with {other_op} at {other}"


def _who(case: Case) -> str:
    wording, threads = case.wording, 32 * case.wording.machine.block_warps
    rank, thread = divmod(case["agent"], threads)
    if case["cluster"] == SEVERAL_CLUSTERS:
        return "another block"
    if rank < wording.machine.cluster_blocks:
        return f"thread {thread} of block {wording.block_in_cluster(case['cluster'], rank)}"
    is_alone = wording.machine.cluster_blocks == 1
    return f"block {wording.block(case['cluster'])}" if is_alone else f"cluster {case['cluster']}"


def _pair(
    message: str, fix: str | Callable[[Case], str], level: Level = Level.ERROR, **options: Any
) -> Cause:
    """In `message`, `{who}` made the earlier access and was `{doing}` the memory."""

    def text(case: Case) -> str:
        return case.text(
            message, who=_who(case), doing="writing" if case["mode"] & Mode.WRITE else "reading"
        )

    text.__qualname__ = message
    return Cause(options.pop("kind", "race"), text, fix, level, values=_VALUES, **options)


def _barrier_fix(
    in_cuda: str, in_triton: str = "put tl.debug_barrier() between them"
) -> Callable[[Case], str]:
    return lambda case: in_triton if case.wording.is_triton(case.op) else in_cuda


def _wait_fix(case: Case) -> str:
    if case.wording.is_triton(case.other):
        return "put tl.debug_barrier() between them, or do not write what a pipelined loop loads"
    return case.wording.program.origins[case.other].wait_advice or ""


def _review_in_warp(case: Case) -> Cause:
    """Triton has no `__syncwarp`, and no branch that parts a warp's lanes."""
    return IN_COLLECTIVE if case.wording.is_triton(case.op) else IN_WARP


def _review_after_vote(case: Case) -> Cause | None:
    """A store of what came of a shuffle cannot overtake the loads that fed the shuffle."""
    flow, origins = flow_of(case.wording.program), case.wording.program.origins
    reached = flow.reached(case.other, passes_value)
    shuffles = (
        index for index in reached if origins[index].instruction.opcode in ("shfl", "redux")
    )
    is_fed = any(case.op in flow.reached(shuffle, passes_value) for shuffle in shuffles)
    return None if is_fed else AFTER_VOTE


_SYNCWARP = _barrier_fix("put __syncwarp() between them")

# Of those between two lines, the last here is shown, as its fix serves for all.
IN_WARP = _pair(_BOTH + " by {who}, in the same warp", _SYNCWARP, review=_review_in_warp)
IN_BLOCK = _pair(
    _BOTH + " by {who}, in the same block",
    _barrier_fix(
        "order them with __syncthreads() or an mbarrier", "order them with tl.debug_barrier()"
    ),
)
IN_CLUSTER = _pair(
    _BOTH + " by {who}, in the same cluster", "order them with a cluster barrier or an mbarrier"
)
IN_GRID = _pair(
    _BOTH + " by {who}",
    _barrier_fix(
        "use atomics, or order them with a release and an acquire of gpu scope, such as "
        "__threadfence() on both sides of an atomic flag",
        "give each program its own elements, or use atomics",
    ),
)
IN_FLIGHT = _pair(_BOTH + ", which may still be {doing} it", _wait_fix)
AFTER_ASYNC = _pair(_BOTH + ": this thread does not know that it has finished {doing}", _wait_fix)

SAME_VALUE = _pair(
    _BOTH + " by {who}, though the store left the value as it was",
    "order them, unless the value can never differ",
    Level.WARNING,
)
BEFORE_CAS = _pair(
    _BOTH + " by {who}; the atomic makes up for a stale value",
    "read it with a relaxed or volatile load",
    Level.WARNING,
)
AFTER_VOTE = _pair(
    _BOTH + " by {who}; only a vote or a shuffle lies between them, which orders no memory",
    _SYNCWARP,
    Level.WARNING,
    review=_review_after_vote,
)
IN_COLLECTIVE = _pair(
    _BOTH + " by {who}; only the warp's convergence orders them", _SYNCWARP, Level.WARNING
)
IN_LOCKSTEP = _pair(
    "{op} at {address:address} and another lane's {other_op} at {other} rely on the warp running "
    "in step, which volatile does not ensure",
    "put __syncwarp() between them, or use shuffles",
    Level.WARNING,
    merges_by=lambda _: "lockstep",  # Such code does it on line after line.
)
PERHAPS_A_FLAG = _pair(
    _BOTH + " by {who}, unless the volatile value is only a flag, which this code does not show",
    "build with optimisation and -lineinfo to tell, or use cuda::atomic_ref",
    Level.WARNING,
)
MIXED_SIZES = _pair(
    _BOTH + " by {who}: both are strong, but the load is wider than the write",
    "give both the same size",
    Level.WARNING,
)
AFTER_OWN_STORE = _pair(
    _BOTH + ": this thread has waited only until that store had read its source",
    _barrier_fix("wait with cp.async.bulk.wait_group, with no .read", "do that in a later launch"),
    Level.WARNING,
)
FREED_EARLY = _pair(
    _BOTH + " by {who}", "free tensor memory after a barrier that follows every use", Level.WARNING
)
COLUMNS_UNSHOWN = _pair(
    _BOTH + " by {who}, as a relaxed barrier orders no memory",
    "let the barrier release, or add __syncthreads()",
    Level.WARNING,
)
NO_ACQUIRE = _pair(
    "{op} at {address:address} follows {other_op} at {other} by {who} only through a flag that was "
    "read with no acquire",
    _barrier_fix(
        "put __threadfence() after reading the flag, or read it with ld.acquire",
        "read the flag with an atomic that has sem='acquire'",
    ),
    Level.WARNING,
    kind="missing-fence",
)


def _stale_fix(case: Case) -> str:
    is_load = case.wording.mnemonic(case.op).startswith("ld")
    return (
        "read it without __ldg, const or __restrict__" if is_load else "read it in a later launch"
    )


STALE_CACHE = Cause(
    "race",
    "{op} reads {address:address} through the read-only cache, but {other_op} at {other} has "
    "written it",
    _stale_fix,
)
LANES_COLLIDE = Cause(
    "race",
    "lanes of one warp store different values to {address:address} in the same {op}",
    "let one lane store, or use an atomic",
)
