"""One row per kernel and device."""

from collections.abc import Callable, Iterator, Sequence

from gputool.terminal.output import screen_width
from gputool.views.occupancy import wording
from gputool.views.page import Bullet
from gputool.views.table import Column, Styled, Table, bar
from gputool_core.occupancy.advice import percent
from gputool_core.occupancy.verdict import Verdict
from gputool_core.resources.answer import Answer
from gputool_core.resources.kernel import RegisterSource
from gputool_core.resources.report import BlockSource, KernelReport

Cell = Callable[[KernelReport], str | Styled]

_WIDE_SCREEN = 110


def summary_table(reports: Sequence[KernelReport]) -> Table:
    """Columns that would read the same in every row are left to the lines around the table."""

    def varies(cell: Cell) -> bool:
        return len({cell(report) for report in reports}) > 1

    roomy = (screen_width() or _WIDE_SCREEN) >= _WIDE_SCREEN
    has_spills = any(report.kernel.spill_stores is not None for report in reports)
    labels = dict(zip(map(id, reports), wording.kernel_labels(reports), strict=True))
    has_grid = any(report.grid for report in reports)
    shown: list[tuple[Column, Cell, bool]] = [
        (Column("Kernel", folds=True), lambda report: labels[id(report)], not _one_kernel(reports)),
        (Column("File", folds=True), _file, varies(_file)),
        (Column("Device"), _device, varies(_device)),
        (Column("Block", numeric=True), _block, True),
        (Column("Regs", numeric=True), wording.registers, True),
        (Column("Shared", numeric=True), _shared, True),
        (Column("Spills", numeric=True), _spills, has_spills),
        (Column("Blocks/SM", numeric=True), _blocks, True),
        (Column("Occupancy"), lambda report: _occupancy(report, 10 if roomy else 4), True),
        (Column("Limiter", folds=not roomy), _limiter, True),
        (Column("Waves", numeric=True), _waves, has_grid),
        (Column("Last", numeric=True), _last_wave, has_grid),
        (Column("Co-op", numeric=True), _cooperative, has_grid),
    ]
    cells = [cell for _, cell, wanted in shown if wanted]
    columns = [column for column, _, wanted in shown if wanted]
    return Table(columns, [[cell(report) for cell in cells] for report in reports])


def heading(answer: Answer) -> str:
    reports = answer.reports
    kernels = len({report.kernel.name for report in reports})
    devices = {wording.device_name(report.device) for report in reports}
    place = devices.pop() if len(devices) == 1 else f"{len(devices)} devices"
    if _one_kernel(reports):
        return f"{wording.signature(reports[0])} on {place}"
    return f"{kernels:,} kernels on {place}"


def legend(answer: Answer) -> Iterator[str]:
    reports = answer.reports
    sources = dict.fromkeys(report.kernel.register_usage.source for report in reports)
    mixed = len(sources) > 1
    phrases = (
        "marked ~, " * (mixed and source == "estimate") + wording.register_source(source, answer)
        for source in sources
    )
    yield f"Registers: {'; '.join(phrases)}."
    origins = dict.fromkeys(report.block_size_from for report in reports)
    phrases = (
        f"{each} = " * (each is not BlockSource.GIVEN) + wording.BLOCK_SOURCES[each]
        for each in origins
    )
    yield f"Block: {'; '.join(phrases)}."
    unknown = "; +? is dynamic memory of unknown size" * any(
        r.dynamic_smem is None for r in reports
    )
    yield f"Shared: bytes per block{unknown}."
    if any(report.kernel.spill_stores is not None for report in reports):
        yield "Spills: bytes stored per thread, callees included."
    elif RegisterSource.GIVEN not in sources:
        yield "Spills: unknown."
    if any(report.grid for report in reports):
        yield "Last: how full the last wave is. Co-op: the largest cooperative grid."


def troubles(reports: Sequence[KernelReport]) -> Iterator[Bullet]:
    """For the launches that do not simply fit, the cause and the cure, each said once."""
    subjects: dict[str, list[str]] = {}
    for report, subject in zip(reports, wording.subjects(reports), strict=True):
        if report.verdict is Verdict.FAILS:
            text = " ".join([f"cannot launch: {report.failure}.", *report.advice])
        elif report.verdict is Verdict.NEEDS_OPT_IN:
            text = f"must opt in. {report.advice[0]}"
        else:
            continue
        subjects.setdefault(text, []).append(subject)
    return (Bullet(f"{wording.some(names)} {text}") for text, names in subjects.items())


def _one_kernel(reports: Sequence[KernelReport]) -> bool:
    return len({report.kernel.name for report in reports}) == 1


def _file(report: KernelReport) -> str:
    return report.kernel.source or ""


def _device(report: KernelReport) -> str:
    return report.device.name if report.device.gpu else str(report.kernel.arch)


def _block(report: KernelReport) -> str:
    origin = report.block_size_from
    return f"{origin} " * (origin is not BlockSource.GIVEN) + str(report.launch.block_size)


def _shared(report: KernelReport) -> str:
    return f"{report.launch.smem:,}" + "+?" * (report.dynamic_smem is None)


def _spills(report: KernelReport) -> str | Styled:
    stores = report.kernel.spill_stores
    return "?" if stores is None else Styled(f"{stores:,}", "red" if stores else "")


def _blocks(report: KernelReport) -> str:
    return wording.doubt(report) + str(report.result.active_blocks)


def _occupancy(report: KernelReport, bar_width: int) -> Styled:
    if report.verdict is Verdict.FAILS:
        return Styled(wording.VERDICTS[report.verdict], wording.VERDICT_STYLES[report.verdict])
    fraction = report.result.occupancy
    text = f"{bar(fraction, bar_width)} {wording.occupancy(report):>5}"
    return Styled(text, wording.occupancy_style(fraction))


def _limiter(report: KernelReport) -> str:
    names = wording.limiter_names(report.result.limiters) or "kernel's bounds"
    flagged = report.verdict in (Verdict.NEEDS_OPT_IN, Verdict.UNCERTAIN)
    return f"{names} ({wording.VERDICTS[report.verdict]})" if flagged else names


def _waves(report: KernelReport) -> str:
    return f"{report.waves.waves:,.2f}" if report.waves else "-"


def _last_wave(report: KernelReport) -> str:
    return percent(report.waves.last_wave_fill) if report.waves else "-"


def _cooperative(report: KernelReport) -> str:
    return wording.doubt(report) + f"{report.max_cooperative_grid or 0:,}"
