"""The end of a pytest session: the summary of all launches, and the exit status."""

import io
from collections import Counter, defaultdict
from contextlib import redirect_stdout

import pytest

from gputool.views.page import show_page
from gputool.views.report import Medium
from gputool.views.run.files import ReportFiles
from gputool.views.run.summary import summary_report
from gputool_core.checks import Status
from gputool_core.emulator.report.summary import Summary
from gputool_core.quantities import counted
from gputool_core.triton_runs.journal import Journal

Report = pytest.TestReport | pytest.CollectReport

# What became of a test that gputool could not finish, by the kind of its finding.
_STOPS = {"limit": ("T", "out of time or memory"), "unsupported": ("U", "not emulated")}


def attach(report: Report, summary: Summary) -> None:
    """As text, which xdist can send."""
    if summary.launches or summary.findings or summary.suppressed or summary.notes:
        vars(report)["gputool_summary"] = summary.to_json().decode()


def _summary_of(report: Report) -> Summary | None:
    text = vars(report).get("gputool_summary")
    return Summary.from_json(text.encode()) if text else None


def _stop_of(report: Report) -> tuple[str, str] | None:
    summary = _summary_of(report) if report.failed else None
    if not summary or summary.status is not Status.UNDECIDED:
        return None
    kinds = (tally.finding.kind for tally in summary.findings.values())
    return next((_STOPS[kind] for kind in kinds if kind in _STOPS), None)


class Totals:
    def __init__(self, journal: Journal, files: ReportFiles) -> None:
        self._journal, self._files = journal, files
        self._summary = Summary(journal.settings.policy)
        self._launches = Counter[str]()  # By test.
        self._tests = defaultdict[str, list[str]](list)  # By outcome.
        self._has_run = False

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if summary := _summary_of(report):
            self._summary.merge(summary)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if summary := _summary_of(report):
            self._summary.merge(summary)
            self._launches[report.nodeid] += summary.launches
        if stop := _stop_of(report):
            self._tests[stop[1]].append(report.nodeid)
        elif report.when == "call" and report.passed:
            self._tests["passed"].append(report.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: Report) -> tuple[str, str, str] | None:
        stop = _stop_of(report)
        return ("failed", stop[0], stop[1].upper()) if stop else None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = session.config
        self._has_run = not (hasattr(config, "workerinput") or config.option.collectonly)
        if not self._has_run:
            return
        self._summary.merge(self._journal.new_summary())
        self._files.write(self._summary, summary_report(self._summary))
        if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            session.exitstatus = self._summary.exit_status(session.exitstatus)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._has_run:
            return
        report = summary_report(self._summary)
        tests = self._test_lines(is_verbose=terminalreporter.verbosity > 0)
        with redirect_stdout(io.StringIO()) as page:
            show_page(
                [*report.page(Medium.SCREEN), tests, [f"warning: {w}" for w in report.warnings]]
            )
        terminalreporter.section("gputool")
        terminalreporter.line(page.getvalue().strip("\n"))

    def _test_lines(self, *, is_verbose: bool) -> list[str]:
        passed = self._tests["passed"]
        idle = [test for test in passed if not self._launches[test]]
        lines = [f"{counted(len(passed) - len(idle), 'test')} passed with every launch checked."]
        if idle:
            ending = ":" if is_verbose else ". -v lists them."
            lines.append(f"{counted(len(idle), 'test')} passed and launched no kernel{ending}")
            lines += [f"  {test}" for test in idle if is_verbose]
        for _, outcome in _STOPS.values():
            if tests := self._tests[outcome]:
                lines.append(f"{counted(len(tests), 'test')} stopped, {outcome}:")
                lines += [f"  {test}" for test in tests]
        return lines
