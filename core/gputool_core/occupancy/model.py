"""Blocks per SM: the least of several limits. Tests hold the first five to cuda_occupancy.h."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from gputool_core.devices import (
    MAX_BARRIERS_PER_BLOCK,
    MAX_REGISTERS_PER_THREAD,
    MAX_THREADS_PER_BLOCK,
    WARP_SIZE,
    Device,
    find_device,
)
from gputool_core.quantities import ceil_div, checked_integer, round_up

MOST_CLUSTERED_BLOCKS_PER_SM = 8  # As cudaOccupancyMaxActiveClusters answers on a B200.
_WARP_REGISTER_UNIT = 256
_BLOCK_WARP_UNIT = 4  # The launch check rounds to this even on sm_60, which has two partitions.


class Limiter(StrEnum):
    WARPS = "warps"
    REGISTERS = "registers"
    SHARED_MEMORY = "shared_memory"
    BLOCKS = "blocks"
    BARRIERS = "barriers"
    TENSOR_MEMORY = "tensor_memory"
    CLUSTERS = "clusters"


@dataclass(frozen=True, slots=True)
class Occupancy:
    """What one SM holds. No active blocks means that the kernel cannot launch."""

    active_blocks: int
    active_warps: int
    occupancy: float  # Active warps over the most an SM holds, from 0 to 1.
    limiters: tuple[Limiter, ...]  # Every limit that binds.
    # The blocks that each allows; None for no limit. The last two are given only where they apply.
    limits: Mapping[Limiter, int | None] = field(hash=False)


class Launch(NamedTuple):
    """Everything that decides occupancy. Ask "what if" with `_replace`."""

    device: Device
    block_size: int
    registers: int
    static_smem: int = 0
    dynamic_smem: int = 0
    barriers: int = 1
    carveout: int | None = None
    opt_in: bool = True
    tensor_memory_columns: int = 0
    cluster_size: int | None = None  # Blocks; None for a launch without clusters.
    allows_oversized_smem: bool = False  # NVIDIA's calculator knows no such mode.

    @property
    def warps(self) -> int:
        return ceil_div(self.block_size, WARP_SIZE)

    @property
    def smem(self) -> int:
        return self.static_smem + self.dynamic_smem

    @property
    def smem_ceiling(self) -> int:
        """The most static plus dynamic shared memory that a block may ask for."""
        oversized = self.allows_oversized_smem and self.device.smem_per_block_oversized
        largest = oversized or self.device.smem_per_block_optin
        return largest if self.opt_in else self.device.smem_per_block

    @property
    def allocated_smem(self) -> int:
        return round_up(
            self.smem + self.device.smem_reserved_per_block, self.device.smem_alloc_unit
        )

    @property
    def warp_registers(self) -> int:
        return round_up(self.registers * WARP_SIZE, _WARP_REGISTER_UNIT)

    @property
    def block_registers(self) -> int:
        """What a launch compares with the device's registers per block."""
        return self.warp_registers * round_up(self.warps, _BLOCK_WARP_UNIT)

    def with_smem(self, total: int) -> "Launch":
        return self._replace(static_smem=0, dynamic_smem=total)

    def limits(self) -> tuple[int | None, ...]:
        """The blocks that each resource allows, in the order of `Limiter`."""
        device, columns = self.device, self.tensor_memory_columns
        too_many_threads = self.block_size > MAX_THREADS_PER_BLOCK
        counts_barriers = device.barriers_per_sm and self.barriers
        return (
            0 if too_many_threads else device.max_warps_per_sm // self.warps,
            self._register_limit(),
            self._smem_limit(),
            device.max_blocks_per_sm,
            (device.barriers_per_sm or 0) // self.barriers if counts_barriers else None,
            device.tensor_memory_columns // columns if columns else None,
            MOST_CLUSTERED_BLOCKS_PER_SM if self.cluster_size else None,
        )

    def blocks(self) -> int:
        return min(limit for limit in self.limits() if limit is not None)

    def occupancy(self) -> Occupancy:
        limits = {
            name: limit
            for name, limit in zip(Limiter, self.limits(), strict=True)
            if limit is not None or name not in (Limiter.TENSOR_MEMORY, Limiter.CLUSTERS)
        }
        blocks = self.blocks()
        return Occupancy(
            active_blocks=blocks,
            active_warps=blocks * self.warps,
            occupancy=blocks * self.warps / self.device.max_warps_per_sm,
            limiters=tuple(name for name, limit in limits.items() if limit == blocks),
            limits=limits,
        )

    def _register_limit(self) -> int | None:
        if not self.registers:
            return None
        device = self.device
        is_too_large = self.block_registers > device.regs_per_block
        if is_too_large or self.registers > MAX_REGISTERS_PER_THREAD:
            return 0
        # A warp's registers cannot straddle two partitions of the register file.
        per_partition = device.regs_per_sm // device.register_partitions // self.warp_registers
        return per_partition * device.register_partitions // self.warps

    def _smem_limit(self) -> int | None:
        if self.smem > self.smem_ceiling:
            return 0
        if self.smem > self.device.smem_per_block_optin:  # The oversized mode.
            return 1
        allocated, largest = self.allocated_smem, self.device.smem_per_sm
        if not allocated:
            return None
        preferred = largest if self.carveout is None else self.carveout * largest // 100
        needed = max(preferred, allocated)
        return next((size for size in self.device.smem_configs if size >= needed), 0) // allocated


def checked(launch: Launch) -> Launch:
    """Refuse numbers that describe no launch at all, as opposed to one that does not fit."""
    carveout = launch.carveout
    return launch._replace(
        block_size=checked_integer("block_size", launch.block_size),
        registers=checked_integer("registers", launch.registers, 0),
        static_smem=checked_integer("static_smem", launch.static_smem, 0),
        dynamic_smem=checked_integer("dynamic_smem", launch.dynamic_smem, 0),
        barriers=checked_integer("barriers", launch.barriers, 0, MAX_BARRIERS_PER_BLOCK + 1),
        carveout=None if carveout in (None, -1) else checked_integer("carveout", carveout, 0, 101),
    )


def compute_occupancy(
    device: Device | str,
    block_size: int,
    registers: int,
    static_smem: int = 0,
    dynamic_smem: int = 0,
    barriers: int = 1,
    carveout: int | None = None,
    opt_in: bool = True,
) -> Occupancy:
    """Return what one SM of `device` holds of a kernel.

    Args:
        device: A Device, or a name such as `H100` or `sm_90`.
        block_size: Threads per block.
        registers: 32-bit registers per thread.
        static_smem: Bytes per block, without the driver's reserved 1 KiB.
        dynamic_smem: Bytes per block.
        barriers: The highest barrier id that a block uses, plus one.
        carveout: The preferred percentage of the SM's shared memory; None or -1 for all of it.
        opt_in: Whether the host raises the kernel's 48 KiB limit when it needs to.

    Raises:
        RuleError: The device is unknown, or a number is out of range.
    """
    device = device if isinstance(device, Device) else find_device(str(device))
    figures = block_size, registers, static_smem, dynamic_smem, barriers, carveout, opt_in
    return checked(Launch(device, *figures)).occupancy()
