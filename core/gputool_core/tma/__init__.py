"""A byte-exact emulator of the Tensor Memory Accelerator and its barriers."""

from gputool_core.tma.barrier import MBarrier
from gputool_core.tma.copies import load, load_many, load_multicast, store
from gputool_core.tma.faults import DeviceFault, Hazard

__all__ = ["DeviceFault", "Hazard", "MBarrier", "load", "load_many", "load_multicast", "store"]
