"""What a run raises. A kernel's own faults are findings, and raise only on request."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gputool_core.errors import GputoolError

if TYPE_CHECKING:
    from gputool_core.emulator.result import RunResult


class _RunError(GputoolError):
    def __init__(self, message: str, result: RunResult) -> None:
        super().__init__(message)
        self.result = result


class KernelError(_RunError):
    """A run found errors. The message lists them, and `result` has all that was found."""


class UnsupportedError(_RunError):
    """A run reached what is not emulated, or a limit. `result` has what was found until then."""
