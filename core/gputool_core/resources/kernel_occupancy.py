"""One kernel's occupancy, launch status and advice, on one device and at one launch."""

from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from functools import cached_property
from math import prod

from gputool_core.devices import MAX_REGISTERS_PER_THREAD, WARP_SIZE, Device
from gputool_core.errors import option
from gputool_core.names import demangle, listed
from gputool_core.occupancy import clusters
from gputool_core.occupancy.advice import stage_advice, tuning_advice
from gputool_core.occupancy.model import Launch, Occupancy, checked
from gputool_core.occupancy.obstacles import (
    KernelRules,
    LaunchStatus,
    Obstacle,
    Shape,
    cooperative_obstacles,
    grid_obstacles,
    needs_opt_in,
    obstacles,
    opt_in_advice,
)
from gputool_core.occupancy.search import best_block, largest_block, most_registers
from gputool_core.occupancy.sweep import Axis, Sweep, sweep
from gputool_core.occupancy.waves import Waves
from gputool_core.ptx.register_pool import WARPGROUP_SIZE
from gputool_core.quantities import ceil_div
from gputool_core.resources import caveats
from gputool_core.resources.kernel import KernelResources, Note, RegisterSource
from gputool_core.resources.launch_request import LaunchRequest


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
        self.tried_advice: str | None = None  # On another cap, from assembling the kernel again.
        self.cluster = request.cluster or kernel.bounds.reqnctapercluster
        usage = kernel.register_usage
        # ptxas spills rather than pass the limit, whatever is declared.
        ceiling = usage.high if usage.is_exact else MAX_REGISTERS_PER_THREAD
        likeliest, self._most = min(usage.registers, ceiling), min(usage.high, ceiling)
        # An estimate has been seen far outside its range, so only exact registers fail a launch.
        self._certain = self._most if usage.is_exact else 0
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
                kernel.tensor_memory.columns or 0,
                prod(self.cluster) if self.cluster else None,
                allows_oversized_smem=True,
            )
        )
        self.shape, self.block_size_from = self._block(block_from)
        self.block_first_from = self.block_size_from  # Before a baseline stored it.
        self.launch = checked(self._any_block._replace(block_size=prod(self.shape)))

    @property
    def dynamic_smem(self) -> int | None:
        """None if the kernel may use some and no size was given."""
        given = self.request.dynamic_smem
        return 0 if given is None and self.kernel.uses_dynamic_smem is False else given

    @cached_property
    def status(self) -> LaunchStatus:
        if self._obstacles_at(self._certain):
            return LaunchStatus.FAILS
        is_unconfirmed = clusters.is_unconfirmed(self.device, self._cluster_size)
        if is_unconfirmed or self._obstacles_at(self._most):
            return LaunchStatus.UNCERTAIN
        return LaunchStatus.NEEDS_OPT_IN if self._opt_ins else LaunchStatus.OK

    @property
    def failure(self) -> str | None:
        """Why the status is `fails` or `uncertain`."""
        causes = [obstacle.cause for obstacle in self._obstacles]
        if not causes and self.status is LaunchStatus.UNCERTAIN:
            return f"no source says that {self.device.arch} takes clusters of over 8 blocks"
        return "; ".join(causes) or None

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

    @cached_property
    def unknowns(self) -> tuple[str, ...]:
        blocks = self.result.active_blocks
        return tuple(caveats.unknowns_of(self.kernel, self.launch, blocks, self.cluster_is_unknown))

    @property
    def is_upper_bound(self) -> bool:
        return self.dynamic_smem is None or self.kernel.awaits_linking or bool(self.unknowns)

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
    def max_active_clusters(self) -> int | None:
        """None without clusters, or if the sizes of the GPU's GPCs are not known."""
        if not self.cluster:
            return None
        return clusters.active_clusters(self.device, self.result.active_blocks, self._cluster_size)

    @property
    def resident_blocks(self) -> int | None:
        """On the whole GPU at once; None if its SMs are not known."""
        return self._on_whole_gpu(self.result.active_blocks)

    @property
    def max_cooperative_grid(self) -> int | None:
        """Also where the given grid is too large; None if the GPU's SMs are not known."""
        is_blocked = self.status is LaunchStatus.FAILS and self._block_obstacles(self._certain)
        return self._cooperative_grid(0 if is_blocked else self.launch.blocks())

    @property
    def is_cooperative(self) -> bool:
        return self.kernel.syncs_grid or bool(self.request.cooperative)

    @property
    def whole_gpu_is_upper_bound(self) -> bool:
        is_unplaced = self._cluster_size > 1 and self.device.sms_per_gpc is None
        return self.is_upper_bound or is_unplaced or self.cluster_is_unknown

    @property
    def grid(self) -> int | None:
        """In blocks."""
        if not self.request.grid:
            return None
        return prod(self.request.grid) * (self._cluster_size if self._grid_counts_clusters else 1)

    @property
    def waves(self) -> Waves | None:
        grid, capacity = self.grid, self.resident_blocks
        return Waves(grid, capacity) if grid and capacity else None

    def sweep(self, axis: Axis) -> Sweep:
        return sweep(self.launch, self.rules, axis)

    @cached_property
    def advice(self) -> tuple[str, ...]:
        return tuple(self._advice())

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        kernel, result = self.kernel, self.result
        notes = [
            *kernel.notes,
            *caveats.kernel_notes(kernel, result, self.dynamic_smem, self.unknowns),
        ]
        if self.device.sm_count and self.whole_gpu_is_upper_bound and not self.is_upper_bound:
            notes.append(caveats.whole_gpu_note(self.cluster_is_unknown))
        if self.is_cooperative and self.grid and not self.device.sm_count:
            notes.append(caveats.unjudged_grid_note())
        return (*notes, *caveats.device_notes(self.device, result))

    @property
    def _cluster_size(self) -> int:
        return self.launch.cluster_size or 1

    @property
    def cluster_is_unknown(self) -> bool:
        uses_clusters = self.kernel.uses_clusters or self.kernel.bounds.explicitcluster
        return uses_clusters and not self.cluster and not self.request.framework

    @property
    def _grid_counts_clusters(self) -> bool:
        return self.kernel.bounds.blocksareclusters or self.request.framework is not None

    @property
    def _opt_ins(self) -> list[str]:
        """What the host must do before it launches the kernel."""
        if self.request.framework:
            return []
        calls = [opt_in_advice(self.launch)] if needs_opt_in(self.launch) else []
        is_portable = self._cluster_size <= clusters.PORTABLE_CLUSTER_SIZE
        return calls if is_portable else [*calls, clusters.NON_PORTABLE_ADVICE]

    def _on_whole_gpu(self, blocks_per_sm: int) -> int | None:
        if not self.device.sm_count:
            return None
        size = self._cluster_size
        placed = clusters.active_clusters(self.device, blocks_per_sm, size)
        return size * (self.device.sm_count * blocks_per_sm // size if placed is None else placed)

    def _cooperative_grid(self, blocks_per_sm: int) -> int | None:
        """The driver counts one block per SM for any kernel that allocates tensor memory."""
        allocates = self.kernel.tensor_memory.allocates
        return self._on_whole_gpu(min(blocks_per_sm, 1) if allocates else blocks_per_sm)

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
        at_most = self._any_block._replace(registers=self._most)
        return best_block(self._any_block, largest_block(at_most, self.rules.most_threads))

    def _obstacles_at(self, registers: int) -> tuple[Obstacle, ...]:
        found = (*self._block_obstacles(registers), *grid_obstacles(self.request.grid or ()))
        if found or not (self.is_cooperative and self.grid):
            return found
        most = self._cooperative_grid(self.launch._replace(registers=registers).blocks())
        return tuple(cooperative_obstacles(self.grid, most, self.kernel.syncs_grid))

    def _block_obstacles(self, registers: int) -> tuple[Obstacle, ...]:
        found = obstacles(self.launch._replace(registers=registers), self.rules, self.shape)
        if self.kernel.failed_to_build and not found:
            return (Obstacle("the log shows that it did not build", ()),)
        return (*found, *self._cluster_obstacles(), *self._pool_obstacles())

    def _cluster_obstacles(self) -> Iterator[Obstacle]:
        if self.cluster:
            bounds = self.kernel.bounds
            grid = None if self._grid_counts_clusters else self.request.grid
            yield from clusters.cluster_obstacles(
                self.device, self.cluster, bounds.reqnctapercluster, bounds.maxclusterrank, grid
            )

    def _pool_obstacles(self) -> Iterator[Obstacle]:
        """setmaxnreg.inc waits until the block's own registers have room for it."""
        requests, at_launch = self.kernel.register_requests, self.launch.warp_registers // WARP_SIZE
        if requests and self.kernel.register_usage.is_exact:
            warpgroups = ceil_div(self.launch.block_size, WARPGROUP_SIZE)
            demand = requests.least_demand(warpgroups, at_launch, prod(self.shape) == self.shape[0])
            if (excess := sum(demand) - warpgroups * at_launch) > 0:
                yield Obstacle(
                    "it would hang, as setmaxnreg waits forever for "
                    f"{' + '.join(map(str, demand))} "
                    f"registers from a pool of {warpgroups} x {at_launch}",
                    (f"Lower the warpgroups' setmaxnreg counts by {excess} in all.",),
                )

    @cached_property
    def _obstacles(self) -> tuple[Obstacle, ...]:
        if self.status in (LaunchStatus.OK, LaunchStatus.NEEDS_OPT_IN):
            return ()
        return self._obstacles_at(self.launch.registers) or self._obstacles_at(self._most)

    @property
    def _on_fewer_registers(self) -> str | None:
        """What to add to advice for fewer registers; None if it would be wrong, or was tried."""
        kernel = self.kernel
        if kernel.spills or kernel.moves_registers or self.tried_advice:
            return None
        if kernel.register_usage.source is RegisterSource.GIVEN:
            return ""
        return f", but may spill: {option('sweep', 'max-registers')} shows how much, from PTX"

    @property
    def _free_registers(self) -> int:
        """The most that leave as many blocks resident; 0 if the kernel sets its own counts."""
        blocks = 0 if self.kernel.moves_registers else self.result.active_blocks
        return (blocks and most_registers(self.launch, blocks)) or 0

    def _advice(self) -> Iterator[str]:
        launch, kernel, arrays = self.launch, self.kernel, self.kernel.shared_arrays
        is_uncertain = self.status is LaunchStatus.UNCERTAIN
        condition = "If it has that many registers: " if is_uncertain else ""
        yield from (condition + fix for obstacle in self._obstacles for fix in obstacle.fixes)
        if self._obstacles and launch.static_smem > self.device.smem_per_block and arrays:
            largest_first = sorted(arrays, key=lambda array: -array[1])
            sizes = [
                f"{demangle(n).rpartition('::')[2]} ({size:,} bytes)" for n, size in largest_first
            ]
            yield f"Static shared memory is made up of {listed(sizes)}."
        if self.status is not LaunchStatus.FAILS:
            yield from self._opt_ins
        if self.request.stages and launch.dynamic_smem:
            yield stage_advice(launch, self.request.stages)
        if self.tried_advice:
            yield self.tried_advice
        elif kernel.spills and kernel.register_cap not in (None, MAX_REGISTERS_PER_THREAD):
            way_out = f"{option('sweep', 'max-registers')} tries others, from PTX"
            yield f"It spills under a cap: {way_out}."
        elif kernel.spills and (free := self._free_registers) > kernel.registers:
            way_out = f"{option('sweep', 'max-registers')} tries that, from PTX"
            yield f"It spills, though {free} registers would cost no occupancy: {way_out}."
        if not self._obstacles:
            best = launch.block_size if kernel.moves_registers else self.best_block_size
            condition = "" if kernel.register_usage.is_exact else "If the estimate holds: "
            for sentence in tuning_advice(launch, best, self._on_fewer_registers):
                yield condition + sentence
