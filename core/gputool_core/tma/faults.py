"""What ends a kernel on a GPU, and what hangs it or corrupts its data without a word."""

from gputool_core.errors import GputoolError


class _KernelError(GputoolError):
    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message

    def __str__(self) -> str:
        return self.message


class DeviceFault(_KernelError):
    """`kind` is `misaligned_address`, `illegal_instruction` or `launch_failure`."""


class Hazard(_KernelError):
    """`kind` is `early_read`, `late_read`, `early_refill`, `deadlock` or `short_expect`."""
