"""The map of generic addresses. Any address outside these windows is looked up among allocations.

| From | Holds |
|---|---|
| 2^37 | Tensor memory, which only the emulator addresses so |
| 2^38, 2^39 | Shared and local memory |
| 3 * 2^38 | The kernel's parameters |
| 2^44 | Allocations that a host process maps at the same address |
| 2^48 | Constant memory: a module's in each 2^32 |
| 2^49 | Functions, likewise |
| 2^50 | Allocations, far apart, so that a stray pointer reaches none |
| 2^56 | The heap of `malloc` in device code |
"""

WINDOW_BITS = 38
SHARED_WINDOW, LOCAL_WINDOW, PARAMETER_WINDOW = range(1, 4)
SHARED_BASE, LOCAL_BASE, PARAMETER_BASE = (window << WINDOW_BITS for window in range(1, 4))
FUNCTION_BASE, TENSOR_BASE = 1 << 49, 1 << 37
HOST_SHARED_BASE, CONSTANT_BASE, ALLOCATION_BASE, HEAP_BASE = 1 << 44, 1 << 48, 1 << 50, 1 << 56

RANK_SHIFT = 24  # A shared address is `rank << 24 | offset`, which CUTLASS relies on.
RANK_FIELD = 0xFF << RANK_SHIFT
SHARED_LINES = 4096  # Of 128 bytes: more than any block has.
SLOT_BITS = 18  # Each parameter and constant lies amid so many bits of addresses.


def slot_address(base: int, number: int) -> int:
    """The start of a parameter or a constant. Its lower 32 bits serve as its address too."""
    return base + (number << SLOT_BITS | 1 << SLOT_BITS - 1)


def in_block(address: int, rank: int) -> int:
    """The same place in the shared memory of another block of the cluster."""
    return address & ~RANK_FIELD | rank << RANK_SHIFT


def shared_offset(address: int) -> int:
    return address & (1 << RANK_SHIFT) - 1
