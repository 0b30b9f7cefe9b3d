"""The files that a run command writes beside its output."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gputool.terminal.output import save_text, warn
from gputool.views.report import Report
from gputool.views.run.lcov import lcov_text
from gputool_core.emulator.report.summary import Summary
from gputool_core.errors import OutputError
from gputool_core.files import FileKind, check_output

if TYPE_CHECKING:
    from gputool_core.run_check.run import RunOutcome

_REPORT = FileKind("a report of a run", rb'(?s)\W*"schema".{0,200}"launches"')
_SARIF = FileKind("a SARIF log", rb"(?s)\W*.{0,200}sarif")
_LCOV = FileKind("an lcov tracefile", rb"(TN|SF):")
_LAUNCHES = FileKind("a launch file", rb"(?s).*launch(\]\]| = \[\])")
_HTML = FileKind("a page that gputool wrote", rb'(?s).{0,200}"generator" content="gputool"')


class ReportFiles:
    """Checked on creation, so that a long run does not end in a path that cannot be written."""

    def __init__(
        self,
        *,
        report: str | None = None,
        sarif: str | None = None,
        coverage: str | None = None,
        html: str | None = None,
        launches: str | None = None,
        inputs: Sequence[str] = (),
    ) -> None:
        named = {_REPORT: report, _SARIF: sarif, _LCOV: coverage, _HTML: html, _LAUNCHES: launches}
        # The program under test may change the current folder.
        self._paths = {kind: Path(name).absolute() for kind, name in named.items() if name}
        self._inputs = [Path(name).absolute() for name in inputs]
        paths = [path.resolve() for path in self._paths.values()]
        for kind, path in self._paths.items():
            if not path.parent.is_dir() or path.is_dir():
                raise OutputError(f"cannot write {path}: name a file in a folder that exists")
            if paths.count(path.resolve()) > 1 and not path.is_char_device():
                raise OutputError(f"{path} is named for two outputs; give each its own file")
            check_output(path, self._inputs, kind)

    def write(
        self,
        summary: Summary,
        report: Report,
        outcome: "RunOutcome | None" = None,
        launches: str = "",
    ) -> None:
        """`outcome` is for `run`, whose page also shows its one launch. `launches` is TOML."""

        def page() -> str:
            from gputool.views.run.html import html_text

            return html_text(summary, report, outcome)

        texts: dict[FileKind, Callable[[], str]] = {
            _REPORT: lambda: "".join(report.json_pieces()),
            _SARIF: report.sarif,
            _LCOV: lambda: lcov_text(summary.coverage),
            _HTML: page,
            _LAUNCHES: lambda: launches,
        }
        for kind, path in self._paths.items():
            save_text(path, texts[kind](), self._inputs, kind)
        if _LCOV in self._paths and summary.launches and not summary.coverage:
            warn(f"{self._paths[_LCOV]} lists no lines; compile with -lineinfo")
