"""Staging runs as a report: first what carries over to a GPU, then the emulator's own speed."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from gputool.terminal.output import at_most
from gputool.views.page import Heading, Section, facts
from gputool.views.report import CsvRows, Medium, Report, check_line, csv_rows
from gputool.views.stage_bench import bank_map
from gputool.views.stage_bench.json import as_json, run_objects
from gputool.views.table import Column, Styled, Table, numeric
from gputool_core.checks import CheckResult
from gputool_core.quantities import commas, counted, shape_text, size_text
from gputool_core.stage_bench.bench import Run, WorkloadResult
from gputool_core.stage_bench.design import Design
from gputool_core.stage_bench.planning import TMA_ARCH

_READS = {"ldmatrix": "ldmatrix", "rows": "along rows", "columns": "down columns"}
_MEASURES = (
    "fewest conflicts",
    "fewest conflicts in the first tile",
    "fewest copies for 16 bytes",
    "smallest footprint",
    "fewest bytes moved",
    "fewest TMA copies",
)


def bench_report(results: Sequence[WorkloadResult], checks: Sequence[CheckResult]) -> Report:
    def page(_: Medium) -> Iterator[Section]:
        runs = [run for result in results for run in result.runs]
        for result in results:
            yield from _sections(result)
        yield _speed(runs)
        yield [_facts(("note", text) for text in _caveats(runs[0].design))]
        yield [Styled(f"Failed: {check_line(check)}", "bold red") for check in checks]

    return Report(page, lambda: as_json(results, not checks), lambda: _csv(results), checks)


def _csv(results: Sequence[WorkloadResult]) -> CsvRows:
    runs = run_objects(results)
    for run in runs:
        del run["mismatch"]
        run.update({name: shape_text(shape) for name, shape in run.items() if type(shape) is tuple})
    return csv_rows(runs)


def _sections(result: WorkloadResult) -> Iterator[Section]:
    design = result.recommended.design
    yield [Heading(f"{design.workload}; {design.elements.name}"), _facts(_setup(design))]
    yield [Heading(f"What carries over to {design.device.name}"), _gpu_table(result)]
    advice = [("left out", f"{name}: {reason}") for name, reason in result.left_out.items()]
    advice += [
        ("unconfirmed", f"{run.design.label}: {note}")
        for run in result.runs
        for note in run.design.unconfirmed
    ]
    advice += [
        ("elsewhere", f"{run.design.label}: {run.design.worst_tile}")
        for run in result.runs
        if run.design.worst_tile.cost.conflicts > run.design.banks.conflicts
    ]
    if len(result.runs) > 1:
        advice.insert(0, ("recommended", _recommendation(result)))
    yield [_facts(advice)] if advice else []
    yield bank_map.section([run.design for run in result.runs])
    yield from _descriptor_sections(design)


def _facts(entries: Iterable[tuple[str, str]]) -> Table:
    return facts((Styled(label, "dim"), text) for label, text in entries)


def _setup(design: Design) -> Iterator[tuple[str, str]]:
    config, n, k = design.config, design.block_shape[1], design.stage_shape[1]
    order = "" if config.is_row_major else ", column-major"
    left = f"{shape_text(design.stage_shape)} of the left operand{order}"
    yield "stages", f"{design.stages} deep: {left}, {k}x{n} of the right"
    if design.phases:
        yield "phases", f"{len(design.phases)}, each a data gradient of stride 1 with its own taps"
    if design.layout == "tma":
        modes = dict.fromkeys(feed.descriptor.mode for feed in design.feeds)
        yield "layout", f"tma, filled by {' and '.join(modes)} copies"
    else:
        device = design.device
        no_tma = f" ({device.name} has no TMA)" if device.arch.number < TMA_ARCH else ""
        copies = f"{design.vector_bytes}-byte vector copies"
        yield "layout", f"{design.layout}, filled by {copies}{no_tma}"
    tile = shape_text(design.tile_shape)
    yield "read", f"the left operand's first {tile} tile, {_READS[design.read]}"
    count = design.registers
    registers = f"{count} registers each" if count else "registers not counted"
    yield "block", f"{counted(design.block, 'thread')}, {registers}"


def _gpu_table(result: WorkloadResult) -> Table:
    cells: dict[str, Callable[[Run], str | Styled]] = {
        "Swizzle": lambda run: run.design.label,
        "Wavefronts": _wavefronts,
        "Shared": lambda run: f"{run.design.shared_bytes:,}",
        "Blocks/SM": _blocks,
        "Max depth": lambda run: str(run.design.max_stages),
        "Moved": lambda run: size_text(run.design.total_bytes),
        "Fill": lambda run: _share(run.fill_bytes / run.design.total_bytes),
        "Verified": lambda run: (
            Styled("yes", "green") if run.verified else Styled("NO", "bold red")
        ),
    }
    columns = [Column(name, numeric=name not in ("Swizzle", "Verified")) for name in cells]
    return Table(columns, [[cell(run) for cell in cells.values()] for run in result.runs])


def _blocks(run: Run) -> str:
    blocks = run.design.occupancy.active_blocks
    return str(blocks) if run.design.registers else f"{at_most()}{blocks}"


def _wavefronts(run: Run) -> Styled:
    cost = run.design.banks
    style = "red" if cost.conflicts else "green"
    return Styled(f"{cost.wavefronts} / {cost.ideal_wavefronts}", style)


def _descriptor_sections(design: Design) -> Iterator[Section]:
    if not design.matrix_descriptors:
        return
    instruction = design.matrix_descriptors[0].instruction
    entries = []
    for found in design.matrix_descriptors:
        if found.problem:
            entries.append((found.operand, f"none: {found.problem}"))
            continue
        _, leading, stride, _ = found.fields
        offsets = f"leading byte offset {leading}, stride byte offset {stride}"
        entries.append((found.operand, f"{found.encode():#018x}: {found.major}-major, {offsets}"))
        entries.append(("", f"its MMAs along K start at bytes {commas(found.k_starts)}"))
    if not all(found.problem for found in design.matrix_descriptors):
        aligned = max(design.config.swizzle.repeats_after, 16)
        entries.append(("to use", f"add (buffer + start) >> 4; align the buffer to {aligned}"))
    yield [Heading(f"{instruction} matrix descriptors for {design.title}"), _facts(entries)]


def _recommendation(result: WorkloadResult) -> str:
    """Name the measures up to the one that told the best from its nearest rival."""
    best = result.recommended.design
    others = (run.design for run in result.runs if run.design is not best)
    rival = min(others, key=lambda design: design.score)
    differs = [ours != theirs for ours, theirs in zip(best.score, rival.score, strict=True)]
    fewest = best.worst_tile.cost.conflicts
    conflicts = f"the fewest conflicts ({fewest})" if fewest else "no conflicts"
    if not any(differs):
        return f"{best.label}: {conflicts}; {rival.label} is as good"
    if differs[0]:
        return f"{best.label}: {conflicts}, where the next best has {rival.score[0]}"
    deciding = differs.index(True)
    figures = f"{best.score[deciding]:,}; {rival.label} has {rival.score[deciding]:,}"
    return f"{best.label}: {conflicts}, and then the {_MEASURES[deciding]} ({figures})"


def _speed(runs: Sequence[Run]) -> Section:
    speeds = numeric("Threads", "GB/s", "np.copyto GB/s", "Ratio")
    columns = [Column("Workload"), Column("Swizzle"), *speeds]
    rows = [
        [
            str(run.design.workload).split()[0],
            run.design.label,
            str(run.threads),
            f"{run.bytes_per_second / 1e9:.1f}",
            f"{run.bytes_per_second / run.copy_ratio / 1e9:.1f}",
            f"{run.copy_ratio:.2f}",
        ]
        for run in runs
    ]
    return [Heading("CPU speed of the emulator: no prediction of GPU time"), Table(columns, rows)]


def _caveats(design: Design) -> Iterator[str]:
    model = " The ldmatrix model is not confirmed on hardware." if design.read == "ldmatrix" else ""
    yield f"Wavefronts are the read's / the ideal.{model}"
    if design.needs_wide_transpose:
        yield "An operand lies across K; before sm_100, ldmatrix transposes only 16-bit elements."
    yield "The wavefronts of wgmma and tcgen05 operand reads are not modelled."
    yield "Shared is in bytes a block: both operands' stages and their barriers, no epilogue."


def _share(fraction: float) -> str:
    return "<0.1%" if 0 < fraction < 0.001 else f"{fraction:.1%}"
