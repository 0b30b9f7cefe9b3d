"""The one result of a check, whichever command or rule made it."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

__all__ = ["CheckResult", "Location", "Status", "overall_status"]


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    UNDECIDED = "undecided"  # What was skipped, estimated or not modelled. Never a pass.


class Location(NamedTuple):
    """A place in a source file, with its line in the PTX where that differs. Lines count from 1."""

    file: str | None
    line: int | None = None
    ptx_line: int | None = None


class Rule(NamedTuple):
    """What a rule is about, whatever its subject."""

    title: str
    description: str
    help: str


@dataclass(frozen=True, slots=True)
class CheckResult:
    """What one rule says of one subject.

    Attributes:
        rule: The rule's stable name, such as `max-registers` or `box-extent`.
        message: What was found, with the value and the limit, and no full stop.
        subject: What was judged: a kernel's name, a file or a workload.
        device: The GPU that it was judged for.
        locations: Where in the source, the main place first.
        fix: What to change.
        details: Further instances of the same fault.
        is_warning: The check passed, but found something that is probably not meant.
    """

    rule: str
    status: Status
    message: str
    _: KW_ONLY
    subject: str | None = None
    device: str | None = None
    locations: tuple[Location, ...] = ()
    fix: str | None = None
    details: tuple[str, ...] = ()
    is_warning: bool = False

    @property
    def failed(self) -> bool:
        return self.status is Status.FAILED

    @property
    def severity(self) -> Literal["error", "warning", "note"]:
        """`error` if it failed, `warning` if it is undecided or a warning, and else `note`."""
        if self.failed:
            return "error"
        return "warning" if self.is_warning or self.status is Status.UNDECIDED else "note"

    def __str__(self) -> str:
        return f"{self.message}; {self.fix}" if self.fix else self.message


def overall_status(results: Iterable[CheckResult]) -> Status:
    """Return FAILED if any result failed, else UNDECIDED if any is, else PASSED."""
    statuses = {result.status for result in results}
    return next((s for s in (Status.FAILED, Status.UNDECIDED) if s in statuses), Status.PASSED)
