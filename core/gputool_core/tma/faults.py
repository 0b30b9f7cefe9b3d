"""What ends a kernel on a GPU."""

from gputool_core.errors import GputoolError


class DeviceFault(GputoolError):
    """`kind` is `misaligned_address`, `illegal_instruction` or `launch_failure`."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message

    def __str__(self) -> str:
        return self.message
