"""Everything about one kernel on one device."""

from collections.abc import Iterator

from gputool.views.occupancy import labels
from gputool.views.page import facts
from gputool.views.table import Styled, Table, bar
from gputool_core.occupancy.advice import percent
from gputool_core.occupancy.obstacles import LaunchStatus, block_text
from gputool_core.resources.kernel import RegisterSource
from gputool_core.resources.kernel_occupancy import KernelOccupancy
from gputool_core.resources.register_caps import cap_in_force

Row = tuple[str, str | Styled]

_BAR_WIDTH = 20


def title(row: KernelOccupancy) -> str:
    kernel, device = row.kernel, row.device
    built_for = f", built for {kernel.arch}" if kernel.arch != device.arch else ""
    return f"{labels.signature(row)} on {labels.device_name(device)}{built_for}"


def details_table(row: KernelOccupancy) -> Table:
    return facts([*_outcome(row), *_inputs(row), *_whole_gpu(row)])


def _outcome(row: KernelOccupancy) -> Iterator[Row]:
    result, status = row.result, row.status
    text = labels.STATUSES[status] + (f": {row.failure}" if row.failure else "")
    if status is LaunchStatus.OK and not row.kernel.register_usage.is_exact:
        text += ", if the registers are within their range"
    elif status is LaunchStatus.OK and row.is_upper_bound:
        text += ", as far as the figures go"
    yield "Launch", Styled(text, labels.STATUS_STYLES.get(status, "yellow"))
    if status is LaunchStatus.FAILS:
        return
    text = f"{bar(result.occupancy, _BAR_WIDTH)} {labels.occupancy(row)}"
    yield "Occupancy", Styled(text, labels.occupancy_style(result.occupancy))
    blocks = f"{labels.inexact_mark(row)}{result.active_blocks}"
    warps = f"{result.active_warps} of {row.device.max_warps_per_sm} warps"
    yield "Blocks per SM", f"{blocks} ({warps}), limited by {labels.limiter_names(result.limiters)}"
    limits = [(name, limit) for name, limit in result.limits.items() if limit is not None]
    yield "Each allows", ", ".join(f"{labels.limiter_names([n])} {limit}" for n, limit in limits)


def _inputs(row: KernelOccupancy) -> Iterator[Row]:
    kernel, launch = row.kernel, row.launch
    source = kernel.register_usage.source
    if row.request.configuration:
        yield "Config", row.request.configuration
    yield "Block", f"{launch.block_size:,} threads, {labels.BLOCK_SOURCES[row.block_size_from]}"
    if row.max_block_size:
        sizes = f"best {row.best_block_size}, largest {row.max_block_size}"
        if labels.is_estimated(row):
            sizes += f" at {kernel.registers} registers; the best launches over the whole range"
        yield "Block sizes", sizes
    yield "Registers", f"{labels.registers(row)}, {labels.register_source(kernel)}"
    if cap := cap_in_force(kernel):
        yield "Cap", f"{cap.registers} registers, from {cap}"
    dynamic = "unknown" if row.dynamic_smem is None else f"{row.dynamic_smem:,}"
    reserved = launch.device.smem_reserved_per_block
    static = f"{kernel.static_smem:,}" if kernel.static_smem_is_known else "unknown"
    parts = [f"{static} static", f"{dynamic} dynamic"]
    yield "Shared bytes", " + ".join([*parts, f"{reserved:,} reserved"] if reserved else parts)
    if launch.carveout is not None:
        yield "Carve-out", f"{launch.carveout}% preferred"
    yield "Barriers", "unknown" if kernel.barriers is None else str(kernel.barriers)
    if kernel.spill_stores is not None:
        text = f"{kernel.spill_stores:,} bytes stored, {kernel.spill_loads:,} loaded"
        yield "Spills", Styled(text, "red" if kernel.spill_stores else "")
    elif kernel.spill_instructions:
        text = f"{kernel.spill_instructions:,} instructions that store or load"
        yield "Spills", Styled(text, "red")
    elif source is not RegisterSource.GIVEN:
        yield "Spills", "unknown"
    if kernel.stack:
        yield "Stack", f"{kernel.stack:,} bytes"
    if (columns := kernel.tensor_memory.columns) != 0:
        of_sm = f"of {row.device.tensor_memory_columns} columns"
        yield "Tensor memory", "unknown" if columns is None else f"{columns:,} {of_sm}"
    if row.cluster:
        at_once = row.max_active_clusters
        active = f"; {at_once:,} clusters at once" if at_once else ""
        yield "Cluster", f"{block_text(row.cluster)} blocks{active}"


def _whole_gpu(row: KernelOccupancy) -> Iterator[Row]:
    mark = labels.whole_gpu_mark(row)
    if resident := row.resident_blocks:
        cooperative = row.max_cooperative_grid
        also = "," if cooperative == resident else f"; {mark}{cooperative:,} is"
        yield "Whole GPU", f"{mark}{resident:,} blocks at once{also} the largest cooperative grid"
    if waves := row.waves:
        last = f"the last has {waves.last_wave_blocks:,} ({percent(waves.last_wave_fill)} full)"
        used = f"{percent(waves.slots_used)} of all slots are used"
        count = f"{'about ' if mark else ''}{waves.waves:,.2f}"
        yield "Waves", f"{count} for {waves.grid:,} blocks; {last}, and {used}"
