"""What a reader must know before acting on a kernel's occupancy."""

from collections.abc import Iterator, Sequence

from gputool_core.devices import MAX_BARRIERS_PER_BLOCK, Device
from gputool_core.errors import option
from gputool_core.occupancy.model import MOST_CLUSTERED_BLOCKS_PER_SM, Launch, Limiter, Occupancy
from gputool_core.resources.kernel import KernelResources, Note, RegisterSource


def dynamic_smem_options() -> str:
    return f"{option('dynamic_smem')} or {option('launches')}"


def _dynamic_smem_note(is_used: bool | None) -> Note:
    unknown, wanted = (
        ("Dynamic shared memory is used, but its size is not in the code", "it")
        if is_used
        else ("The input does not say whether dynamic shared memory is used", "the size, or 0,")
    )
    way_out = f"Give {wanted} with {dynamic_smem_options()}"
    return Note(f"{unknown}, so occupancy is an upper bound. {way_out}.", warning=True)


def _tensor_memory_unknown(source: RegisterSource) -> str:
    if source is RegisterSource.BINARY:
        return (
            "a cubin does not record how much tensor memory it allocates: give the PTX, or add "
            + option("registers_from", "ptxas")
        )
    if source is RegisterSource.LOG:
        return "a log does not show tensor memory: give the PTX or the binary"
    return "its columns of tensor memory are decided at run time: allocate a constant number, once"


def unknowns_of(
    kernel: KernelResources, launch: Launch, blocks: int, cluster_is_unknown: bool
) -> Iterator[str]:
    """Yield what the input does not show and could lower the occupancy, with the way to it."""
    if not kernel.static_smem_is_known:
        yield "the log's line stops before its shared memory: give the whole log"
    with_every_barrier = launch._replace(barriers=MAX_BARRIERS_PER_BLOCK)
    if kernel.barriers is None and with_every_barrier.blocks() < blocks:
        yield "the log gives no count of barriers: give the PTX or the binary"
    if kernel.tensor_memory.columns is None and blocks > 1:
        yield _tensor_memory_unknown(kernel.register_usage.source)
    if kernel.tensor_memory.keeps_permit and blocks > 1:
        yield (
            "it never calls tcgen05.relinquish_alloc_permit, and is reported then to run one "
            "block at a time: add that call after the last allocation"
        )
    if cluster_is_unknown and blocks > MOST_CLUSTERED_BLOCKS_PER_SM:
        yield f"it uses clusters, whose size is not in the code: give it with {option('cluster')}"


def kernel_notes(
    kernel: KernelResources, result: Occupancy, dynamic_smem: int | None, unknowns: Sequence[str]
) -> Iterator[Note]:
    if dynamic_smem is None:
        yield _dynamic_smem_note(kernel.uses_dynamic_smem)
    for unknown in unknowns:
        yield Note(f"Occupancy is an upper bound, as {unknown}.", warning=True)
    if kernel.doubt:
        yield Note(f"These may not be the figures that run, as {kernel.doubt}.", warning=True)
    if kernel.tensor_memory.allocates and result.active_blocks > 1:
        yield Note(
            f"{result.active_blocks} blocks fit an SM, but the driver's occupancy functions "
            "answer 1 for any kernel that allocates tensor memory. The cooperative grid "
            "follows them."
        )
    if kernel.moves_registers:
        unchecked = (
            "" if kernel.register_requests else " Only the PTX shows whether its counts fit."
        )
        yield Note(
            f"Registers are those at launch, before setmaxnreg moves them between warps.{unchecked}"
        )
    if kernel.register_usage.source is RegisterSource.LOG:
        yield Note(
            "A log does not give launch bounds, so a block size may be one that they forbid."
        )


def whole_gpu_note(cluster_is_unknown: bool) -> Note:
    unknown = f"the clusters' size is not given ({option('cluster')})"
    why = unknown if cluster_is_unknown else "the sizes of this GPU's GPCs are not known"
    return Note(f"The figures for the whole GPU are upper bounds, as {why}.", warning=True)


def unjudged_grid_note() -> Note:
    way_out = f"name a GPU with {option('arch')}, or give {option('sms')}"
    return Note(f"A cooperative grid must be resident at once; to check that, {way_out}.", True)


def device_notes(device: Device, result: Occupancy) -> Iterator[Note]:
    if device.provisional:
        yield Note(f"The limits of sm_{device.arch.number} are provisional.", True)
    if device.arch.number == 103 and Limiter.BARRIERS in result.limiters:
        yield Note("NVIDIA's sources disagree on sm_103's barriers per SM: 32 (used here) or 64.")
