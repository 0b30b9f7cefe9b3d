"""What a texture or surface object holds. Its handle is the address of this, in device memory."""

from enum import IntEnum, auto
from typing import Annotated, Any, NamedTuple

from gputool_core.emulator.ir.operands import Controls, Result
from gputool_core.emulator.isa.decoder import B32, B64, Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.machine.faults import Cause, Level, halt
from gputool_core.emulator.machine.regions import region_at
from gputool_core.emulator.machine.registers import lane_word, row
from gputool_core.emulator.machine.state import Effect, Warp
from gputool_core.emulator.machine.wording import Case
from gputool_core.emulator.native.lanes import each_lane
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, Struct, size_of
from gputool_core.ptx.operands import Address, Name, Operand


class Tag(IntEnum):
    """Unlikely words, so that other memory does not pass for an object."""

    TEXTURE = 0x7E87_0B1E_C700_0001
    SURFACE = auto()


class Channel(IntEnum):
    """As `cudaChannelFormatKind` numbers them."""

    SIGNED = 0
    UNSIGNED = auto()
    FLOAT = auto()


class Addressing(IntEnum):
    """As `cudaTextureAddressMode` numbers them."""

    WRAP = 0
    CLAMP = auto()
    MIRROR = auto()
    BORDER = auto()


class Geometry(IntEnum):
    LINE = 0
    PLANE = auto()
    VOLUME = auto()
    LINES = auto()
    PLANES = auto()
    CUBE = auto()
    CUBES = auto()


GEOMETRIES = dict(zip(("1d", "2d", "3d", "a1d", "a2d", "cube", "acube"), Geometry, strict=True))
AXES = dict(zip(Geometry, (1, 2, 3, 1, 2, 2, 2), strict=True))  # Of one layer or face.
LAYERED = (Geometry.LINES, Geometry.PLANES, Geometry.CUBES)


class TextureObject(Struct):
    tag: Tag
    geometry: Geometry
    start: int
    sizes: Annotated[I64, 3]  # In texels. The last counts slices, layers or faces.
    strides: Annotated[I64, 3]  # In bytes.
    channel: Channel
    channels: int
    channel_bytes: int
    addressing: Annotated[I64, 3]
    border: Annotated[I64, 4]  # The bits of each channel.
    has_normalized_coordinates: bool
    normalizes_values: bool
    filters: bool

    def texel_address(self, x: int, y: int, z: int) -> int:
        return self.start + x * self.strides[0] + y * self.strides[1] + z * self.strides[2]


def _other_geometry(case: Case) -> str:
    name = list(GEOMETRIES)[case["geometry"]]
    return f"{case.text('{op} is given {handle:address}')}, whose geometry is {name}"


def _review_missing(case: Case) -> Cause:
    return _NEEDS_HOST if case.wording.lacks_host else _NO_OBJECT


_NO_OBJECT = Cause(
    "out-of-bounds",
    "{op} is given {handle:address}, which is no object of its kind, or has been destroyed",
    review=_review_missing,
)
_NEEDS_HOST = Cause(
    "unsupported",
    "{op} needs a texture or a surface, which only the host's code can make",
    "run the whole program, with run-cuda",
    Level.UNDECIDED,
)
_OTHER_GEOMETRY = Cause(
    "unsupported", _other_geometry, level=Level.UNDECIDED, values=("handle", "geometry")
)


class ObjectOp(Effect):
    tag: Tag
    handle: Controls
    geometries: int  # A bit for each that it can be given.


@routine
def object_of(warp: Warp, op: ObjectOp, lane: int) -> TextureObject:
    """If the lane has none that suits the op, the run stops: null."""
    region = region_at(warp, op, handle := lane_word(warp, op.handle, lane))
    found = TextureObject(region.data + handle)
    is_whole = region.start == handle and region.end == handle + size_of(TextureObject)
    if not is_whole or found.tag != op.tag:
        halt(warp, op, 1 << lane, _NO_OBJECT(handle=handle))
    elif not op.geometries >> found.geometry & 1:
        halt(warp, op, 1 << lane, _OTHER_GEOMETRY(handle=handle, geometry=found.geometry))
    else:
        return found
    return TextureObject(0)


class Target(NamedTuple):
    fields: dict[str, Any]  # Those of an `ObjectOp`.
    geometry: Geometry
    layer: int  # A row; that of 0 if it has no layers.
    coordinates: tuple[Operand, ...]


def take_target(decoder: Decoder, index: int, tag: Tag) -> Target:
    """Decode the geometry, and `[handle, {layer, coordinates}]`."""
    geometry, operand = GEOMETRIES[decoder.require(*GEOMETRIES)], decoder.operand(index)
    if not isinstance(operand, Address) or not operand.base or len(operand.rest) != 1:
        decoder.refuse("it must be given an object, with no sampler apart")
    suits = 1 << geometry
    if geometry in (Geometry.LINE, Geometry.PLANE):  # A row is a plane whose height is 1.
        suits = 1 << Geometry.LINE | 1 << Geometry.PLANE
    elif geometry is Geometry.PLANES and tag is Tag.SURFACE:  # A cube's faces are its layers.
        suits |= 1 << Geometry.CUBE | 1 << Geometry.CUBES
    given, is_cube = decoder.items(operand.rest[0]), geometry >= Geometry.CUBE
    layer, *coordinates = given if geometry in LAYERED else (0, *given)
    if len(coordinates) < (count := AXES[geometry] + is_cube):
        decoder.refuse("it has too few coordinates")
    fields = {"tag": tag, "handle": decoder.source(operand.base, B64).rows, "geometries": suits}
    return Target(fields, geometry, decoder.row(layer), tuple(coordinates[:count]))


class QuerySize(ObjectOp):
    axis: int
    size: Result

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        for lane in each_lane(lanes):
            if found := object_of(warp, self, lane):
                row(warp, self.size)[lane] = found.sizes[self.axis]


@instruction("txq", "suq")
def _query(decoder: Decoder) -> None:
    decoder.ignore("b32")
    axis = ("width", "height", "depth").index(decoder.require("width", "height", "depth"))
    if not isinstance(operand := decoder.operand(1), Address) or not isinstance(operand.base, Name):
        decoder.refuse()
    decoder.emit(
        QuerySize(
            tag=Tag.TEXTURE if decoder.opcode == "txq" else Tag.SURFACE,
            handle=decoder.source(operand.base, B64).rows,
            geometries=sum(1 << shape for shape, axes in AXES.items() if axis < axes),
            axis=axis,
            size=decoder.result(decoder.operand(0), B32).rows[0],
        )
    )
