"""The one report that a command returns, and how each output format renders it."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from gputool.terminal import output
from gputool.terminal.options import Format
from gputool.terminal.output import json_text, report_error, show_text, warn
from gputool.terminal.status import ExitStatus
from gputool.views.page import Bullet, Section, show_page
from gputool.views.table import csv_text
from gputool_core.checks import CheckResult, Rule, Status, overall_status

_MOST_ERROR_LINES = 20
_EXIT_STATUSES = {
    Status.PASSED: ExitStatus.FINE,
    Status.FAILED: ExitStatus.ANSWER_IS_NO,
    Status.UNDECIDED: ExitStatus.BAD_INPUT,
}

CsvRows = tuple[Sequence[str], Iterable[Sequence[object]]]  # The headings, then the rows.


class Medium(Enum):
    """Where a page is read, which decides how many rows are worth showing."""

    SCREEN = auto()
    PIPE = auto()
    MARKDOWN = auto()


def check_line(result: CheckResult) -> str:
    """`subject on device: message; fix`, with whichever parts the result has."""
    subject = " on ".join(filter(None, (result.subject, result.device)))
    return f"{subject}: {result}" if subject else str(result)


def csv_rows(records: Sequence[Mapping[str, object]], headings: Sequence[str] = ()) -> CsvRows:
    """A row for each JSON object. Without headings, every field that is one value is a column."""
    fields = (pair for record in records for pair in record.items())
    nested = {name for name, value in fields if isinstance(value, list | tuple | dict)}
    headings = headings or [name for name in records[0] if name not in nested]
    return headings, [[record[name] for name in headings] for record in records]


@dataclass(frozen=True, slots=True)
class Report:
    """A command's result. Only the format that was asked for is ever built.

    Attributes:
        page: Builds the table and Markdown forms, which show the check results too.
        json: Builds the object, or its text in pieces if it is too large to hold.
        csv: Builds the headings and rows.
        checks: These alone decide the exit status.
        describe: Words one failed or undecided check for stderr.
        undecided: What comes before the first undecided check there.
        rules: What SARIF says of each check's rule.
        source: The input, where SARIF puts a check that has no place of its own.
        annotations: Builds SARIF's results and their texts, if not one for each check.
    """

    page: Callable[[Medium], Iterable[Section]]
    json: Callable[[], Mapping[str, object] | Iterable[str]]
    csv: Callable[[], CsvRows]
    checks: Sequence[CheckResult] = ()
    warnings: Sequence[str] = ()
    describe: Callable[[CheckResult], str] = check_line
    undecided: str = "the gate cannot decide. "
    rules: Mapping[str, Rule] = field(default_factory=dict)
    source: str | None = None
    annotations: Callable[[], Sequence[tuple[CheckResult, str]]] | None = None

    def json_pieces(self) -> Iterable[str]:
        content = self.json()
        return [json_text(content)] if isinstance(content, Mapping) else content

    def sarif(self) -> str:
        from gputool.views.sarif import sarif_text

        each = ((check, self.describe(check)) for check in self.checks)
        results = self.annotations() if self.annotations else list(each)
        return sarif_text(results, self.warnings, self.rules, self.source)


def show_report(report: Report, output_format: Format) -> ExitStatus:
    """Print the report. Return 1 if a check failed, else 2 if one is undecided, else 0."""
    if output_format is Format.JSON:
        for piece in report.json_pieces():
            show_text(piece)
    elif output_format is Format.CSV:
        show_text(csv_text(*report.csv()))
    elif output_format is Format.SARIF:
        show_text(report.sarif())
    elif output_format is Format.MARKDOWN:
        # Markdown is read far from stderr, so it repeats the warnings.
        warnings = [Bullet(f"Warning: {text}") for text in report.warnings]
        show_page([*report.page(Medium.MARKDOWN), warnings], markdown=True)
    else:
        show_page(report.page(Medium.SCREEN if sys.stdout.isatty() else Medium.PIPE))
    for text in report.warnings:
        warn(text)

    status = overall_status(report.checks)
    at_fault = [result for result in report.checks if result.status is status]
    if status is Status.UNDECIDED:
        more = f" ({len(at_fault) - 1:,} more)" if len(at_fault) > 1 else ""
        report_error(f"{report.undecided}{report.describe(at_fault[0])}{more}")
    elif status is Status.FAILED and not (output_format is Format.TABLE and output.is_one_stream()):
        # The page shows them, but a log may hold nothing but stderr.
        for result in at_fault[:_MOST_ERROR_LINES]:
            report_error(report.describe(result))
        if len(at_fault) > _MOST_ERROR_LINES:
            report_error(f"{len(at_fault) - _MOST_ERROR_LINES:,} more checks failed")
    return _EXIT_STATUSES[status]
