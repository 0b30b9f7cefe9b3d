"""What kernels need, read from what compilers write, and the occupancy that follows."""

from gputool_core.resources.errors import (
    NoKernelError,
    PtxasError,
    TargetError,
    UnknownKernelError,
)
from gputool_core.resources.kernel import (
    KernelResources,
    Note,
    RegisterSource,
    RegisterUsage,
    Toolchain,
)
from gputool_core.resources.occupancy_from_ptx import OccupancyFromPtx

__all__ = [
    "KernelResources",
    "NoKernelError",
    "Note",
    "OccupancyFromPtx",
    "PtxasError",
    "RegisterSource",
    "RegisterUsage",
    "TargetError",
    "Toolchain",
    "UnknownKernelError",
]
