"""Emulates a pytest session, and gives each test what its launches found.

The process that runs a test attaches its summary to the test's report. pytest-xdist carries reports
to the controller, so one `Totals` adds them up with or without workers.
"""

import time
from collections.abc import Generator
from contextlib import ExitStack

import pytest

from gputool.pytest_plugin.totals import Totals, attach
from gputool.terminal.options import as_flag
from gputool.terminal.python_program import emulating_for, temporary_journal, variables_for_children
from gputool.terminal.run_options import read_policy
from gputool.views.run.files import ReportFiles
from gputool_core.emulator.report.summary import Summary
from gputool_core.emulator.result import finding_line
from gputool_core.errors import GputoolError, options_spelled_by
from gputool_core.triton_runs.hooks import check_triton
from gputool_core.triton_runs.journal import JournalledEmulation, settings_for


def _as_plugin_flag(name: str, value: object) -> str:
    return as_flag("gputool" if name == "arch" else f"gputool_{name}", value)


def start(config: pytest.Config) -> None:
    given, session = config.known_args_namespace, ExitStack()
    config.add_cleanup(session.close)
    session.enter_context(options_spelled_by(_as_plugin_flag))
    try:
        policy = read_policy(given.gputool_strict, given.gputool_suppress)
        settings = settings_for(
            given.gputool,
            not given.gputool_no_races,
            given.gputool_seed,
            given.gputool_timeout,
            given.gputool_autotune,
            policy,
        )
        inputs = [given.gputool_suppress] if given.gputool_suppress else []
        files = ReportFiles(
            sarif=given.gputool_sarif,
            coverage=given.gputool_coverage,
            html=given.gputool_html,
            inputs=inputs,
        )
        check_triton()
    except GputoolError as error:
        raise pytest.UsageError(f"--gputool: {error}") from None
    journal = session.enter_context(temporary_journal(settings))
    emulation = session.enter_context(emulating_for(journal))
    config.pluginmanager.register(Runner(emulation), "gputool-runner")
    config.pluginmanager.register(Totals(journal, files), "gputool-totals")


class Runner:
    def __init__(self, emulation: JournalledEmulation) -> None:
        self._emulation, self._journal = emulation, emulation.journal

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        """Only a test's children report to this journal: a worker of xdist has its own."""
        assert self._emulation.timeout
        deadline = time.monotonic() + self._emulation.timeout
        with pytest.MonkeyPatch.context() as changes:
            changes.setattr(self._emulation, "deadline", deadline)
            for name, value in variables_for_children(self._journal).items():
                changes.setenv(name, value)
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        summary = self._journal.new_summary()
        attach(report, summary)
        if not report.failed and (faults := _faults(summary)):
            # The test caught the error or skipped itself, or a child process or thread met it.
            report.outcome, report.longrepr = "failed", "\n".join(faults)
            vars(report).pop("wasxfail", None)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self,
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        attach(report, self._journal.new_summary())
        return report


def _faults(summary: Summary) -> list[str]:
    findings = (tally.finding for tally in summary.findings.values())
    return [finding_line(finding) for finding in findings if not finding.is_warning]
