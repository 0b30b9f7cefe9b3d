"""Memory for the emulator's own records. It is zero, and is freed only when the launch ends."""

from gputool_core.emulator.native.routines import helper
from gputool_core.emulator.runtime.state import FULL, Machine

SLACK_BYTES = 256 << 20  # Mapped beyond the limit: more than one op can ask for.


@helper
def allocate(machine: Machine, size: int) -> int:
    address = machine.heap
    machine.heap = address + (size + 7 & -8)
    if machine.heap > machine.heap_limit:
        machine.status = FULL
    return address
