"""Runs a Triton program's launches in the emulator. Triton is imported only when that starts."""

from gputool_core.triton_runs.emulation import TritonEmulation, TritonLaunch
from gputool_core.triton_runs.hooks import emulate_triton
from gputool_core.triton_runs.tensors import NumpyTensor

__all__ = ["NumpyTensor", "TritonEmulation", "TritonLaunch", "emulate_triton"]
