"""Runs a PTX kernel on the CPU, and finds its out-of-bounds accesses, races and hangs."""

from gputool_core.emulator.arguments import ArrayArgument, TensorMapArgument
from gputool_core.emulator.device.allocations import Allocation
from gputool_core.emulator.device.device import EmulatedDevice
from gputool_core.emulator.device.modules import LoadedModule
from gputool_core.emulator.device.streams import Event, Stream
from gputool_core.emulator.result import (
    Finding,
    KernelError,
    LineProfile,
    RunResult,
    UnsupportedError,
)
from gputool_core.emulator.run import run_kernel

__all__ = [
    "Allocation",
    "ArrayArgument",
    "EmulatedDevice",
    "Event",
    "Finding",
    "KernelError",
    "LineProfile",
    "LoadedModule",
    "RunResult",
    "Stream",
    "TensorMapArgument",
    "UnsupportedError",
    "run_kernel",
]
