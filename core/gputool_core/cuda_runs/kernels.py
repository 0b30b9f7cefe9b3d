"""Loaded modules and their kernels, and the rules by which a launch is refused."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import prod
from typing import NamedTuple

from gputool_core.cuda_runs.device_code import DeviceCode
from gputool_core.cuda_runs.errors import Code, CudaError, Harm, RefusalError, invalid
from gputool_core.cuda_runs.handles import Handle
from gputool_core.cuda_runs.structs import Dim3
from gputool_core.devices import (
    MAX_BLOCK_SHAPE,
    MAX_GRID_SHAPE,
    MAX_THREADS_PER_BLOCK,
    WARP_SIZE,
    Device,
)
from gputool_core.emulator import EmulatedDevice, LoadedModule
from gputool_core.emulator.launch import MOST_BLOCKS, plan_launch
from gputool_core.emulator.report.summary import Build
from gputool_core.errors import RuleError
from gputool_core.names import short_name
from gputool_core.occupancy.clusters import PORTABLE_CLUSTER_SIZE, active_clusters
from gputool_core.occupancy.model import Launch
from gputool_core.ptx.syntax import PtxModule, Variable
from gputool_core.quantities import round_up, shape_text
from gputool_core.resources import KernelResources


class LaunchShape(NamedTuple):
    grid: Dim3
    block: Dim3
    dynamic_smem: int
    cluster: Dim3 | None = None
    is_cooperative: bool = False
    is_dependent: bool = False  # It may start before the kernel before it has ended.


class Settings(NamedTuple):
    """What `cudaFuncSetAttribute` has set."""

    most_dynamic_smem: int | None = None
    carveout: int = -1
    cluster: Dim3 = (0, 0, 0)
    allows_large_clusters: int = 0
    cluster_policy: int = 0


@dataclass(eq=False)
class Module(Handle):
    """A `CUmodule` or a `CUlibrary`, or the code of one file of a program."""

    noun = "module"

    code: DeviceCode
    loaded: LoadedModule
    kernels: dict[str, "Kernel"] = field(default_factory=dict)

    def reset(self, device: EmulatedDevice) -> None:
        """Make it as when it was loaded. The host keeps managed variables' addresses."""
        allocations = self.loaded.allocations
        managed = [item for item in allocations if allocations[item].is_shared_with_host]
        kept = {variable.name: allocations.pop(variable) for variable in managed}
        device.unload(self.loaded)
        self.loaded = device.load(self.code.modules)
        for name, allocation in kept.items():
            allocation.view(0, allocation.size)[:] = 0
            self.loaded.place_variable(name, allocation)
        for kernel in self.kernels.values():
            kernel.settings = Settings()

    def declaration(self, name: str, if_missing: Code) -> Variable:
        if not self.code.modules:
            raise self.code.without_ptx(name)
        try:
            return self.loaded.declaration(name)
        except RuleError as error:
            raise CudaError(if_missing, str(error)) from None


class Kernel(Handle):
    """A `CUfunction` or a `CUkernel`."""

    noun, error_code = "kernel", Code.InvalidDeviceFunction

    def __init__(self, module: Module, home: PtxModule, symbol: str, gpu: Device) -> None:
        self.module, self.home, self.symbol, self.gpu = module, home, symbol, gpu
        self.function, self.name = home.kernels[symbol], short_name(symbol)
        self.settings = Settings()
        self.checked_occupancy = lru_cache(maxsize=64)(self._checked_occupancy)

    @cached_property
    def figures(self) -> KernelResources:
        return self.module.code.figures(self.symbol)

    @cached_property
    def build(self) -> Build:
        """Its registers are None where there is only an estimate or a lower bound."""
        figures = self.figures
        is_exact = figures.register_usage.is_exact and not figures.awaits_linking
        return Build(registers=figures.registers if is_exact else None, spills=bool(figures.spills))

    @cached_property
    def parameters(self) -> Mapping[int, int]:
        """Each one's size by its offset, in order."""
        sizes, end = {}, 0
        for parameter in self.function.parameters:
            offset = round_up(end, parameter.alignment)
            sizes[offset] = parameter.size or 0
            end = offset + sizes[offset]
        return sizes

    @cached_property
    def most_threads(self) -> int:
        """In a block, by its launch bounds and its registers."""
        sizes = range(MAX_THREADS_PER_BLOCK, 0, -WARP_SIZE)
        registers, most = self.figures.registers, self.gpu.regs_per_block
        fits = next(n for n in sizes if Launch(self.gpu, n, registers).block_registers <= most)
        return min(fits, self.function.bounds.max_threads or fits)

    @property
    def most_dynamic_smem(self) -> int:
        chosen = self.settings.most_dynamic_smem
        return self.gpu.smem_per_block - self.figures.static_smem if chosen is None else chosen

    @property
    def required_cluster(self) -> tuple[int, ...] | None:
        chosen = self.settings.cluster
        return self.function.bounds.reqnctapercluster or (chosen if all(chosen) else None)

    def on_one_sm(self, threads: int, dynamic_smem: int, cluster_size: int | None = None) -> Launch:
        figures, carveout = self.figures, self.settings.carveout
        return Launch(
            self.gpu,
            threads,
            figures.registers,
            figures.static_smem,
            dynamic_smem,
            1 if figures.barriers is None else figures.barriers,
            None if carveout < 0 else carveout,
            cluster_size=cluster_size,
        )

    def active_blocks(
        self, threads: int, dynamic_smem: int, cluster_size: int | None = None
    ) -> int:
        """On one SM."""
        if dynamic_smem > self.most_dynamic_smem:
            return 0
        return self.on_one_sm(threads, dynamic_smem, cluster_size).blocks()

    def active_clusters(self, threads: int, dynamic_smem: int, cluster_size: int) -> int:
        """On the whole GPU."""
        blocks = self.active_blocks(threads, dynamic_smem, cluster_size)
        known = active_clusters(self.gpu, blocks, cluster_size)
        return blocks * (self.gpu.sm_count or 1) // cluster_size if known is None else known

    def _checked_occupancy(self, shape: LaunchShape, settings: Settings) -> float:
        """From 0 to 1. Raises CudaError where the driver would refuse the launch."""
        _check_extents(shape)
        threads, cluster = prod(shape.block), shape.cluster or self.required_cluster
        try:
            sizes = shape.grid, shape.block, cluster, shape.dynamic_smem
            plan_launch(self.home, self.function, self.gpu, *sizes, may_sync_grid=False)
        except RuleError as error:
            if error.rule == "address-size":
                raise
            code = Code.InvalidValue if error.rule == "block" else Code.InvalidClusterSize
            raise CudaError(code, str(error).partition("; give ")[0]) from None
        if threads > self.most_threads and self.build.registers:
            message = (
                f"{threads:,} threads of {self.figures.registers} registers do not fit a block's "
                f"{self.gpu.regs_per_block:,}"
            )
            fix = f"launch at most {self.most_threads}, or add __launch_bounds__({threads})"
            raise CudaError(Code.LaunchOutOfResources, message, fix)
        self._check_smem(shape.dynamic_smem)
        size = prod(cluster) if cluster else None
        if size and size > PORTABLE_CLUSTER_SIZE and not settings.allows_large_clusters:
            message = f"a cluster of {size} blocks is over the portable {PORTABLE_CLUSTER_SIZE}"
            fix = "set cudaFuncAttributeNonPortableClusterSizeAllowed to 1"
            raise CudaError(Code.InvalidClusterSize, message, fix)
        occupancy = self.on_one_sm(threads, shape.dynamic_smem, size).occupancy()
        resident = occupancy.active_blocks * (self.gpu.sm_count or 1)
        if shape.is_cooperative and prod(shape.grid) > resident:
            message = (
                f"the cooperative grid has {prod(shape.grid):,} blocks, and {self.gpu.name} holds "
                f"{resident:,} of them at once"
            )
            fix = "size it with cudaOccupancyMaxActiveBlocksPerMultiprocessor"
            raise CudaError(Code.CooperativeLaunchTooLarge, message, fix)
        return occupancy.occupancy

    def _check_smem(self, size: int) -> None:
        if size > self.most_dynamic_smem:
            largest = self.gpu.smem_per_block_optin - self.figures.static_smem
            fix = (
                "first call cudaFuncSetAttribute(kernel, "
                f"cudaFuncAttributeMaxDynamicSharedMemorySize, {size})"
            )
            raise invalid(
                f"it asks for {size:,} bytes of dynamic shared memory, and the kernel's limit is "
                f"{self.most_dynamic_smem:,}",
                fix if size <= largest else f"{self.gpu.name} can give it at most {largest:,}",
            )


def _check_extents(shape: LaunchShape) -> None:
    grid, block, code = shape.grid, shape.block, Code.InvalidConfiguration
    if not all(grid):  # Most often there was nothing to do.
        message = f"the grid of {shape_text(grid)} is empty"
        raise CudaError(code, message, "skip the launch when there is no work", harm=Harm.WARNING)
    if not 1 <= prod(block) <= MAX_THREADS_PER_BLOCK:
        message = f"the block has {prod(block):,} threads"
        raise CudaError(code, message, f"give it 1 to {MAX_THREADS_PER_BLOCK:,}")
    for name, sizes, limits in (("grid", grid, MAX_GRID_SHAPE), ("block", block, MAX_BLOCK_SHAPE)):
        for axis, size, limit in zip("xyz", sizes, limits, strict=True):
            if size > limit:
                raise CudaError(code, f"{name}Dim.{axis} is {size:,}", f"keep it to {limit:,}")
    if prod(grid) > MOST_BLOCKS:
        message = f"a grid has {prod(grid):,} blocks, and the emulator runs at most {MOST_BLOCKS:,}"
        raise RefusalError(message, "run a smaller case", kind="limit")
