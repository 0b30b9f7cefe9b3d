"""One launch: what it printed, its findings with their source lines, and the verdict."""

from collections.abc import Iterator, Sequence

from gputool.views.page import Heading, Section
from gputool.views.report import CsvRows, Medium, Report, csv_rows
from gputool.views.run import json, profile
from gputool.views.run.findings import (
    describe,
    finding_sections,
    unconfirmed_section,
    unused_suppression_warnings,
    verdict,
)
from gputool.views.source import SourceFiles
from gputool_core.emulator.report.kinds import KINDS
from gputool_core.emulator.report.summary import Summary
from gputool_core.emulator.result import RunResult
from gputool_core.quantities import counted, shape_text


def run_report(
    result: RunResult, summary: Summary, ptx_path: str | None, warnings: Sequence[str] = ()
) -> Report:
    """`result` has the findings that count and the gates' verdicts; `summary` is of it alone."""
    faults = [finding for finding in result.findings if finding.severity != "note"]
    notes = [finding.message for finding in result.findings if finding.severity == "note"]

    def page(medium: Medium) -> Iterator[Section]:
        sources = SourceFiles(ptx_path)
        yield [Heading(title(result))]
        yield result.output.splitlines()
        yield from finding_sections(faults, sources, medium)
        if result.lines is not None:
            yield from profile.sections(result.lines, sources, medium)
        yield [
            *(f"{note[0].upper()}{note[1:]}." for note in notes),
            verdict(faults, counted(result.instructions, "instruction"), summary),
        ]
        yield unconfirmed_section(result.unconfirmed)

    def csv() -> CsvRows:
        if result.lines:
            records = list(map(json.line_record, result.lines))
            return csv_rows(records, [name for name in records[0] if name != "worst_access"])
        return json.finding_rows(faults)

    return Report(
        page,
        lambda: json.run_record(result, result.findings) | json.suppression_record(summary),
        csv,
        result.findings,
        warnings=[*warnings, *unused_suppression_warnings(summary)],
        describe=describe,
        undecided="",
        rules=KINDS,
        source=ptx_path,
    )


def title(result: RunResult) -> str:
    grid, block = (shape_text(_trimmed(shape)) for shape in (result.grid, result.block))
    return f"{result.kernel} on {result.device}: grid {grid}, block {block}"


def _trimmed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return _trimmed(shape[:-1]) if len(shape) > 1 and shape[-1] == 1 else shape
