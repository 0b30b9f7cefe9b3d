"""Everything about one kernel on one device."""

from collections.abc import Iterator

from gputool.views.occupancy import wording
from gputool.views.table import Column, Styled, Table, bar
from gputool_core.occupancy.advice import percent
from gputool_core.occupancy.obstacles import Verdict, shape_text
from gputool_core.resources.kernel import RegisterSource
from gputool_core.resources.kernel_occupancy import KernelOccupancy

Row = tuple[str, str | Styled]

_BAR_WIDTH = 20


def title(report: KernelOccupancy) -> str:
    kernel, device = report.kernel, report.device
    built_for = f", built for {kernel.arch}" if kernel.arch != device.arch else ""
    return f"{wording.signature(report)} on {wording.device_name(device)}{built_for}"


def details_table(report: KernelOccupancy) -> Table:
    rows = [*_outcome(report), *_inputs(report), *_whole_gpu(report)]
    return Table([Column(""), Column("", folds=True)], rows)


def _outcome(report: KernelOccupancy) -> Iterator[Row]:
    result, verdict = report.result, report.verdict
    text = wording.VERDICTS[verdict] + (f": {report.failure}" if report.failure else "")
    if verdict is Verdict.OK and report.is_upper_bound:
        text += ", as far as the figures go"
    yield "Launch", Styled(text, wording.VERDICT_STYLES.get(verdict, "yellow"))
    if verdict is Verdict.FAILS:
        return
    text = f"{bar(result.occupancy, _BAR_WIDTH)} {wording.occupancy(report)}"
    yield "Occupancy", Styled(text, wording.occupancy_style(result.occupancy))
    yield (
        "Blocks per SM",
        f"{wording.doubt(report)}{result.active_blocks} "
        f"({result.active_warps} of {report.device.max_warps_per_sm} warps), "
        f"limited by {wording.limiter_names(result.limiters)}",
    )
    limits = [(name, limit) for name, limit in result.limits.items() if limit is not None]
    yield "Each allows", ", ".join(f"{wording.limiter_names([n])} {limit}" for n, limit in limits)


def _inputs(report: KernelOccupancy) -> Iterator[Row]:
    kernel, launch = report.kernel, report.launch
    source = kernel.register_usage.source
    yield "Block", f"{launch.block_size:,} threads, {wording.BLOCK_SOURCES[report.block_size_from]}"
    if report.max_block_size:
        sizes = f"best {report.best_block_size}, largest {report.max_block_size}"
        if wording.is_estimated(report):
            sizes += f" at {kernel.registers} registers; the best launches over the whole range"
        yield "Block sizes", sizes
    yield "Registers", f"{wording.registers(report)}, {wording.register_source(kernel)}"
    dynamic = "unknown" if report.dynamic_smem is None else f"{report.dynamic_smem:,}"
    reserved = launch.device.smem_reserved_per_block
    parts = [f"{kernel.static_smem:,} static", f"{dynamic} dynamic"]
    yield "Shared bytes", " + ".join([*parts, f"{reserved:,} reserved"] if reserved else parts)
    if launch.carveout is not None:
        yield "Carve-out", f"{launch.carveout}% preferred"
    yield "Barriers", "unknown" if kernel.barriers is None else str(kernel.barriers)
    if kernel.spill_stores is not None:
        text = f"{kernel.spill_stores:,} bytes stored, {kernel.spill_loads:,} loaded"
        yield "Spills", Styled(text, "red" if kernel.spill_stores else "")
    elif source is not RegisterSource.GIVEN:
        yield "Spills", "unknown"
    if kernel.stack:
        yield "Stack", f"{kernel.stack:,} bytes"
    if kernel.bounds.reqnctapercluster:
        yield "Cluster", f"{shape_text(kernel.bounds.reqnctapercluster)} blocks"


def _whole_gpu(report: KernelOccupancy) -> Iterator[Row]:
    if report.max_cooperative_grid:
        blocks = f"{wording.doubt(report)}{report.max_cooperative_grid:,} blocks"
        yield "Whole GPU", f"{blocks} at once, the largest cooperative grid"
    if waves := report.waves:
        last = f"the last has {waves.last_wave_blocks:,} ({percent(waves.last_wave_fill)} full)"
        used = f"{percent(waves.slots_used)} of all slots are used"
        count = f"{'about ' if wording.doubt(report) else ''}{waves.waves:,.2f}"
        yield "Waves", f"{count} for {waves.grid:,} blocks; {last}, and {used}"
