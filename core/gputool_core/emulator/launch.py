"""Picks a kernel, and checks the shape of its launch as the driver would."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from math import prod

from gputool_core.arch import Arch
from gputool_core.devices import (
    GPUS,
    MAX_BLOCK_SHAPE,
    MAX_THREADS_PER_BLOCK,
    WARP_SIZE,
    Device,
    device_for,
    find_device,
)
from gputool_core.errors import RuleError, option
from gputool_core.names import Patterns, listed, short_name
from gputool_core.names.shortening import shortened
from gputool_core.ptx.syntax import Function, PtxModule
from gputool_core.quantities import ceil_div, checked_integer, round_up, shape_text
from gputool_core.resources.errors import NoKernelError, TargetError
from gputool_core.resources.selection import unknown_kernel

Shape = int | Sequence[int]

MOST_BLOCKS = 1 << 26
_MAX_GRID_SHAPE = (2**31 - 1, 65535, 65535)
_MAX_CLUSTER = 16
_FIRST_ARCH = Arch(70)  # Where lanes got their own program counters.
_FEWEST_SMS = 16  # For an architecture with no GPU in the table.


@dataclass(frozen=True)
class Launch:
    module: PtxModule
    kernel: Function = field(hash=False)  # Its hash would take longer than a small launch.
    device: Device  # With a number of SMs.
    grid: tuple[int, ...]  # In blocks. All three shapes have x, y and z.
    block: tuple[int, ...]
    cluster: tuple[int, ...]
    is_clustered: bool
    dynamic_smem: int
    may_sync_grid: bool  # The driver gives a cooperative launch a barrier.

    @cached_property
    def warps(self) -> int:
        return ceil_div(prod(self.block), WARP_SIZE)

    @cached_property
    def cluster_grid(self) -> tuple[int, ...]:
        return tuple(size // part for size, part in zip(self.grid, self.cluster, strict=True))

    @property
    def register_cap(self) -> int:
        """0 where no directive gives one, and so ptxas ignores `setmaxnreg`."""
        bounds = self.kernel.bounds
        if bounds.maxnreg or not bounds.max_threads:
            return (bounds.maxnreg or 0) // 8 * 8
        threads = round_up(bounds.max_threads, WARP_SIZE) * (bounds.minnctapersm or 1)
        return min(self.device.regs_per_sm // threads // 8 * 8, 256)


def choose_kernel(
    modules: Sequence[PtxModule], name: str | None, arch: str | Device | None
) -> tuple[PtxModule, Function, Device]:
    """Return the kernel, in the PTX that the device would take. With no device, the newest PTX."""
    return _choose_kernel(tuple(modules), name, arch)


@lru_cache(maxsize=256)
def _choose_kernel(
    modules: tuple[PtxModule, ...], name: str | None, arch: str | Device | None
) -> tuple[PtxModule, Function, Device]:
    symbols = list(dict.fromkeys(symbol for module in modules for symbol in module.kernels))
    if not symbols:
        raise NoKernelError("the PTX defines no kernel (.entry)")
    matches = [name] if name in symbols else list(filter(Patterns([name or "*"]).matching, symbols))
    if name and not matches:
        raise unknown_kernel(name, symbols)
    if len(matches) > 1:
        choices = listed(list(shortened(map(short_name, matches)).values()))
        raise RuleError(
            "kernel",
            f"there are {len(matches)} kernels ({choices}); pick one with {option('kernel')}, "
            "by name, symbol or glob",
        )
    holders = [module for module in modules if matches[0] in module.kernels]
    device = find_device(arch) if isinstance(arch, str) else arch
    runnable = [
        module for module in holders if not device or module.target.ptx_runs_on(device.arch)
    ]
    if device and not runnable:
        targets = listed(sorted({str(module.target) for module in holders}))
        raise TargetError(
            f"{device.full_name} cannot run {short_name(matches[0])}, whose PTX is for {targets}"
        )
    module = max(runnable, key=lambda module: module.target.preference)
    return module, module.kernels[matches[0]], with_sms(device or _device_for(module.target))


def _device_for(target: Arch) -> Device:
    if device := device_for(_FIRST_ARCH if target.number < _FIRST_ARCH.number else target):
        return device
    raise TargetError(f"{target} is no known architecture; name one with {option('arch')}")


def with_sms(device: Device) -> Device:
    """A bare architecture stands for its largest GPU."""
    if device.sm_count:
        return device
    alike = [gpu.sm_count or 0 for gpu in GPUS.values() if gpu.arch.number == device.arch.number]
    return replace(device, sm_count=max(alike, default=_FEWEST_SMS))


def _three(name: str, shape: Shape, limits: Sequence[int]) -> tuple[int, ...]:
    sizes = list(shape) if isinstance(shape, Sequence) and not isinstance(shape, str) else [shape]
    if not 1 <= len(sizes) <= 3:
        raise RuleError(name, f"{name} has {len(sizes)} dimensions; give 1 to 3")
    axes = zip("xyz", [*sizes, 1, 1], limits, strict=False)
    return tuple(
        checked_integer(f"{name}.{axis}", size, below=limit + 1) for axis, size, limit in axes
    )


def plan_launch(
    module: PtxModule,
    kernel: Function,
    device: Device,
    grid: Shape,
    block: Shape | None,
    cluster: Shape | None,
    dynamic_smem: int,
    *,
    may_sync_grid: bool,
) -> Launch:
    """Raise RuleError for a launch that the driver would refuse."""
    shapes = grid, block, cluster, dynamic_smem
    plan = _remembered_plan if all(map(_is_plain, shapes)) else _plan
    return plan(module, kernel.name, device, *shapes, may_sync_grid)


def _is_plain(shape: object) -> bool:
    """Whether it can be a key. True and 1.0 equal 1, but are refused."""
    sizes = shape if type(shape) is tuple else [shape]
    return shape is None or all(type(size) is int for size in sizes)


def _plan(
    module: PtxModule,
    symbol: str,
    device: Device,
    grid: Shape,
    block: Shape | None,
    cluster: Shape | None,
    dynamic_smem: int,
    may_sync_grid: bool,
) -> Launch:
    bounds = (kernel := module.kernels[symbol]).bounds
    if module.address_size != 64:
        raise RuleError("address-size", "only PTX with .address_size 64 can be run")
    if block is None and not bounds.reqntid:
        raise RuleError("block", f"the kernel does not fix its block size; give {option('block')}")
    block = _three("block", (bounds.reqntid or ()) if block is None else block, MAX_BLOCK_SHAPE)
    most = min(bounds.max_threads or MAX_THREADS_PER_BLOCK, MAX_THREADS_PER_BLOCK)
    if prod(block) > most:
        raise RuleError(
            "block", f"the block has {prod(block):,} threads; the kernel takes at most {most:,}"
        )
    given = bounds.reqnctapercluster if cluster is None else cluster
    if given is None and bounds.explicitcluster:
        raise RuleError(
            "cluster", f"the kernel must be launched in clusters; give {option('cluster')}"
        )
    cluster = _three("cluster", 1 if given is None else given, [_MAX_CLUSTER] * 3)
    for name, shape, fixed in (
        ("block", block, bounds.reqntid),
        ("cluster", cluster, bounds.reqnctapercluster),
    ):
        if fixed and shape != fixed:
            raise RuleError(
                name, f"the {name} is {shape_text(shape)}; the kernel requires {shape_text(fixed)}"
            )
    most = min(bounds.maxclusterrank or _MAX_CLUSTER, _MAX_CLUSTER if device.arch.major >= 9 else 1)
    if prod(cluster) > most:
        raise RuleError(
            "cluster", f"the cluster has {prod(cluster)} blocks; here it may have at most {most}"
        )
    grid = _three("grid", grid, _MAX_GRID_SHAPE)
    if any(size % part for size, part in zip(grid, cluster, strict=True)):
        shapes = f"{shape_text(grid)} blocks, is no multiple of the cluster, {shape_text(cluster)}"
        raise RuleError("grid", f"the grid, {shapes}")
    if prod(grid) > MOST_BLOCKS:
        raise RuleError(
            "grid", f"the grid has {prod(grid):,} blocks; the emulator runs at most {MOST_BLOCKS:,}"
        )
    dynamic_smem = checked_integer("dynamic_smem", dynamic_smem, lowest=0)
    return Launch(
        module, kernel, device, grid, block, cluster, given is not None, dynamic_smem, may_sync_grid
    )


_remembered_plan = lru_cache(maxsize=256)(_plan)
