"""The instruction set, a module for each family. Importing one defines its instructions.

An instruction that only computes is a function of vectors, passed to `Decoder.compute`. Any other
names a routine, which stands beside it.
"""

from gputool_core.emulator.instructions import (  # noqa: F401
    async_copies,
    atomics,
    barriers,
    bits,
    bulk_copies,
    comparisons,
    control,
    conversions,
    floats,
    integers,
    launch_control,
    loads_and_stores,
    matrix_moves,
    mbarriers,
    mma,
    moves,
    system_calls,
    tcgen05_memory,
    tcgen05_mma,
    tensor_copies,
    tensor_maps,
    video,
    warp_collectives,
    wgmma,
)
