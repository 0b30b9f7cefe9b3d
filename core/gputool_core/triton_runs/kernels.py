"""A kernel that Triton has compiled, as the emulator needs it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gputool_core.devices import Device
from gputool_core.inputs.files import Input
from gputool_core.ptx.parser import parse_ptx
from gputool_core.ptx.syntax import PtxModule
from gputool_core.resources import KernelResources
from gputool_core.resources.find_kernels import find_kernels
from gputool_core.resources.kernel_occupancy import KernelOccupancy


@dataclass(frozen=True, eq=False)
class CompiledKernel:
    modules: Sequence[PtxModule]
    occupancy: KernelOccupancy
    constants: Mapping[str, str]


def read_kernel(cubin: Path, device: Device, constants: Mapping[str, str]) -> CompiledKernel:
    """Read a kernel from Triton's cache, where its PTX and metadata lie beside its cubin."""
    (variant,) = find_kernels([Input(str(cubin))], [], only_ptx=False).variants
    assert variant.metadata
    assert isinstance(variant.code, KernelResources)
    resources, request = variant.metadata.applied_to(variant.code)
    modules = parse_ptx(Input(str(cubin.with_suffix(".ptx"))).read())
    return CompiledKernel(modules, KernelOccupancy(resources, device, request), constants)
