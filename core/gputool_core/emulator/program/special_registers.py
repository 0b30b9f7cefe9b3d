"""The special registers (PTX ISA, chapter 10), by how far their values hold."""

from collections.abc import Callable

# In the order of `Block.ids`. The shared window's base is no register of PTX's.
BLOCK_REGISTERS = (
    *(f"%{name}.{axis}" for name in ("ctaid", "clusterid", "cluster_ctaid") for axis in "xyz"),
    "%cluster_ctarank",
    "shared base",
    "%smid",
)
THREAD_REGISTERS = ("%tid.x", "%tid.y", "%tid.z", "%warpid")
LANE_REGISTERS: dict[str, Callable[[int], int]] = {
    "%laneid": lambda lane: lane,
    "%lanemask_eq": lambda lane: 1 << lane,
    "%lanemask_lt": lambda lane: (1 << lane) - 1,
    "%lanemask_le": lambda lane: (2 << lane) - 1,
    "%lanemask_ge": lambda lane: 2**32 - (1 << lane),
    "%lanemask_gt": lambda lane: 2**32 - (2 << lane),
}
LAUNCH_REGISTERS = (
    *(
        f"%{name}.{axis}"
        for name in ("ntid", "nctaid", "nclusterid", "cluster_nctaid")
        for axis in "xyz"
    ),
    "%cluster_nctarank",
    "%is_explicit_cluster",
    "%nwarpid",
    "%nsmid",
    "%gridid",
    "%dynamic_smem_size",
    "%total_smem_size",
    "%envreg1",  # The upper and lower halves of the address of a cooperative launch's barrier.
    "%envreg2",
)
CLOCKS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")
