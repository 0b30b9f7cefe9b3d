"""Runs a PTX kernel on the CPU, and finds its out-of-bounds accesses, races and hangs."""

from gputool_core.emulator.arguments import ArrayArgument, TensorMapArgument
from gputool_core.emulator.errors import KernelError, UnsupportedError
from gputool_core.emulator.result import Finding, LineProfile, RunResult
from gputool_core.emulator.run import run_kernel

__all__ = [
    "ArrayArgument",
    "Finding",
    "KernelError",
    "LineProfile",
    "RunResult",
    "TensorMapArgument",
    "UnsupportedError",
    "run_kernel",
]
