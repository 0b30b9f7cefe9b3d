"""Whether a launch's clusters can be placed, and how many run at once."""

from collections.abc import Iterator
from math import prod

from gputool_core.devices import Device
from gputool_core.occupancy.obstacles import Obstacle, Shape, block_text, differs

PORTABLE_CLUSTER_SIZE = 8
LARGEST_CLUSTER_SIZE = 16
_FIRST_WITH_CLUSTERS = 90
_KNOWN_TO_TAKE_LARGEST = (90, 100)  # NVIDIA's tuning guides say so of the H100 and the B200.

NON_PORTABLE_ADVICE = (
    "Before launching, call cudaFuncSetAttribute(kernel, "
    "cudaFuncAttributeNonPortableClusterSizeAllowed, 1), or keep clusters to "
    f"{PORTABLE_CLUSTER_SIZE} blocks."
)


def active_clusters(device: Device, blocks_per_sm: int, cluster_size: int) -> int | None:
    """How many clusters the GPU holds at once; None if the sizes of its GPCs are not known."""
    if device.sms_per_gpc is None:
        return None
    large_enough = (sms for sms in device.sms_per_gpc if sms >= cluster_size)
    return sum(sms * blocks_per_sm // cluster_size for sms in large_enough)


def is_unconfirmed(device: Device, cluster_size: int) -> bool:
    """Whether no source says that the device takes a cluster of this size."""
    is_non_portable = cluster_size > PORTABLE_CLUSTER_SIZE
    return is_non_portable and device.arch.number not in _KNOWN_TO_TAKE_LARGEST


def cluster_obstacles(
    device: Device,
    cluster: Shape,
    required: Shape | None,
    most_blocks: int | None,
    grid: Shape | None,
) -> Iterator[Obstacle]:
    """Yield each reason that the clusters cannot launch.

    Args:
        device: The GPU.
        cluster: The launch's cluster, in blocks. One number is a count, and not a shape.
        required: The kernel's `.reqnctapercluster`.
        most_blocks: The kernel's `.maxclusterrank`.
        grid: The grid in blocks, if it is known.
    """
    size, text = prod(cluster), block_text(cluster)
    largest = min(most_blocks or LARGEST_CLUSTER_SIZE, LARGEST_CLUSTER_SIZE)
    if device.arch.number < _FIRST_WITH_CLUSTERS:
        cause = f"{device.arch} has no clusters; they came with sm_{_FIRST_WITH_CLUSTERS}"
        yield Obstacle(cause, ())
    elif required and differs(cluster, required):
        cause = f"the cluster is {text}, but the kernel demands {block_text(required)}"
        yield Obstacle(cause, (f"Launch it with a cluster of {block_text(required)} blocks.",))
    elif size > largest:
        limit = "a GPU takes" if largest == LARGEST_CLUSTER_SIZE else ".maxclusterrank allows"
        fix = f"Use a cluster of {min(largest, PORTABLE_CLUSTER_SIZE)} blocks or fewer."
        yield Obstacle(f"the cluster is {size:,} blocks, but {limit} at most {largest}", (fix,))
    elif grid:
        shape = required or cluster
        extents = zip((*grid, 1, 1), shape, strict=False) if len(grid) > 1 else [(grid[0], size)]
        if any(blocks % extent for blocks, extent in extents):
            cause = f"the grid of {block_text(grid)} is not a multiple of the cluster of {text}"
            yield Obstacle(cause, ("Round the grid up to whole clusters along each axis.",))
