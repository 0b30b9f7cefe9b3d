"""One row per kernel and device."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from pathlib import PurePath

from gputool.terminal.output import screen_width
from gputool.views.occupancy import labels
from gputool.views.page import Bullet
from gputool.views.table import Column, Styled, Table, bar, figure
from gputool_core.occupancy.advice import percent
from gputool_core.occupancy.obstacles import LaunchStatus
from gputool_core.resources.kernel import RegisterSource
from gputool_core.resources.kernel_occupancy import BlockSource, KernelOccupancy
from gputool_core.resources.register_caps import cap_in_force

Cell = Callable[[KernelOccupancy], str | Styled]

# For ever narrower screens: the bar's width, and whether headings and ranges are cut short.
_LAYOUTS = ((10, False), (5, False), (5, True), (0, True))


def summary_table(rows: Sequence[KernelOccupancy], among: Sequence[KernelOccupancy]) -> Table:
    """Columns that would read the same for all of `among` are left to the lines around it."""
    width = screen_width()
    for bar_width, terse in _LAYOUTS:
        table = _table(rows, among, bar_width, terse)
        if width is None or table.least_width <= width:
            break
    return table


def _table(
    rows: Sequence[KernelOccupancy], among: Sequence[KernelOccupancy], bar_width: int, terse: bool
) -> Table:
    def varies(cell: Cell) -> bool:
        return len({cell(row) for row in among}) > 1

    names = dict(zip(rows, labels.kernel_labels(rows), strict=True))
    # Where a kernel came from matters only if there are several files, or namesakes in one.
    namesakes = len({(row.kernel.name, _device(row)) for row in among}) < len(among)
    origin: Callable[[KernelOccupancy], str] = _place if namesakes else _file
    if all(row.request.configuration for row in among):  # Triton names its folders by hashes.
        alike = Counter((row.kernel.name, _device(row), row.request.configuration) for row in among)
        origin = partial(_configuration, alike=alike)
    folder = _common_folder({origin(row) for row in among})
    has_spills = any(row.kernel.spills is not None for row in rows)
    has_stack = not has_spills and any(row.kernel.stack for row in rows)
    has_grid = any(row.request.grid for row in rows)
    has_tmem = any(row.kernel.tensor_memory.allocates for row in rows)
    origin_column = Column("Config" if isinstance(origin, partial) else "From", folds=True)
    shown: list[tuple[Column, Cell, bool]] = [
        (Column("Kernel", folds=True), names.__getitem__, not _one_kernel(among)),
        (origin_column, lambda row: origin(row).removeprefix(folder), varies(origin)),
        (Column("Device"), _device, varies(_device)),
        (Column("Block", numeric=True), _block, True),
        (Column("Regs", numeric=True), labels.registers, True),
        (Column("Shared", numeric=True), _shared, True),
        (Column("Spills", numeric=True), _spills, has_spills),
        (Column("Stack", numeric=True), lambda row: figure(row.kernel.stack), has_stack),
        (Column("Tmem", numeric=True), lambda r: figure(r.kernel.tensor_memory.columns), has_tmem),
        (Column("Blocks" if terse else "Blocks/SM", numeric=True), _blocks, True),
        (Column("Occupancy"), lambda row: _occupancy(row, bar_width, terse), True),
        (Column("Limiter", folds=True), _limiter, True),
        (Column("Waves", numeric=True), _waves, has_grid),
        (Column("Last", numeric=True), _last_wave, has_grid),
        (Column("Co-op", numeric=True), _cooperative, has_grid),
    ]
    cells = [cell for _, cell, wanted in shown if wanted]
    columns = [column for column, _, wanted in shown if wanted]
    return Table(columns, [[cell(row) for cell in cells] for row in rows])


def heading(rows: Sequence[KernelOccupancy]) -> str:
    devices = {labels.device_name(row.device) for row in rows}
    place = devices.pop() if len(devices) == 1 else f"{len(devices)} devices"
    if _one_kernel(rows):
        return f"{labels.signature(rows[0])} on {place}"
    return f"{len({row.kernel.name for row in rows}):,} kernels on {place}"


def register_legend(rows: Sequence[KernelOccupancy]) -> str:
    sources = {labels.register_source(r.kernel): r.kernel.register_usage.source for r in rows}
    binaries = [text for text, source in sources.items() if source is RegisterSource.BINARY]
    texts = [text for text in sources if text not in binaries[1:]]
    if binaries[1:]:
        texts[texts.index(binaries[0])] = (
            f"from binaries built by {len(binaries)} versions of ptxas"
        )
    return f"Registers: {'; '.join(texts)}."


def legend(rows: Sequence[KernelOccupancy]) -> Iterator[str]:
    yield register_legend(rows)
    origins = dict.fromkeys(row.block_size_from for row in rows)
    phrases = (
        ("" if origin is BlockSource.GIVEN else f"{origin} = ") + labels.BLOCK_SOURCES[origin]
        for origin in origins
    )
    yield f"Block: {'; '.join(phrases)}."
    if any(row.dynamic_smem is None for row in rows):
        yield "Shared: bytes per block; +? is dynamic memory of unknown size."
    else:
        yield "Shared: bytes per block."
    if any(row.kernel.spills is not None for row in rows):
        counts = any(row.kernel.spill_instructions for row in rows)
        ops = " A cubin gives only ops, the instructions that store or load them." if counts else ""
        yield f"Spills: bytes stored per thread, callees included.{ops}"
    elif any(row.kernel.stack for row in rows):
        yield "Stack: bytes per thread, of spills and local arrays; this binary does not say which."
    elif rows[0].kernel.source is not None:
        yield "Spills: unknown."
    if any(row.kernel.tensor_memory.allocates for row in rows):
        yield "Tmem: columns of tensor memory per block."
    if any(row.request.grid for row in rows):
        yield "Last: how full the last wave is. Co-op: the largest cooperative grid."


def troubles(rows: Sequence[KernelOccupancy]) -> Iterator[Bullet]:
    """For the kernels that spill or do not simply fit, the cause and the cure, each said once."""
    subjects: dict[str, list[str]] = {}
    for row, subject in zip(rows, labels.subjects(rows), strict=True):
        if row.status is LaunchStatus.FAILS:
            text = " ".join([f"cannot launch: {row.failure}.", *row.advice])
        elif row.status is LaunchStatus.NEEDS_OPT_IN:
            text = f"must opt in. {row.advice[0]}"
        elif not row.kernel.spills or not row.tried_advice:
            continue
        else:
            text = f"spills under {cap_in_force(row.kernel) or 'no cap'}. {row.tried_advice}"
        subjects.setdefault(text, []).append(subject)
    return (Bullet(f"{labels.some(names)} {text}") for text, names in subjects.items())


def _common_folder(paths: set[str]) -> str:
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    shared = takewhile(lambda names: len(set(names)) == 1, levels)
    return "".join(f"{names[0]}/" for names in shared)


def _one_kernel(rows: Sequence[KernelOccupancy]) -> bool:
    return len({row.kernel.name for row in rows}) == 1


def _file(row: KernelOccupancy) -> str:
    return row.kernel.source or ""


def _configuration(row: KernelOccupancy, alike: Counter[tuple[str, str, str | None]]) -> str:
    """The start of the folder's name is added only where nothing else differs."""
    text = str(row.request.configuration)
    is_unique = alike[row.kernel.name, _device(row), text] == 1
    return text if is_unique else f"{text} ({PurePath(_place(row)).parent.name[:6]})"


def _place(row: KernelOccupancy) -> str:
    return row.kernel.location or _file(row)


def _device(row: KernelOccupancy) -> str:
    device, arch = row.device, row.kernel.arch
    if arch.number != device.arch.number:
        return f"{device.name} ({arch} code)"
    return device.name if device.gpu else str(arch)


def _block(row: KernelOccupancy) -> str:
    origin, size = row.block_size_from, row.launch.block_size
    return str(size) if origin is BlockSource.GIVEN else f"{origin} {size}"


def _shared(row: KernelOccupancy) -> str:
    is_partial = row.dynamic_smem is None or not row.kernel.static_smem_is_known
    return f"{row.launch.smem:,}" + ("+?" if is_partial else "")


def _spills(row: KernelOccupancy) -> str | Styled:
    if instructions := row.kernel.spill_instructions:
        return Styled(f"{instructions:,} ops", "red")
    return labels.spills(row.kernel.spill_stores)


def _blocks(row: KernelOccupancy) -> str:
    return labels.inexact_mark(row) + str(row.result.active_blocks)


def _occupancy(row: KernelOccupancy, bar_width: int, terse: bool) -> Styled:
    if row.status is LaunchStatus.FAILS:
        return Styled(labels.STATUSES[row.status], labels.STATUS_STYLES[row.status])
    fraction = row.result.occupancy
    figure = labels.inexact_mark(row) + percent(fraction) if terse else labels.occupancy(row)
    text = f"{bar(fraction, bar_width)} {figure:>5}" if bar_width else figure
    return Styled(text, labels.occupancy_style(fraction))


def _limiter(row: KernelOccupancy) -> str:
    names = labels.limiter_names(row.result.limiters) or "see below"
    flagged = row.status in (LaunchStatus.NEEDS_OPT_IN, LaunchStatus.UNCERTAIN)
    return f"{names} ({labels.STATUSES[row.status]})" if flagged else names


def _waves(row: KernelOccupancy) -> str:
    return f"{row.waves.waves:,.2f}" if row.waves else "-"


def _last_wave(row: KernelOccupancy) -> str:
    return percent(row.waves.last_wave_fill) if row.waves else "-"


def _cooperative(row: KernelOccupancy) -> str:
    return labels.whole_gpu_mark(row) + f"{row.max_cooperative_grid or 0:,}"
