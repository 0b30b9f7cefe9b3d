"""CUDA arrays, and the formats of texels. An array's rows and slices lie end to end."""

from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import NamedTuple

from gputool_core.cuda_runs.blocks import Block
from gputool_core.cuda_runs.errors import Code, CudaError, RefusalError, invalid, memory_error
from gputool_core.cuda_runs.handles import Handle
from gputool_core.cuda_runs.structs import Struct, c_enum, struct
from gputool_core.cuda_runs.transfers import Extent, Rows
from gputool_core.emulator.isa.texture_objects import Channel, Geometry

CHANNEL_FORMAT = struct("cudaChannelFormatDesc", "int x y z w f")
FACES = 6


@c_enum("CU_AD_FORMAT_")
class DriverFormat(IntEnum):
    UNSIGNED_INT8 = 1
    UNSIGNED_INT16 = 2
    UNSIGNED_INT32 = 3
    SIGNED_INT8 = 8
    SIGNED_INT16 = 9
    SIGNED_INT32 = 10
    HALF = 16
    FLOAT = 32


@c_enum("cudaArray")
class ArrayFlag(IntFlag):
    Layered = 1
    SurfaceLoadStore = 2
    Cubemap = 4
    TextureGather = 8


class Format(NamedTuple):
    channel: Channel
    bits: int  # Of each channel.
    channels: int

    @property
    def size(self) -> int:
        return self.channels * self.bits // 8

    @classmethod
    def of_runtime(cls, given: Struct) -> "Format":
        if not 0 <= given.f <= Channel.FLOAT:
            raise RefusalError(f"the channel format kind {given.f} is not emulated")
        widths = [given.x, given.y, given.z, given.w]
        count = sum(map(bool, widths))
        if widths[:count] != [given.x] * count:
            raise CudaError(Code.InvalidChannelDescriptor, f"the channels have {widths} bits")
        return cls(Channel(given.f), given.x, count).checked()

    @classmethod
    def of_driver(cls, number: int, channels: int) -> "Format":
        if number not in list(DriverFormat):
            raise RefusalError(f"the array format {number:#x} is not emulated")
        kind, _, bits = DriverFormat(number).name.partition("_INT")
        if bits:
            return cls(Channel[kind], int(bits), channels).checked()
        return cls(Channel.FLOAT, number, channels).checked()

    def checked(self) -> "Format":
        widths = (16, 32) if self.channel is Channel.FLOAT else (8, 16, 32)
        if self.bits not in widths or self.channels not in (1, 2, 4):
            message = f"a texel cannot have {self.channels} channels of {self.bits} bits"
            raise CudaError(Code.InvalidChannelDescriptor, message, "give it 1, 2 or 4 channels")
        return self

    def in_runtime(self) -> bytes:
        widths = [self.bits * (index < self.channels) for index in range(4)]
        return bytes(CHANNEL_FORMAT(*widths, self.channel))


def geometry_of(width: int, height: int, depth: int, flags: int) -> Geometry:
    """As the runtime's manual has it for `cudaMalloc3DArray`."""
    if flags & ~sum(ArrayFlag):
        raise RefusalError(f"an array with the flags {flags:#x} is not emulated")
    is_layered = flags & ArrayFlag.Layered
    if flags & ArrayFlag.Cubemap:
        is_whole = depth and not depth % FACES and (is_layered or depth == FACES)
        if width and width == height and is_whole:
            return Geometry.CUBES if is_layered else Geometry.CUBE
    elif width and is_layered and depth:
        return Geometry.PLANES if height else Geometry.LINES
    elif width and not is_layered and (height or not depth):
        return Geometry.VOLUME if depth else Geometry.PLANE if height else Geometry.LINE
    raise invalid(f"an array with the flags {flags:#x} cannot be {width} x {height} x {depth}")


@dataclass(eq=False)
class CudaArray(Handle):
    noun = "array"

    block: Block
    format: Format
    given: tuple[int, int, int]  # In texels, with 0 for an axis that it lacks.
    flags: int

    @property
    def extent(self) -> Extent:
        width, height, depth = self.given
        return Extent(width * self.format.size, height or 1, depth or 1)

    def rows(self, place: tuple[int, ...], part: Extent) -> Rows:
        """Of a part that starts at this byte, row and slice."""
        whole, (x, y, z) = self.extent, (*place, 0)[:3]
        if part.size and any(a + b > c for a, b, c in zip((x, y, z), part, whole, strict=True)):
            sizes, wanted = (" x ".join(map(str, box)) for box in (whole, part))
            where = f"{self.block.allocation.name} ({sizes} bytes)"
            raise memory_error("out-of-bounds", f"{wanted} bytes at {x, y, z} leave {where}")
        start = self.block.allocation.address + x + whole.width * (y + whole.height * z)
        return Rows(start, whole.width, whole.width * whole.height)
