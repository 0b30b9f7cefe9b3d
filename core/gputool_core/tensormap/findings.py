"""What a check reports: the rule, what is wrong, and what to change."""

from collections.abc import Iterable

from gputool_core.checks import CheckResult, Status
from gputool_core.errors import GputoolError

Finding = CheckResult  # With `rule`, `severity`, `message` and `fix`.


class TensorMapError(GputoolError, ValueError):
    """The fields make no valid descriptor. `findings` holds every broken rule."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


def error(rule: str, message: str, fix: str) -> Finding:
    return Finding(rule, Status.FAILED, message, fix=fix)


def warning(rule: str, message: str, fix: str) -> Finding:
    return Finding(rule, Status.PASSED, message, fix=fix, is_warning=True)


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.failed]
