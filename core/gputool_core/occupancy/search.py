"""Searches for the block size, registers or shared memory that give a wanted occupancy."""

from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache

from gputool_core.devices import (
    MAX_BARRIERS_PER_BLOCK,
    MAX_REGISTERS_PER_THREAD,
    MAX_THREADS_PER_BLOCK,
    WARP_SIZE,
)
from gputool_core.occupancy.model import Launch

_FEWEST_COLUMNS = 32
# The kernels of a library share few distinct figures.
_remembered = lru_cache(maxsize=8192)


@_remembered
def largest_block(launch: Launch, most_threads: int = MAX_THREADS_PER_BLOCK) -> int:
    """The most threads per block that launch; 0 if no block does."""
    sizes = range(1, min(most_threads, MAX_THREADS_PER_BLOCK) + 1)
    return _last(sizes, lambda size: launch._replace(block_size=size).blocks() > 0) or 0


@_remembered
def best_block(launch: Launch, most_threads: int = MAX_THREADS_PER_BLOCK) -> int:
    """The largest block that keeps the most threads resident; 0 if no block launches.

    This is the choice of cudaOccupancyMaxPotentialBlockSize.
    """
    largest = largest_block(launch, most_threads)
    sizes = [largest, *range(largest // WARP_SIZE * WARP_SIZE, 0, -WARP_SIZE)]
    return largest and max(sizes, key=lambda size: size * launch._replace(block_size=size).blocks())


@_remembered
def most_registers(launch: Launch, blocks: int) -> int | None:
    """The most registers per thread that leave room for `blocks`, whatever else limits them."""
    alone = launch.with_smem(0)._replace(barriers=0, carveout=None, tensor_memory_columns=0)
    counts = range(1, MAX_REGISTERS_PER_THREAD + 1)
    return _last(counts, lambda count: alone._replace(registers=count).blocks() >= blocks)


@_remembered
def most_smem(launch: Launch, blocks: int) -> int | None:
    """The most shared memory per block that leaves room for `blocks`, whatever else limits them."""
    alone = launch._replace(registers=0, barriers=0, tensor_memory_columns=0)
    sizes = range(launch.smem_ceiling + 1)
    return _last(sizes, lambda size: alone.with_smem(size).blocks() >= blocks)


def most_barriers(launch: Launch, blocks: int) -> int | None:
    """The most barriers per block that leave room for `blocks`, whatever else limits them."""
    alone = launch.with_smem(0)._replace(registers=0, carveout=None, tensor_memory_columns=0)
    counts = range(MAX_BARRIERS_PER_BLOCK + 1)
    return _last(counts, lambda count: alone._replace(barriers=count).blocks() >= blocks)


def most_columns(launch: Launch, blocks: int) -> int | None:
    """The most tensor memory that leaves room for `blocks`. It is allocated in powers of two."""
    share = launch.device.tensor_memory_columns // blocks
    return 1 << share.bit_length() - 1 if share >= _FEWEST_COLUMNS else None


def _last(values: range, holds: Callable[[int], bool]) -> int | None:
    """The last value that holds, where those that hold all come first."""
    count = bisect_left(values, True, key=lambda value: not holds(value))
    return values[count - 1] if count else None
