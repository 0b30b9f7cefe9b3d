"""Runs a Triton program's launches in the emulator. Neither Triton nor torch is imported here."""

from gputool_core.triton_runs.emulation import NotEmulatedError, TritonEmulation, TritonLaunch
from gputool_core.triton_runs.hooks import emulate_triton
from gputool_core.triton_runs.tensors import NumpyTensor

__all__ = ["NotEmulatedError", "NumpyTensor", "TritonEmulation", "TritonLaunch", "emulate_triton"]
