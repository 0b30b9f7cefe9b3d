"""What a check reports: the rule, what is wrong, and what to change."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from gputool_core.errors import GputoolError


@dataclass(frozen=True, slots=True)
class Finding:
    rule: str
    severity: Literal["error", "warning"]
    message: str
    fix: str

    def __str__(self) -> str:
        return f"{self.message}; {self.fix}"


class TensorMapError(GputoolError, ValueError):
    """The fields make no valid descriptor. `findings` holds every broken rule."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


def error(rule: str, message: str, fix: str) -> Finding:
    return Finding(rule, "error", message, fix)


def warning(rule: str, message: str, fix: str) -> Finding:
    return Finding(rule, "warning", message, fix)


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def commas(numbers: Iterable[int]) -> str:
    """A list as the command line takes it."""
    return ",".join(map(str, numbers))


def either(choices: Iterable[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last
