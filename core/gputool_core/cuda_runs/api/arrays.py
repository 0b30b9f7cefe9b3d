"""Making and freeing CUDA arrays, and the copies that only they have."""

from math import prod
from typing import Annotated

from gputool_core.cuda_runs.api.copies import Copy, Direction
from gputool_core.cuda_runs.api.memory import EXTENT, release_block
from gputool_core.cuda_runs.arrays import CHANNEL_FORMAT, CudaArray, Format, geometry_of
from gputool_core.cuda_runs.calls import Call, Pointer, Size, Unsigned, serves
from gputool_core.cuda_runs.structs import Struct, struct
from gputool_core.cuda_runs.transfers import Extent, Rows

_DRIVER_2D = struct(
    "CUDA_ARRAY_DESCRIPTOR", "size_t Width Height; int Format; unsigned NumChannels"
)
_DRIVER_3D = struct(
    "CUDA_ARRAY3D_DESCRIPTOR", "size_t Width Height Depth; int Format; unsigned NumChannels Flags"
)


def _create(call: Call, out: int, texel: Format, sizes: tuple[int, int, int], flags: int) -> None:
    geometry_of(*sizes, flags)
    context = call.context
    block = call.process.blocks.allocate(texel.size * prod(filter(None, sizes)), call.origin)
    block.owner = context
    call.give(out, CudaArray(block, texel, sizes, flags))


def _read_format(call: Call, address: int) -> Format:
    return Format.of_runtime(call.host.read_struct(CHANNEL_FORMAT, address))


@serves("cudaMallocArray")
def allocate(
    call: Call, out: Pointer, texel: Pointer, width: Size, height: Size, flags: Unsigned
) -> None:
    _create(call, out, _read_format(call, texel), (width, height, 0), flags)


@serves("cudaMalloc3DArray")
def allocate_slices(
    call: Call, out: Pointer, texel: Pointer, extent: Annotated[Struct, EXTENT], flags: Unsigned
) -> None:
    _create(
        call, out, _read_format(call, texel), (extent.width, extent.height, extent.depth), flags
    )


@serves("cuArrayCreate_v2 cuArray3DCreate_v2")
def driver_allocate(call: Call, out: Pointer, description: Pointer) -> None:
    given = call.host.read_struct(_DRIVER_3D if "3D" in call.name else _DRIVER_2D, description)
    sizes = given.Width, given.Height, getattr(given, "Depth", 0)
    texel = Format.of_driver(given.Format, given.NumChannels)
    _create(call, out, texel, sizes, getattr(given, "Flags", 0))


@serves("cudaFreeArray cuArrayDestroy")
def free(call: Call, handle: Pointer) -> None:
    if handle or call.is_driver:
        array = call.process.handles.get(handle, CudaArray)
        call.synchronize_device()
        call.process.handles.remove(array)
        release_block(call, array.block)


@serves("cudaGetChannelDesc")
def format_of(call: Call, out: Pointer, array: CudaArray) -> None:
    call.host.write(out, array.format.in_runtime())


@serves("cudaArrayGetInfo")
def describe(call: Call, texel: Pointer, extent: Pointer, flags: Pointer, array: CudaArray) -> None:
    if texel:
        format_of(call, texel, array)
    if extent:
        call.host.write(extent, bytes(EXTENT(*array.given)))
    if flags:
        call.set_int(flags, array.flags)


@serves("cudaMemcpy2DToArray cudaMemcpy2DToArrayAsync")
def copy_rows_in(
    call: Call,
    array: CudaArray,
    x: Size,
    y: Size,
    source: Pointer,
    pitch: Size,
    width: Size,
    height: Size,
    direction: int,
    stream: Pointer,
) -> None:
    extent = Extent(width, height)
    Copy(array.rows((x, y), extent), Rows(source, pitch), extent, direction).issue(call, stream)


@serves("cudaMemcpy2DFromArray cudaMemcpy2DFromArrayAsync")
def copy_rows_out(
    call: Call,
    target: Pointer,
    pitch: Size,
    array: CudaArray,
    x: Size,
    y: Size,
    width: Size,
    height: Size,
    direction: int,
    stream: Pointer,
) -> None:
    extent = Extent(width, height)
    Copy(Rows(target, pitch), array.rows((x, y), extent), extent, direction).issue(call, stream)


@serves("cudaMemcpy2DArrayToArray")
def copy_rows_between(
    call: Call,
    target: CudaArray,
    to_x: Size,
    to_y: Size,
    source: CudaArray,
    x: Size,
    y: Size,
    width: Size,
    height: Size,
    direction: int,
) -> None:
    extent = Extent(width, height)
    sides = target.rows((to_x, to_y), extent), source.rows((x, y), extent)
    Copy(*sides, extent, direction).issue(call, 0)


def _from(array: CudaArray, x: int, y: int = 0) -> Rows:
    """These copies go on from row to row, so the array's end is their only bound."""
    return Rows(array.rows((x, y), Extent(0)).address)


@serves("cudaMemcpyToArray cudaMemcpyToArrayAsync")
def copy_in(
    call: Call,
    array: CudaArray,
    x: Size,
    y: Size,
    source: Pointer,
    size: Size,
    direction: int,
    stream: Pointer,
) -> None:
    Copy(_from(array, x, y), Rows(source), Extent(size), direction).issue(call, stream)


@serves("cudaMemcpyFromArray cudaMemcpyFromArrayAsync")
def copy_out(
    call: Call,
    target: Pointer,
    array: CudaArray,
    x: Size,
    y: Size,
    size: Size,
    direction: int,
    stream: Pointer,
) -> None:
    Copy(Rows(target), _from(array, x, y), Extent(size), direction).issue(call, stream)


@serves("cuMemcpyHtoA_v2 cuMemcpyHtoAAsync_v2 cuMemcpyDtoA_v2")
def driver_copy_in(
    call: Call, array: CudaArray, x: Size, source: Pointer, size: Size, stream: Pointer
) -> None:
    copy_in(call, array, x, 0, source, size, Direction.Default, stream)


@serves("cuMemcpyAtoH_v2 cuMemcpyAtoHAsync_v2 cuMemcpyAtoD_v2")
def driver_copy_out(
    call: Call, target: Pointer, array: CudaArray, x: Size, size: Size, stream: Pointer
) -> None:
    copy_out(call, target, array, x, 0, size, Direction.Default, stream)
