"""TMA's descriptor: its rules, its 128 bytes, and what a copy through it does. Needs no numba."""

from gputool_core.tensormap.findings import Finding, TensorMapError
from gputool_core.tensormap.tensor_map import TensorMap

__all__ = ["Finding", "TensorMap", "TensorMapError"]
