"""`tex` and `tld4` (PTX ISA, section 9.7.10), by "Texture Fetching" in the CUDA Programming Guide.

Each lane reads up to eight texels, one after another, by the path that loads take.
"""

from typing import Annotated

from gputool_core.emulator.ir.flow import row_set
from gputool_core.emulator.ir.operands import Control, Controls, Results, Rows
from gputool_core.emulator.ir.ops import Mode, Space, Trait
from gputool_core.emulator.isa.decoder import B32, B64, Decoder, Place
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.matrices import Element, element_type
from gputool_core.emulator.isa.texture_objects import (
    AXES,
    Addressing,
    Channel,
    Geometry,
    ObjectOp,
    Tag,
    TextureObject,
    object_of,
    take_target,
)
from gputool_core.emulator.machine.accesses import Reference, announce_read, select_lanes
from gputool_core.emulator.machine.faults import halt, unsupported
from gputool_core.emulator.machine.registers import row, set_lane_word, set_unwritten, set_written
from gputool_core.emulator.machine.shadows import unwritten_bits
from gputool_core.emulator.machine.state import Effect, Warp
from gputool_core.emulator.native.lanes import each_lane, equal_to, first, last
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, Struct, size_of
from gputool_core.emulator.native.system import (
    as_bits,
    as_float,
    fill_bytes,
    low_bits,
    on_stack,
    read_bits,
    sign_extended,
    single_as_float,
    single_bits,
)
from gputool_core.ptx.operands import Group

_WEIGHT_BITS = 8  # Of the fraction between two texels.
_FARTHEST = 2.0**40  # In texels.
_BLENDS = -1
_GATHERED = 0x1023  # A digit for each corner, the lowest first: which of `tld4`'s results it is.
_NO_CHANNEL = unsupported("{op} uses channel {channel} of a texture that has {channels}")


class _Lanes(Struct):
    """Each array has an item for each lane, by axis or by result."""

    corners: Annotated[I64, 3 * 32]  # The first texel.
    fractions: Annotated[I64, 3 * 32]  # The next texel's weight.
    sums: Annotated[I64, 4 * 32]  # The bits of f64 values.
    results: Annotated[I64, 4 * 32]
    unwritten: Annotated[I64, 4]  # For each result, a set of lanes.


class Fetch(ObjectOp):
    traits: Trait = Trait.SETS_SHADOWS
    values: Results
    layer: Control
    coordinates: Controls
    offsets: Controls
    geometry: Geometry
    axes: int
    has_float_coordinates: bool
    gathered: int  # The channel that `tld4` takes of four texels, or `_BLENDS`.
    used: int = 0xF  # A bit for each result that may be read.
    address: Rows
    texels: tuple[Reference, ...]  # At that address, of 1 to 16 bytes.
    half: Element

    def without_unused(self, live: int) -> Effect:
        are_live = (bool(row_set([value]) & live) for value in self.values)
        return self.replace(used=sum(is_live << n for n, is_live in enumerate(are_live)))

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        lows, highs = row(warp, self.handle[0]), row(warp, self.handle[1])
        while lanes:
            lane = first(lanes)
            group = lanes & equal_to(lows, lows[lane]) & equal_to(highs, highs[lane])
            if not (texture := object_of(warp, self, lane)):
                return
            channel = last(self.used | 1) if self.gathered == _BLENDS else self.gathered
            if channel >= texture.channels:  # Nothing public says what it then holds.
                halt(warp, self, group, _NO_CHANNEL(channel=channel, channels=texture.channels))
                return
            _fetch(warp, self, texture, group)
            lanes &= ~group


def _floor(value: float) -> int:
    whole = int(min(max(value, -_FARTHEST), _FARTHEST))
    return whole - (float(whole) > value)


def _project(x: float, y: float, z: float) -> tuple[int, float, float]:
    """A direction's face of the cube, and where it meets that, from -1 to 1."""
    if abs(x) > abs(y) and abs(x) > abs(z):
        return int(x < 0), -z / x, -y / abs(x)
    if abs(y) > abs(z):
        return 2 + (y < 0), x / abs(y), z / y
    return 4 + (z < 0), x / z, -y / abs(z)


def _place(op: Fetch, texture: TextureObject, at: _Lanes, item: int, given: float) -> None:
    """`item` is 32 times the axis, plus the lane."""
    if texture.has_normalized_coordinates:
        given = single_as_float(single_bits(given * float(texture.sizes[item >> 5])))
    if texture.filters or op.gathered != _BLENDS:
        fixed = _floor((given - 0.5) * (1 << _WEIGHT_BITS) + 0.5)
        at.corners[item], at.fractions[item] = fixed >> _WEIGHT_BITS, fixed & low_bits(_WEIGHT_BITS)
    else:
        at.corners[item] = _floor(given)


@routine
def _locate(warp: Warp, op: Fetch, texture: TextureObject, at: _Lanes, lane: int) -> None:
    layer, given = row(warp, op.layer)[lane], op.coordinates
    if op.geometry >= Geometry.CUBE:
        face, s, t = _project(
            single_as_float(row(warp, given[0])[lane]),
            single_as_float(row(warp, given[1])[lane]),
            single_as_float(row(warp, given[2])[lane]),
        )
        scale = 0.5 if texture.has_normalized_coordinates else 0.5 * float(texture.sizes[0])
        _place(op, texture, at, lane, (s + 1) * scale)
        _place(op, texture, at, 32 + lane, (t + 1) * scale)
        at.corners[64 + lane] = 6 * min(layer, texture.sizes[2] // 6 - 1) + face
        return
    at.corners[64 + lane] = min(layer, texture.sizes[2] - 1)
    for axis in range(op.axes):
        word, item = row(warp, given[axis])[lane], 32 * axis + lane
        if op.has_float_coordinates:
            _place(op, texture, at, item, single_as_float(word))
        else:
            at.corners[item] = sign_extended(word)
        at.corners[item] += sign_extended(row(warp, op.offsets[axis])[lane])


def _addressed(texture: TextureObject, axis: int, index: int) -> int:
    """The texel that an index stands for, or -1 for the border."""
    size, mode = texture.sizes[axis], texture.addressing[axis]
    if 0 <= index < size:
        return index
    if mode == Addressing.CLAMP:
        return 0 if index < 0 else size - 1
    if mode == Addressing.BORDER:
        return -1
    index = (index % (2 * size) + 2 * size) % (2 * size)
    if index < size:
        return index
    return index - size if mode == Addressing.WRAP else 2 * size - 1 - index


def _channel_bits(op: Fetch, texture: TextureObject, stored: int) -> int:
    """What a result holds of it: an f32, or an integer of 32 bits."""
    bits = 8 * texture.channel_bytes
    if texture.channel == Channel.FLOAT:
        return stored if bits == 32 else single_bits(as_float(op.half.value(stored)))
    is_signed = texture.channel == Channel.SIGNED
    value = sign_extended(stored, bits) if is_signed else stored
    if texture.normalizes_values:
        return single_bits(max(float(value) / float(low_bits(bits - is_signed)), -1.0))
    return value


def _weight(op: Fetch, at: _Lanes, lane: int, corner: int) -> float:
    product = 1.0
    for axis in range(op.axes):
        fraction = float(at.fractions[32 * axis + lane]) / (1 << _WEIGHT_BITS)
        product *= fraction if corner >> axis & 1 else 1 - fraction
    return product


@routine
def _take(
    warp: Warp, op: Fetch, texture: TextureObject, at: _Lanes, lane: int, corner: int, address: int
) -> None:
    """Add one texel to a lane's results. With no address, it is the border."""
    region, size = warp.machine.access.region, texture.channel_bytes
    is_blended = texture.filters and op.gathered == _BLENDS
    weight = _weight(op, at, lane, corner) if is_blended else 1.0
    results = op.used if op.gathered == _BLENDS else 1 << (_GATHERED >> 4 * corner & 3)
    for result in each_lane(results):
        channel = result if op.gathered == _BLENDS else op.gathered
        bits, item = texture.border[channel], 32 * result + lane
        if address:
            start = address + channel * size
            bits = _channel_bits(op, texture, read_bits(region.data + start, size))
            at.unwritten[result] |= bool(unwritten_bits(region, start, size)) << lane
        if is_blended:
            at.sums[item] = as_bits(as_float(at.sums[item]) + weight * single_as_float(bits))
            bits = single_bits(as_float(at.sums[item]))
        at.results[item] = bits


@routine
def _read_corner(
    warp: Warp, op: Fetch, texture: TextureObject, at: _Lanes, lanes: int, corner: int
) -> None:
    access, inside = warp.machine.access, 0
    for lane in each_lane(lanes):
        if corner and op.gathered == _BLENDS and _weight(op, at, lane, corner) == 0:
            continue
        x = _addressed(texture, 0, at.corners[lane] + (corner & 1))
        y = _addressed(texture, 1, at.corners[32 + lane] + (corner >> 1 & 1))
        z = _addressed(texture, 2, at.corners[64 + lane] + (corner >> 2))
        if x | y | z < 0:
            _take(warp, op, texture, at, lane, corner, 0)
        else:
            set_lane_word(warp, op.address, lane, texture.texel_address(x, y, z))
            inside |= 1 << lane
    while inside:
        inside &= ~select_lanes(warp, op, op.texels[first(texture.strides[0])], inside)
        if access.lanes:
            announce_read(access)
        for lane in each_lane(access.lanes):
            _take(warp, op, texture, at, lane, corner, access.base + access.offsets[lane])


@routine
def _fetch(warp: Warp, op: Fetch, texture: TextureObject, lanes: int) -> None:
    at: _Lanes = on_stack(_Lanes, size_of(_Lanes) // 8)
    fill_bytes(at, 0, size_of(_Lanes))
    for lane in each_lane(lanes):
        _locate(warp, op, texture, at, lane)
    has_corners = op.gathered != _BLENDS or (texture.filters and op.has_float_coordinates)
    for corner in range(1 << op.axes if has_corners else 1):
        _read_corner(warp, op, texture, at, lanes, corner)
    for result in range(4):
        for lane in each_lane(lanes):
            row(warp, op.values[result])[lane] = at.results[32 * result + lane]
        set_written(warp, op.values[result], lanes)
        if at.unwritten[result]:
            set_unwritten(warp, op.values[result], at.unwritten[result], op.index, texture.filters)


@instruction("tex", "tld4")
def _texture(decoder: Decoder) -> None:
    gathered = "rgba".index(decoder.require(*"rgba")) if decoder.opcode == "tld4" else _BLENDS
    # No texture here has mipmaps, so each level is the base.
    levels = {"base": 2, "level": 3, "grad": 4}
    rest = decoder.operands[levels[decoder.take(*levels) or "base"] :]
    target = take_target(decoder, 1, Tag.TEXTURE)
    decoder.require("v4")
    decoder.type("suf", [32])
    kind, offsets = decoder.type("sf", [32]), [*(decoder.items(rest[0]) if rest else ()), 0, 0, 0]
    if rest[1:] or (rest and not isinstance(rest[0], Group)):
        decoder.refuse("comparing depths is not emulated")
    address = decoder.temporary(B64).rows
    place = Place(address, 0, Space.GLOBAL)
    if kind.kind == "f":
        decoder.unconfirmed.append("a texture's weights are rounded to the nearest 1/256")
    decoder.emit(
        Fetch(
            **target.fields,
            values=decoder.result_rows(decoder.items(decoder.operand(0), 4), B32),
            layer=target.layer,
            coordinates=decoder.rows(target.coordinates, kind),
            offsets=decoder.rows(offsets[:3]),
            geometry=target.geometry,
            axes=AXES[target.geometry],
            has_float_coordinates=kind.kind == "f",
            gathered=gathered,
            address=address,
            texels=tuple(place.reference(1 << n, Mode.NONCOHERENT) for n in range(5)),
            half=element_type("f16", 16),
        )
    )
