"""One launch: what it printed, its findings with their source lines, and the verdict."""

from collections.abc import Iterator

from gputool.terminal.options import Format
from gputool.views.page import Heading, Section
from gputool.views.report import Medium, Report
from gputool.views.run import json, profile
from gputool.views.run.advice import advice_sections
from gputool.views.run.findings import (
    describe,
    finding_sections,
    unconfirmed_section,
    unused_suppression_warnings,
    verdict,
)
from gputool.views.source import SourceFiles
from gputool_core.emulator.report.kinds import KINDS
from gputool_core.emulator.report.waste import most_waste
from gputool_core.emulator.result import RunResult
from gputool_core.quantities import counted, shape_text
from gputool_core.run_check.arguments import saved_path
from gputool_core.run_check.run import RunOutcome


def run_report(
    outcome: RunOutcome, ptx_path: str | None, saved_to: str | None, output_format: Format
) -> Report:
    result, summary = outcome.result, outcome.summary
    faults = [finding for finding in result.findings if finding.severity != "note"]

    def page(medium: Medium) -> Iterator[Section]:
        sources = SourceFiles(ptx_path)
        yield [Heading(title(result))]
        yield result.output.splitlines()
        yield from finding_sections(faults, sources, medium)
        if result.lines is not None:
            wastes = most_waste(summary.kernels.values())
            yield from advice_sections(wastes, sources, names_kernels=False)
            yield from profile.sections(result.lines, sources, medium)
        yield [*notes(outcome), verdict(faults, extent(outcome), summary)]
        yield unconfirmed_section(result.unconfirmed)

    def record() -> dict[str, object]:
        more: dict[str, object] = {
            "schedules": outcome.schedules,
            "unwritten_bytes": outcome.unwritten_bytes,
        }
        more |= {} if result.lines is None else json.advice_record(summary)
        return json.run_record(result, result.findings) | json.suppression_record(summary) | more

    warnings = [*outcome.warnings, *unused_suppression_warnings(summary)]
    warnings += [
        f"{saved_path(saved_to, name)} holds {counted(size, 'byte')} that the kernel never wrote"
        for name, size in outcome.unwritten_bytes.items()
        if saved_to
    ]
    if not result.checked_races and output_format in (Format.SARIF, Format.CSV):
        warnings.append("races were not looked for")  # The other formats have a place for that.
    return Report(
        page,
        record,
        lambda: json.csv_of(faults, result.lines or ()),
        result.findings,
        warnings,
        describe,
        undecided="",
        rules=KINDS,
        source=ptx_path,
    )


def title(result: RunResult) -> str:
    grid, block = (shape_text(_trimmed(shape)) for shape in (result.grid, result.block))
    return f"{result.kernel} on {result.device}: grid {grid}, block {block}"


def extent(outcome: RunOutcome) -> str:
    instructions = counted(outcome.result.instructions, "instruction")
    if outcome.schedules == 1:
        return instructions
    return f"{outcome.schedules:,} schedules, the first of {instructions}"


def notes(outcome: RunOutcome) -> Iterator[str]:
    """What the gates that passed say, and how much of each output was never written."""
    for finding in outcome.result.findings:
        if finding.severity == "note":
            yield f"{finding.message[0].upper()}{finding.message[1:]}."
    for name, size in outcome.unwritten_bytes.items():
        whole = outcome.arguments.arrays[name].nbytes
        part = "all" if size == whole else f"{size:,} of"
        yield f"Never written: {part} the {counted(whole, 'byte')} of argument {name}."


def _trimmed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return _trimmed(shape[:-1]) if len(shape) > 1 and shape[-1] == 1 else shape
