"""Texture and surface objects. The rules are those of `cudaCreateTextureObject`'s manual page."""

from enum import IntEnum, IntFlag
from typing import NamedTuple

import numpy as np

from gputool_core.cuda_runs.arrays import ArrayFlag, CudaArray, Format, geometry_of
from gputool_core.cuda_runs.calls import Call, Pointer, serves
from gputool_core.cuda_runs.errors import Code, CudaError, invalid
from gputool_core.cuda_runs.facts import PITCH_ALIGNMENT, TEXTURE_PITCH_ALIGNMENT
from gputool_core.cuda_runs.structs import c_enum, struct
from gputool_core.cuda_runs.transfers import Extent, Rows, checked_side
from gputool_core.emulator.isa.texture_objects import (
    Addressing,
    Channel,
    Geometry,
    Tag,
    TextureObject,
)
from gputool_core.emulator.native.structs import size_of

# An array's handle lies where a pointer does, and linear memory's size where a width does.
_RUNTIME_RESOURCE = struct(
    "cudaResourceDesc",
    "int resType; pointer res.pitch2D.devPtr; cudaChannelFormatDesc res.pitch2D.desc; "
    "size_t res.pitch2D.width res.pitch2D.height res.pitch2D.pitchInBytes",
)
_DRIVER_RESOURCE = struct(
    "CUDA_RESOURCE_DESC",
    "int resType; pointer res.pitch2D.devPtr; int res.pitch2D.format res.pitch2D.numChannels; "
    "size_t res.pitch2D.width res.pitch2D.height res.pitch2D.pitchInBytes",
)
# A float is declared by its bits.
_MIPMAPS = "maxAnisotropy mipmapFilterMode mipmapLevelBias minMipmapLevelClamp maxMipmapLevelClamp"
_RUNTIME_SAMPLING = struct(
    "cudaTextureDesc",
    "int addressMode[3] filterMode readMode sRGB; unsigned borderColor[4]; "
    f"int normalizedCoords {_MIPMAPS} disableTrilinearOptimization seamlessCubemap",
)
_DRIVER_SAMPLING = struct(
    "CUDA_TEXTURE_DESC", f"int addressMode[3] filterMode flags {_MIPMAPS}; unsigned borderColor[4]"
)


@c_enum("cudaResourceType")
class ResourceType(IntEnum):
    Array = 0
    MipmappedArray = 1
    Linear = 2
    Pitch2D = 3


@c_enum("CU_TRSF_")
class SamplingFlag(IntFlag):
    READ_AS_INTEGER = 1
    NORMALIZED_COORDINATES = 2
    SRGB = 16
    SEAMLESS_CUBEMAP = 64


class _Resource(NamedTuple):
    texel: Format
    geometry: Geometry
    rows: Rows
    extent: Extent
    array: CudaArray | None = None
    is_linear: bool = False


class _Sampling(NamedTuple):
    modes: tuple[int, ...] = (Addressing.BORDER,) * 3
    border: tuple[int, ...] = (0,) * 4
    filters: bool = False
    flags: int = SamplingFlag.READ_AS_INTEGER


def _read_resource(call: Call, address: int) -> _Resource:
    layout = _DRIVER_RESOURCE if call.is_driver else _RUNTIME_RESOURCE
    given = call.host.read_struct(layout, address)
    kind, start, *texel, width, height, pitch = (getattr(given, f[0]) for f in layout._fields_)
    if kind == ResourceType.Array:
        array = call.process.handles.get(start, CudaArray)
        geometry, rows = geometry_of(*array.given, array.flags), array.rows((0, 0), array.extent)
        return _Resource(array.format, geometry, rows, array.extent, array)
    if kind == ResourceType.MipmappedArray:
        raise call.refusal("with mipmaps")
    if kind not in (ResourceType.Linear, ResourceType.Pitch2D):
        raise invalid(f"the resource's type is {kind}")
    format_ = Format.of_driver(*texel) if call.is_driver else Format.of_runtime(*texel)
    if is_linear := kind == ResourceType.Linear:
        rows, extent = Rows(start), Extent(width // format_.size * format_.size)
    else:
        rows, extent = Rows(start, pitch), Extent(width * format_.size, height)
    if start % PITCH_ALIGNMENT or rows.pitch % TEXTURE_PITCH_ALIGNMENT or not extent.size:
        needs = f"multiples of {PITCH_ALIGNMENT} and {TEXTURE_PITCH_ALIGNMENT}"
        raise invalid(f"the texture is empty, or its address and its pitch are not {needs}")
    checked_side(call, rows, extent, "texture", on_device=True)
    geometry = Geometry.LINE if is_linear else Geometry.PLANE
    return _Resource(format_, geometry, rows, extent, is_linear=is_linear)


def _read_sampling(call: Call, address: int, resource: _Resource) -> _Sampling:
    given = call.host.read_struct(
        _DRIVER_SAMPLING if call.is_driver else _RUNTIME_SAMPLING, address
    )
    flags = getattr(given, "flags", 0)
    if not call.is_driver:
        settings = not given.readMode, given.normalizedCoords, given.sRGB, given.seamlessCubemap
        flags = sum(flag for flag, is_set in zip(SamplingFlag, settings, strict=True) if is_set)
    is_seamless = flags & SamplingFlag.SEAMLESS_CUBEMAP and resource.geometry >= Geometry.CUBE
    if flags & SamplingFlag.SRGB or (is_seamless and given.filterMode):
        raise call.refusal("with sRGB, or with filtering across a cube's faces,")
    if resource.is_linear:
        return _Sampling(flags=flags & SamplingFlag.READ_AS_INTEGER)
    modes = list(given.addressMode)
    if not set(modes) <= set(Addressing) or given.filterMode not in (0, 1):
        raise invalid(f"the address modes are {modes}, and the filter mode {given.filterMode}")
    if not flags & SamplingFlag.NORMALIZED_COORDINATES:
        modes = [mode if mode == Addressing.BORDER else Addressing.CLAMP for mode in modes]
    return _Sampling(tuple(modes), tuple(given.borderColor), bool(given.filterMode), flags)


def _create(call: Call, out: int, tag: Tag, resource: _Resource, sampling: _Sampling) -> None:
    texel, rows, extent = resource.texel, resource.rows, resource.extent
    may_normalize = texel.channel is not Channel.FLOAT and texel.bits < 32
    normalizes = may_normalize and not sampling.flags & SamplingFlag.READ_AS_INTEGER
    if sampling.filters and not normalizes and texel.channel is not Channel.FLOAT:
        fix = "read it as normalized floats, or filter by points"
        raise CudaError(Code.InvalidFilterSetting, "integers cannot be filtered linearly", fix)
    words = np.zeros(size_of(TextureObject), np.uint8)
    made = TextureObject(words.ctypes.data)
    made.tag, made.geometry, made.start = tag, resource.geometry, rows.address
    made.channel, made.channels, made.channel_bytes = texel.channel, texel.channels, texel.bits // 8
    made.has_normalized_coordinates = bool(sampling.flags & SamplingFlag.NORMALIZED_COORDINATES)
    made.normalizes_values, made.filters = normalizes, sampling.filters
    for field, values in (
        (made.sizes, (extent.width // texel.size, extent.height, extent.depth)),
        (made.strides, (texel.size, rows.pitch, rows.slice_pitch)),
        (made.addressing, sampling.modes),
        (made.border, sampling.border),
    ):
        for index, value in enumerate(values):
            field[index] = value
    device = call.process.device
    allocation = device.allocate(len(words), name=f"the {tag.name.lower()} from {call.origin}")
    device.write(allocation, words)
    call.process.texture_objects[allocation.address] = allocation
    call.set_word(out, allocation.address)


@serves("cudaCreateTextureObject cuTexObjectCreate")
def create_texture(
    call: Call, out: Pointer, resource: Pointer, sampling: Pointer, view: Pointer
) -> None:
    if view:
        raise call.refusal("with a resource view")
    source = _read_resource(call, resource)
    _create(call, out, Tag.TEXTURE, source, _read_sampling(call, sampling, source))


@serves("cudaCreateSurfaceObject cuSurfObjectCreate")
def create_surface(call: Call, out: Pointer, resource: Pointer) -> None:
    source = _read_resource(call, resource)
    if not source.array:
        raise invalid("a surface must be made of a CUDA array")
    if not source.array.flags & ArrayFlag.SurfaceLoadStore:
        message = f"{source.array.block.allocation.name} was made without cudaArraySurfaceLoadStore"
        call.warn("api-error", message, "give it that flag")
    _create(call, out, Tag.SURFACE, source, _Sampling())


@serves("cudaDestroyTextureObject cudaDestroySurfaceObject cuTexObjectDestroy cuSurfObjectDestroy")
def destroy(call: Call, handle: Pointer) -> None:
    """Launches that were issued before may still use it."""
    process, origin = call.process, call.origin
    if allocation := process.texture_objects.pop(handle, None):
        process.queue.add(lambda: process.device.free(allocation, by=origin))
    elif handle:
        raise invalid("the object was destroyed, or never made")
