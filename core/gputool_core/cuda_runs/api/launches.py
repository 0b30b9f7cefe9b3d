"""Every way to launch a kernel."""

from ctypes import sizeof
from enum import IntEnum

from gputool_core.cuda_runs.calls import Call, Pointer, Size, Unsigned, serves
from gputool_core.cuda_runs.errors import Code, CudaError, invalid
from gputool_core.cuda_runs.graphs import NodeType
from gputool_core.cuda_runs.kernels import Kernel, LaunchShape
from gputool_core.cuda_runs.launching import kernel_work
from gputool_core.cuda_runs.streams import CudaStream
from gputool_core.cuda_runs.structs import DIM3, Dim3, c_enum, dim3, struct

_RUNTIME_CONFIGURATION = struct(
    "cudaLaunchConfig_t",
    "dim3 gridDim blockDim; size_t dynamicSmemBytes; pointer stream attrs; unsigned numAttrs",
)
_DRIVER_CONFIGURATION = struct(
    "CUlaunchConfig",
    "unsigned gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ sharedMemBytes; "
    "pointer hStream attrs; unsigned numAttrs",
)
_ATTRIBUTE = struct("cudaLaunchAttribute", "int id; char pad[4]; unsigned val[16]")
_MOST_ATTRIBUTES = 1024
_MOST_UNREAD_OUTPUT = 4096  # Launches' worth.


@c_enum("cudaLaunchAttribute")
class Attribute(IntEnum):
    """Those that are emulated. All but three change only a GPU's speed."""

    Ignore = 0
    AccessPolicyWindow = 1
    Cooperative = 2
    ClusterDimension = 4
    ClusterSchedulingPolicyPreference = 5
    ProgrammaticStreamSerialization = 6
    Priority = 8
    MemSyncDomainMap = 9
    MemSyncDomain = 10
    PreferredClusterDimension = 11
    PreferredSharedMemoryCarveout = 14


def _launch(
    call: Call,
    kernel: Kernel,
    shape: LaunchShape,
    stream: CudaStream,
    pointers: int,
    extra: int = 0,
) -> None:
    work = kernel_work(call, kernel, shape, pointers, extra)
    call.process.streams.submit(stream, NodeType.Kernel, work)
    call.thread.drops_result = False
    if len(call.process.output) > _MOST_UNREAD_OUTPUT:
        call.flush_output()


@serves("__cudaPushCallConfiguration", uses_gpu=False)
def push_configuration(call: Call, grid: Dim3, block: Dim3, smem: Size, stream: Pointer) -> None:
    call.thread.configurations.append((LaunchShape(grid, block, smem), stream))


@serves("__cudaPopCallConfiguration", uses_gpu=False)
def pop_configuration(
    call: Call, grid: Pointer, block: Pointer, smem: Pointer, stream: Pointer
) -> None:
    if not call.thread.configurations:
        raise CudaError(Code.MissingConfiguration, "a kernel is called without <<<...>>>")
    shape, handle = call.thread.configurations.pop()
    call.host.write(grid, bytes(DIM3(*shape.grid)))
    call.host.write(block, bytes(DIM3(*shape.block)))
    call.set_word(smem, shape.dynamic_smem)
    call.set_word(stream, handle)
    call.thread.drops_result = True


@serves("__cudaGetKernel", uses_gpu=False)
def handle_for_launches(call: Call, handle: Pointer, function: Pointer) -> None:
    """nvcc's code keeps it for good, so it must outlast `cudaDeviceReset`."""
    call.set_word(handle, function)


@serves("cudaLaunchKernel __cudaLaunchKernel cudaLaunchCooperativeKernel")
def launch(
    call: Call,
    kernel: Kernel,
    grid: Dim3,
    block: Dim3,
    pointers: Pointer,
    smem: Size,
    stream: CudaStream,
) -> None:
    shape = LaunchShape(grid, block, smem, is_cooperative="Cooperative" in call.export.name)
    _launch(call, kernel, shape, stream, pointers)


@serves("cuLaunchKernel cuLaunchCooperativeKernel")
def driver_launch(
    call: Call,
    kernel: Kernel,
    grid_x: Unsigned,
    grid_y: Unsigned,
    grid_z: Unsigned,
    block_x: Unsigned,
    block_y: Unsigned,
    block_z: Unsigned,
    smem: Unsigned,
    stream: CudaStream,
    pointers: Pointer,
    extra: Pointer,
) -> None:
    is_cooperative = "Cooperative" in call.export.name
    sizes = (grid_x, grid_y, grid_z), (block_x, block_y, block_z), smem
    shape = LaunchShape(*sizes, is_cooperative=is_cooperative)
    _launch(call, kernel, shape, stream, pointers, 0 if is_cooperative else extra)


@serves("cudaLaunchKernelExC")
def launch_with_attributes(
    call: Call, configuration: Pointer, kernel: Kernel, pointers: Pointer
) -> None:
    driver_launch_with_attributes(call, configuration, kernel, pointers, 0)


@serves("cuLaunchKernelEx")
def driver_launch_with_attributes(
    call: Call, configuration: Pointer, kernel: Kernel, pointers: Pointer, extra: Pointer
) -> None:
    shape, stream = read_configuration(call, configuration)
    _launch(call, kernel, shape, call.stream(stream), pointers, extra)


def read_configuration(call: Call, address: int) -> tuple[LaunchShape, int]:
    """The shape, and the stream's handle."""
    if call.is_driver:
        given = call.host.read_struct(_DRIVER_CONFIGURATION, address)
        grid = given.gridDimX, given.gridDimY, given.gridDimZ
        block = given.blockDimX, given.blockDimY, given.blockDimZ
        shape, stream = LaunchShape(grid, block, given.sharedMemBytes), given.hStream
    else:
        given = call.host.read_struct(_RUNTIME_CONFIGURATION, address)
        shape = LaunchShape(dim3(given.gridDim), dim3(given.blockDim), given.dynamicSmemBytes)
        stream = given.stream
    if given.numAttrs > _MOST_ATTRIBUTES:
        raise invalid(f"the launch has {given.numAttrs:,} attributes")
    for number in range(given.numAttrs):
        attribute = call.host.read_struct(_ATTRIBUTE, given.attrs + number * sizeof(_ATTRIBUTE))
        x, y, z = attribute.val[:3]
        if attribute.id == Attribute.Cooperative:
            shape = shape._replace(is_cooperative=bool(x))
        elif attribute.id == Attribute.ProgrammaticStreamSerialization:
            shape = shape._replace(is_dependent=bool(x))
        elif attribute.id == Attribute.ClusterDimension:
            shape = shape._replace(cluster=(x, y, z) if x or y or z else None)
        elif attribute.id not in list(Attribute):
            raise call.refusal(f"with launch attribute {attribute.id}")
    return shape, stream
