"""`suld.b` and `sust.b` (PTX ISA, section 9.7.11): an address is worked out, and then accessed."""

from enum import IntEnum, auto
from typing import Any

from gputool_core.emulator.ir.operands import Control, Results, Value
from gputool_core.emulator.ir.ops import Mode, Space
from gputool_core.emulator.isa.decoder import B64, Decoder, Place
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.loads_and_stores import access_shape, packed_rows, result_values
from gputool_core.emulator.isa.memory_ops import Load, Store, load_in_parts, store_in_parts
from gputool_core.emulator.isa.moves import unpack
from gputool_core.emulator.isa.texture_objects import ObjectOp, Tag, object_of, take_target
from gputool_core.emulator.machine.faults import Cause, halt
from gputool_core.emulator.machine.registers import lane_word, row, set_lane_word
from gputool_core.emulator.machine.state import Warp
from gputool_core.emulator.native.lanes import each_lane, fill, nonzero
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.system import sign_extended

_OUTSIDE = Cause(
    "out-of-bounds",
    "{op} is at byte {x} of row {y} of slice {z}, outside {handle:address}",
    "guard it, and count x in bytes",
)


class Boundary(IntEnum):
    TRAP = 0
    CLAMP = auto()
    ZERO = auto()


class SurfaceAddress(ObjectOp):
    """It is null for an access that is left out."""

    address: Results
    x: Control  # In bytes.
    y: Control
    z: Control
    size: int
    boundary: Boundary

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        for lane in each_lane(lanes):
            if not (surface := object_of(warp, self, lane)):
                return
            x = sign_extended(row(warp, self.x)[lane])
            y = sign_extended(row(warp, self.y)[lane])
            z = sign_extended(row(warp, self.z)[lane])
            column = max(min(x, surface.sizes[0] * surface.strides[0] - self.size), 0)
            line, layer = max(min(y, surface.sizes[1] - 1), 0), max(min(z, surface.sizes[2] - 1), 0)
            address = surface.texel_address(0, line, layer) + column
            if (column != x or line != y or layer != z) and self.boundary != Boundary.CLAMP:
                address = 0
                if self.boundary == Boundary.TRAP:
                    handle = lane_word(warp, self.handle, lane)
                    halt(warp, self, 1 << lane, _OUTSIDE(x=x, y=y, z=z, handle=handle))
                    return
            set_lane_word(warp, self.address, lane, address)


class SurfaceLoad(Load):
    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        inside = lanes & nonzero(row(warp, self.memory.high))
        load_in_parts(self, warp, inside)
        for value in self.values:
            fill(row(warp, value), lanes & ~inside, 0)


class SurfaceStore(Store):
    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        store_in_parts(self, warp, lanes & nonzero(row(warp, self.memory.high)))


@instruction("suld.b", "sust.b")
def _surface(decoder: Decoder) -> None:
    is_load = decoder.opcode == "suld"
    decoder.ignore("ca", "cg", "cs", "cv", "wb", "wt")
    target = take_target(decoder, int(is_load), Tag.SURFACE)
    (length, kind, whole), address = access_shape(decoder), decoder.temporary(B64).rows
    x, y, *z = (*decoder.rows(target.coordinates), decoder.row(0))
    boundary = Boundary[decoder.require("trap", "clamp", "zero").upper()]
    fields: dict[str, Any] = target.fields | {"x": x, "y": y, "z": z[0] if z[1:] else target.layer}
    decoder.emit(SurfaceAddress(**fields, address=address, size=whole.size, boundary=boundary))
    # Like a texture, a surface is not kept coherent with what its own launch writes.
    mode = Mode.NONCOHERENT if is_load else Mode.WRITE
    memory = Place(address, 0, Space.GLOBAL).reference(whole.size, mode)
    if not is_load:
        decoder.emit(SurfaceStore(values=packed_rows(decoder, 1, length, kind), memory=memory))
        return
    results, rows = result_values(decoder, length, kind)
    loaded = Value(rows, whole) if rows else decoder.temporary(whole)
    decoder.emit(SurfaceLoad(values=loaded.rows, memory=memory))
    if not rows:
        unpack(decoder, results, loaded)
