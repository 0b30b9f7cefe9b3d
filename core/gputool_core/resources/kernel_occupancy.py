"""One kernel's occupancy, launch status and advice, on one device and at one launch."""

from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from functools import cached_property
from math import prod

from gputool_core.devices import MAX_REGISTERS_PER_THREAD, WARP_SIZE, Device
from gputool_core.errors import option
from gputool_core.names import demangle, listed
from gputool_core.occupancy.advice import stage_advice, tuning_advice
from gputool_core.occupancy.model import Launch, Limiter, Occupancy, checked
from gputool_core.occupancy.obstacles import (
    KernelRules,
    LaunchStatus,
    Obstacle,
    Shape,
    needs_opt_in,
    obstacles,
    opt_in_advice,
)
from gputool_core.occupancy.search import best_block, largest_block
from gputool_core.occupancy.sweep import Axis, Sweep, sweep
from gputool_core.occupancy.waves import Waves
from gputool_core.resources.kernel import KernelResources, Note, RegisterSource
from gputool_core.resources.launch_request import LaunchRequest

DYNAMIC_SMEM_OPTIONS = f"{option('dynamic_smem')} or {option('launches')}"


class BlockSource(StrEnum):
    GIVEN = "given"
    REQNTID = "reqntid"
    MAXNTID = "maxntid"
    METADATA = "metadata"
    BASELINE = "baseline"
    BEST = "best"


class KernelOccupancy:
    """A kernel at one launch. Properties are computed on first use: a library has thousands."""

    def __init__(
        self,
        kernel: KernelResources,
        device: Device,
        request: LaunchRequest,
        block_from: BlockSource = BlockSource.GIVEN,
    ) -> None:
        """`block_from` says where the request's block came from, if it has one."""
        self.kernel, self.device, self.request = kernel, device, request
        self.rules = KernelRules(kernel.arch, kernel.bounds.max_threads, kernel.bounds.reqntid)
        usage = kernel.register_usage
        # ptxas spills rather than pass the limit, whatever is declared.
        ceiling = usage.high if usage.is_exact else MAX_REGISTERS_PER_THREAD
        likeliest, self._most = min(usage.registers, ceiling), min(usage.high, ceiling)
        self._any_block = checked(
            Launch(
                device,
                WARP_SIZE,
                likeliest,
                kernel.static_smem,
                request.dynamic_smem or 0,
                1 if kernel.barriers is None else kernel.barriers,
                request.carveout,
                request.opt_in,
            )
        )
        self.shape, self.block_size_from = self._block(block_from)
        self.block_first_from = self.block_size_from  # Before a baseline stored it.
        self.launch = checked(self._any_block._replace(block_size=prod(self.shape)))

    @property
    def dynamic_smem(self) -> int | None:
        """None if the kernel may use some and no size was given."""
        return self.request.dynamic_smem or (None if self._dynamic_smem_is_unknown else 0)

    @cached_property
    def status(self) -> LaunchStatus:
        # An estimate has been seen far outside its range, so only exact registers fail a launch.
        if self._obstacles_at(self._most if self.kernel.register_usage.is_exact else 0):
            return LaunchStatus.FAILS
        if self._obstacles_at(self._most):
            return LaunchStatus.UNCERTAIN
        return LaunchStatus.NEEDS_OPT_IN if needs_opt_in(self.launch) else LaunchStatus.OK

    @property
    def failure(self) -> str | None:
        """Why the status is `fails` or `uncertain`."""
        return "; ".join(obstacle.cause for obstacle in self._obstacles) or None

    @cached_property
    def result(self) -> Occupancy:
        result = self.launch.occupancy()
        if self.status is LaunchStatus.FAILS and result.active_blocks:  # By the kernel's own rules.
            return replace(result, active_blocks=0, active_warps=0, occupancy=0.0, limiters=())
        return result

    @cached_property
    def warps_range(self) -> tuple[int, int]:
        """Resident warps over the range of the register count."""
        usage = self.kernel.register_usage
        if self.status is LaunchStatus.FAILS or usage.low == usage.high:
            return self.result.active_warps, self.result.active_warps
        low, high = (self.launch._replace(registers=n).blocks() for n in (usage.high, usage.low))
        return low * self.launch.warps, high * self.launch.warps

    @property
    def occupancy_range(self) -> tuple[float, float]:
        low, high = self.warps_range
        return low / self.device.max_warps_per_sm, high / self.device.max_warps_per_sm

    @property
    def is_upper_bound(self) -> bool:
        return self.dynamic_smem is None or self.kernel.awaits_linking or self._barriers_may_bind

    @cached_property
    def max_block_size(self) -> int:
        """At the likeliest register count; 0 if no block launches."""
        largest = largest_block(self._any_block, self.rules.most_threads)
        shape = self.rules.required_shape or (largest or 1,)
        blocked = obstacles(self.launch._replace(block_size=prod(shape)), self.rules, shape)
        return 0 if blocked else largest

    @property
    def best_block_size(self) -> int:
        return self.max_block_size and self._best_block

    @property
    def max_cooperative_grid(self) -> int | None:
        return self.device.sm_count and self.device.sm_count * self.result.active_blocks

    @property
    def waves(self) -> Waves | None:
        grid, capacity = self.request.grid, self.max_cooperative_grid
        return Waves(grid, capacity) if grid and capacity else None

    def sweep(self, axis: Axis) -> Sweep:
        return sweep(self.launch, self.rules, axis)

    @cached_property
    def advice(self) -> tuple[str, ...]:
        return tuple(self._advice())

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        return (*self.kernel.notes, *self._notes())

    @property
    def _dynamic_smem_is_unknown(self) -> bool:
        return self.request.dynamic_smem is None and self.kernel.uses_dynamic_smem is not False

    @property
    def _barriers_may_bind(self) -> bool:
        return self.kernel.barriers is None and self.device.barriers_per_sm is not None

    def _block(self, block_from: BlockSource) -> tuple[Shape, BlockSource]:
        if self.request.block:
            return self.request.block, block_from
        if self.rules.required_shape:
            return self.rules.required_shape, BlockSource.REQNTID
        if self.rules.max_threads:
            return (self.rules.most_threads,), BlockSource.MAXNTID
        # If no size launches, one warp shows best that the block is not the cause.
        return (self._best_block or WARP_SIZE,), BlockSource.BEST

    @cached_property
    def _best_block(self) -> int:
        if self.rules.required_shape:
            return prod(self.rules.required_shape)
        # Suggest no size that the top of an estimate's range would refuse.
        safe = largest_block(
            self._any_block._replace(registers=self._most), self.rules.most_threads
        )
        return best_block(self._any_block, safe)

    def _obstacles_at(self, registers: int) -> tuple[Obstacle, ...]:
        return obstacles(self.launch._replace(registers=registers), self.rules, self.shape)

    @cached_property
    def _obstacles(self) -> tuple[Obstacle, ...]:
        if self.status in (LaunchStatus.OK, LaunchStatus.NEEDS_OPT_IN):
            return ()
        return self._obstacles_at(self.launch.registers) or self._obstacles_at(self._most)

    def _advice(self) -> Iterator[str]:
        launch, arrays = self.launch, self.kernel.shared_arrays
        for fix in (fix for obstacle in self._obstacles for fix in obstacle.fixes):
            yield (
                f"If it has that many registers: {fix}"
                if self.status is LaunchStatus.UNCERTAIN
                else fix
            )
        if self._obstacles and launch.static_smem > self.device.smem_per_block and arrays:
            largest_first = sorted(arrays, key=lambda array: -array[1])
            sizes = [
                f"{demangle(n).rpartition('::')[2]} ({size:,} bytes)" for n, size in largest_first
            ]
            yield f"Static shared memory is made up of {listed(sizes)}."
        if self.status is not LaunchStatus.FAILS and needs_opt_in(launch):
            yield opt_in_advice(launch)
        if self.request.stages and launch.dynamic_smem:
            yield stage_advice(launch, self.request.stages)
        if not self._obstacles:
            for sentence in tuning_advice(launch, self.best_block_size):
                yield (
                    sentence
                    if self.kernel.register_usage.is_exact
                    else f"If the estimate holds: {sentence}"
                )

    def _notes(self) -> Iterator[Note]:
        if self._dynamic_smem_is_unknown:
            yield _DYNAMIC_SMEM_USED if self.kernel.uses_dynamic_smem else _DYNAMIC_SMEM_UNSAID
        if self._barriers_may_bind:
            yield Note("The log gives no count of barriers, so occupancy is an upper bound.", True)
        if self.kernel.register_usage.source is RegisterSource.LOG:
            yield Note(
                "A log does not give launch bounds, so a block size may be one that they forbid."
            )
        bounds = self.kernel.bounds
        if (
            bounds.reqnctapercluster
            or bounds.maxclusterrank
            or bounds.explicitcluster
            or self.kernel.uses_clusters
        ):
            yield _CLUSTERS
        if self.device.provisional:
            yield Note(f"The limits of sm_{self.device.arch.number} are provisional.", True)
        if self.device.arch.number == 103 and Limiter.BARRIERS in self.result.limiters:
            yield Note(
                "NVIDIA's sources disagree on sm_103's barriers per SM: 32 (used here) or 64."
            )


_DYNAMIC_SMEM_USED = Note(
    "Dynamic shared memory is used, but its size is not in the code, so occupancy is an upper "
    f"bound. Give it with {DYNAMIC_SMEM_OPTIONS}.",
    warning=True,
)
_DYNAMIC_SMEM_UNSAID = Note(
    "The input does not say whether dynamic shared memory is used, so occupancy is an upper "
    f"bound. Give the size, or 0, with {DYNAMIC_SMEM_OPTIONS}.",
    warning=True,
)
_CLUSTERS = Note(
    "Clusters are not modelled. A cluster's blocks must be placed together, so fewer may be "
    "resident; cudaOccupancyMaxActiveClusters gives the number on a GPU."
)
