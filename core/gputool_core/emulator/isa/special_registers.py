"""The special registers (PTX ISA, chapter 10), by how far their values hold."""

from collections.abc import Callable

from gputool_core.emulator.machine.state import BlockId

# These three are no registers of PTX's.
SHARED_BASE = "the start of the block's shared memory"
CONSTANT_SPACE = "the upper half of a constant's address"
FUNCTION_SPACE = "the upper half of a function's address"

_BY_AXIS = {"ctaid": BlockId.BLOCK, "clusterid": BlockId.CLUSTER}
_BY_AXIS["cluster_ctaid"] = BlockId.IN_CLUSTER
BLOCK_REGISTERS = {
    **{f"%{name}.{'xyz'[n]}": place + n for name, place in _BY_AXIS.items() for n in range(3)},
    "%cluster_ctarank": BlockId.RANK,
    SHARED_BASE: BlockId.SHARED_BASE,
    "%smid": BlockId.SM,
}
THREAD_REGISTERS = ("%tid.x", "%tid.y", "%tid.z", "%warpid")
LANE_REGISTERS: dict[str, Callable[[int], int]] = {
    "%laneid": lambda lane: lane,
    "%lanemask_eq": lambda lane: 1 << lane,
    "%lanemask_lt": lambda lane: (1 << lane) - 1,
    "%lanemask_le": lambda lane: (2 << lane) - 1,
    "%lanemask_ge": lambda lane: 2**32 - (1 << lane),
    "%lanemask_gt": lambda lane: 2**32 - (2 << lane),
}
SHAPE_REGISTERS = (
    *(
        f"%{name}.{axis}"
        for name in ("ntid", "nctaid", "nclusterid", "cluster_nctaid")
        for axis in "xyz"
    ),
    "%cluster_nctarank",
    "%is_explicit_cluster",
    "%nwarpid",
    "%nsmid",
    "%dynamic_smem_size",
    "%total_smem_size",
    "%aggr_smem_size",
    "%envreg1",  # The upper and lower halves of the address of a cooperative launch's barrier.
    "%envreg2",
)
# These differ between launches of one shape. A launch's bytes start with them, 4 for each.
LAUNCH_REGISTERS = ("%gridid", CONSTANT_SPACE, FUNCTION_SPACE)
CLOCKS = ("%clock", "%clock64", "%clock_hi", "%globaltimer", "%globaltimer_lo", "%globaltimer_hi")
VECTORS = [f"%{n}{name}" for name in ("tid", "ctaid", "clusterid") for n in ("", "n")]
VECTORS += ["%cluster_ctaid", "%cluster_nctaid"]
# The offsets are those that ptxas puts in a cubin for sm_90. No graph here is launched by a kernel.
FIXED = {"%reserved_smem_offset_begin": 0, "%reserved_smem_offset_cap": 1024}
FIXED |= {"%current_graph_exec": 0, **{f"{name}.w": 0 for name in VECTORS}}
# The driver sets these, and nothing public says to what.
ASSUMED = {"%reserved_smem_offset_end": 1024, "%reserved_smem_offset_0": 0}
ASSUMED |= {f"%envreg{n}": 0 for n in (0, *range(3, 32))}
ASSUMED |= {f"%pm{n}{width}": 0 for n in range(8) for width in ("", "_64")}
