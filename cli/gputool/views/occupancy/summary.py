"""One row per kernel and device."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

from gputool.terminal.output import screen_width
from gputool.views.occupancy import wording
from gputool.views.page import Bullet
from gputool.views.table import Column, Styled, Table, bar
from gputool_core.occupancy.advice import percent
from gputool_core.occupancy.obstacles import Verdict
from gputool_core.resources.kernel_occupancy import BlockSource, KernelOccupancy

Cell = Callable[[KernelOccupancy], str | Styled]

# For ever narrower screens: the bar's width, and whether headings and ranges are cut short.
_LAYOUTS = ((10, False), (5, False), (5, True), (0, True))


def summary_table(reports: Sequence[KernelOccupancy], among: Sequence[KernelOccupancy]) -> Table:
    """Columns that would read the same for all of `among` are left to the lines around it."""
    width = screen_width()
    for bar_width, terse in _LAYOUTS:
        table = _table(reports, among, bar_width, terse)
        if width is None or table.least_width <= width:
            break
    return table


def _table(
    reports: Sequence[KernelOccupancy],
    among: Sequence[KernelOccupancy],
    bar_width: int,
    terse: bool,
) -> Table:
    def varies(cell: Cell) -> bool:
        return len({cell(report) for report in among}) > 1

    labels = dict(zip(reports, wording.kernel_labels(reports), strict=True))
    # Where a kernel came from matters only if there are several files, or namesakes in one.
    namesakes = len({(each.kernel.name, _device(each)) for each in among}) < len(among)
    origin = _place if namesakes else _file
    folder = _common_folder({origin(report) for report in among})
    has_spills = any(report.kernel.spill_stores is not None for report in reports)
    has_stack = not has_spills and any(report.kernel.stack for report in reports)
    has_grid = any(report.request.grid for report in reports)
    shown: list[tuple[Column, Cell, bool]] = [
        (Column("Kernel", folds=True), labels.__getitem__, not _one_kernel(among)),
        (
            Column("From", folds=True),
            lambda each: origin(each).removeprefix(folder),
            varies(origin),
        ),
        (Column("Device"), _device, varies(_device)),
        (Column("Block", numeric=True), _block, True),
        (Column("Regs", numeric=True), wording.registers, True),
        (Column("Shared", numeric=True), _shared, True),
        (Column("Spills", numeric=True), _spills, has_spills),
        (Column("Stack", numeric=True), _stack, has_stack),
        (Column("Blocks" if terse else "Blocks/SM", numeric=True), _blocks, True),
        (Column("Occupancy"), lambda report: _occupancy(report, bar_width, terse), True),
        (Column("Limiter", folds=True), _limiter, True),
        (Column("Waves", numeric=True), _waves, has_grid),
        (Column("Last", numeric=True), _last_wave, has_grid),
        (Column("Co-op", numeric=True), _cooperative, has_grid),
    ]
    cells = [cell for _, cell, wanted in shown if wanted]
    columns = [column for column, _, wanted in shown if wanted]
    return Table(columns, [[cell(report) for cell in cells] for report in reports])


def heading(reports: Sequence[KernelOccupancy]) -> str:
    devices = {wording.device_name(report.device) for report in reports}
    place = devices.pop() if len(devices) == 1 else f"{len(devices)} devices"
    if _one_kernel(reports):
        return f"{wording.signature(reports[0])} on {place}"
    return f"{len({report.kernel.name for report in reports}):,} kernels on {place}"


def register_legend(reports: Sequence[KernelOccupancy]) -> str:
    sources = dict.fromkeys(wording.register_source(report.kernel) for report in reports)
    return f"Registers: {'; '.join(sources)}."


def legend(reports: Sequence[KernelOccupancy]) -> Iterator[str]:
    yield register_legend(reports)
    origins = dict.fromkeys(report.block_size_from for report in reports)
    marks = ("" if each is BlockSource.GIVEN else f"{each} = " for each in origins)
    phrases = (
        mark + wording.BLOCK_SOURCES[each] for mark, each in zip(marks, origins, strict=True)
    )
    yield f"Block: {'; '.join(phrases)}."
    if any(report.dynamic_smem is None for report in reports):
        yield "Shared: bytes per block; +? is dynamic memory of unknown size."
    else:
        yield "Shared: bytes per block."
    if any(report.kernel.spill_stores is not None for report in reports):
        yield "Spills: bytes stored per thread, callees included."
    elif any(report.kernel.stack for report in reports):
        yield "Stack: bytes per thread, of spills and local arrays; a binary does not say which."
    elif reports[0].kernel.source is not None:
        yield "Spills: unknown."
    if any(report.request.grid for report in reports):
        yield "Last: how full the last wave is. Co-op: the largest cooperative grid."


def troubles(reports: Sequence[KernelOccupancy]) -> Iterator[Bullet]:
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


def _common_folder(paths: set[str]) -> str:
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    return "".join(
        f"{names[0]}/" for names in takewhile(lambda names: len(set(names)) == 1, levels)
    )


def _one_kernel(reports: Sequence[KernelOccupancy]) -> bool:
    return len({report.kernel.name for report in reports}) == 1


def _file(report: KernelOccupancy) -> str:
    return report.kernel.source or ""


def _place(report: KernelOccupancy) -> str:
    return report.kernel.location or _file(report)


def _device(report: KernelOccupancy) -> str:
    device, arch = report.device, report.kernel.arch
    if arch.number != device.arch.number:
        return f"{device.name} ({arch} code)"
    return device.name if device.gpu else str(arch)


def _block(report: KernelOccupancy) -> str:
    origin = report.block_size_from
    size = report.launch.block_size
    return str(size) if origin is BlockSource.GIVEN else f"{origin} {size}"


def _shared(report: KernelOccupancy) -> str:
    return f"{report.launch.smem:,}" + ("+?" if report.dynamic_smem is None else "")


def _spills(report: KernelOccupancy) -> str | Styled:
    stores = report.kernel.spill_stores
    return "?" if stores is None else Styled(f"{stores:,}", "red" if stores else "")


def _stack(report: KernelOccupancy) -> str:
    return "?" if report.kernel.stack is None else f"{report.kernel.stack:,}"


def _blocks(report: KernelOccupancy) -> str:
    return wording.doubt(report) + str(report.result.active_blocks)


def _occupancy(report: KernelOccupancy, bar_width: int, terse: bool) -> Styled:
    if report.verdict is Verdict.FAILS:
        return Styled(wording.VERDICTS[report.verdict], wording.VERDICT_STYLES[report.verdict])
    fraction = report.result.occupancy
    figure = wording.doubt(report) + percent(fraction) if terse else wording.occupancy(report)
    text = f"{bar(fraction, bar_width)} {figure:>5}" if bar_width else figure
    return Styled(text, wording.occupancy_style(fraction))


def _limiter(report: KernelOccupancy) -> str:
    names = wording.limiter_names(report.result.limiters) or "kernel's bounds"
    flagged = report.verdict in (Verdict.NEEDS_OPT_IN, Verdict.UNCERTAIN)
    return f"{names} ({wording.VERDICTS[report.verdict]})" if flagged else names


def _waves(report: KernelOccupancy) -> str:
    return f"{report.waves.waves:,.2f}" if report.waves else "-"


def _last_wave(report: KernelOccupancy) -> str:
    return percent(report.waves.last_wave_fill) if report.waves else "-"


def _cooperative(report: KernelOccupancy) -> str:
    return wording.doubt(report) + f"{report.max_cooperative_grid or 0:,}"
