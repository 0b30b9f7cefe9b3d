"""What the race check can find, in the words that users read."""

from gputool_core.emulator.runtime.findings import cause

# The values are the address, and the earlier access's agent, cluster and flags.
_BOTH = "{op} at {0:address} races with {other_op} at {other} by {1:agent}"
IN_WARP = cause("race", _BOTH + ", in the same warp", "put __syncwarp() between them")
IN_BLOCK = cause(
    "race", _BOTH + ", in the same block", "order them with __syncthreads() or an mbarrier"
)
IN_CLUSTER = cause(
    "race", _BOTH + ", in the same cluster", "order them with a cluster barrier or an mbarrier"
)
IN_GRID = cause(
    "race",
    _BOTH,
    "use atomics, or order them with a release and an acquire of gpu scope, such as "
    "__threadfence() on both sides of an atomic flag",
)
IN_FLIGHT = cause(
    "race",
    "{op} at {0:address} races with {other_op} at {other}, which may still be {3:doing} it",
    "{other_wait}",
)
AFTER_ASYNC = cause(
    "race",
    "{op} at {0:address} races with {other_op} at {other}: this thread does not know that it has "
    "finished {3:doing}",
    "{other_wait}",
)
SAME_VALUE = cause(
    "race",
    _BOTH + ", though the store left the value as it was",
    "order them, unless the value can never differ",
    "warning",
)
BEFORE_CAS = cause(
    "race",
    _BOTH + "; the atomic makes up for a stale value",
    "read it with a relaxed or volatile load",
    "warning",
)
IN_COLLECTIVE = cause(
    "race",
    _BOTH + "; only the warp's convergence orders them",
    "put __syncwarp() between them",
    "warning",
)
IN_LOCKSTEP = cause(
    "race",
    "{op} at {0:address} and another lane's {other_op} at {other} rely on the warp running in "
    "step, which volatile does not ensure",
    "put __syncwarp() between them, or use shuffles",
    "warning",
)
STALE_CACHE = cause(
    "race",
    "{op} reads {0:address} through the read-only cache, but {other_op} at {other} has written it",
    "read it without __ldg, const or __restrict__",
    "warning",
)
WITHIN_BLOCK = (IN_WARP, IN_BLOCK, SAME_VALUE)
NO_ACQUIRE = cause(
    "missing-fence",
    "{op} at {0:address} follows {other_op} at {other} by {1:agent} only through a flag that was "
    "read with no acquire",
    "put __threadfence() after reading the flag, or read it with ld.acquire",
    "warning",
)
NO_PROXY_FENCE = cause(
    "missing-fence",
    "{op} reads {0:address} through the async proxy, but no proxy fence follows {other_op} at "
    "{other}",
    "put fence.proxy.async after the write and before the barrier",
)
NO_PROXY_FENCE_BEFORE_WRITE = cause(
    "missing-fence",
    "{op} overwrites {0:address} through the async proxy, but no proxy fence follows {other_op} "
    "at {other}",
    "put fence.proxy.async before releasing the buffer",
    "warning",
)
