"""Tensor maps that are built on the device (PTX ISA, sections 9.7.9.28 and 9.7.13.16)."""

from gputool_core.emulator.ir.operands import Value
from gputool_core.emulator.ir.ops import Mode, Space, Trait
from gputool_core.emulator.isa.decoder import B32, B64, Decoder, Place
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.fences import ProxyFence
from gputool_core.emulator.isa.memory_ops import emit_access
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.events import Proxy
from gputool_core.emulator.machine.state import Effect, Warp
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.vectors import Vector
from gputool_core.tensormap.dtypes import DATA_TYPES
from gputool_core.tensormap.encoding import BitField, replaced_bits

# As `.elemtype` numbers them, which is not as the driver does.
_ELEMENT_TYPES = (
    *("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32_ftz", "f64", "bf16"),
    *("tf32", "tf32_ftz", "u4_align8", "u4_align16", "u6_align16"),
)
_FLAGS = {
    "rank": "rank",
    "interleave_layout": "interleave",
    "swizzle_mode": "swizzle",
    "swizzle_atomicity": "atom",
    "fill_mode": "fill",
}
_BY_AXIS = {"box_dim": "box", "global_dim": "dims", "element_stride": "element_strides"}


def _write_field(decoder: Decoder, place: Place, field: BitField, value: Value) -> None:
    """Load the word that holds the field, change it, and store it."""
    word, low = decoder.temporary(B32), field.low % 32
    place, mask = (
        place._replace(offset=place.offset + field.low // 32 * 4),
        (1 << field.bits) - 1 << low,
    )

    def merge(old: Vector, new: Vector) -> Vector:
        return old & ~mask | (new - field.bias).field(field.shift, 32) << low & mask

    emit_access(decoder, word.rows, place.reference(4))
    decoder.apply(merge, [word], [word, value], traits=Trait.MOVES_BITS, key=field)
    emit_access(decoder, word.rows, place.reference(4, Mode.WRITE))


@instruction("tensormap.replace.tile")
def _replace(decoder: Decoder) -> None:
    decoder.ignore("b1024", "b32", "b64")
    name = decoder.require("global_address", "global_stride", "elemtype", *_FLAGS, *_BY_AXIS)
    place, given = decoder.place(decoder.operand(0), decoder.space()), decoder.operands[-1]
    axis = decoder.number(1) if len(decoder.operands) == 3 else 0
    if axis not in range(4 if name == "global_stride" else 5) or (
        name == "swizzle_mode" and given == 4
    ):
        decoder.refuse()
    values = {_FLAGS.get(name) or _BY_AXIS.get(name) or name.removeprefix("global_"): given}
    if name == "elemtype":
        if given not in range(len(_ELEMENT_TYPES)):
            decoder.refuse()
        data_type = DATA_TYPES[_ELEMENT_TYPES[decoder.number(1)]]
        values = {"type": data_type.code, "tf32": int(data_type.rounds_to_tf32)}
    for key, value in values.items():
        for field in replaced_bits(key, axis):
            _write_field(decoder, place, field, decoder.source(value, B64))


class Converge(Effect):
    traits: Trait = Trait.NEEDS_WARP

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        events.warp_converged(warp, True)


@instruction("tensormap.cp_fenceproxy")
def _copy_map(decoder: Decoder) -> None:
    """Each lane moves one word of the 128 bytes."""
    decoder.modifiers.clear()
    lanes = decoder.constant(tuple(range(0, 128, 4)))
    word = decoder.temporary(B32)
    decoder.emit(Converge())
    for index, space, mode in ((1, Space.SHARED, Mode.READ), (0, Space.GLOBAL, Mode.WRITE)):
        start = decoder.generic_address(decoder.operand(index), space)
        own = decoder.derive("offset", lambda at, more: at + more.resized(64), B64, start, lanes)
        memory = Place(own.rows, 0, Space.GENERIC).reference(4, mode | Mode.COLLECTIVE)
        emit_access(decoder, word.rows, memory, traits=Trait.NEEDS_WARP)
    decoder.emit(ProxyFence(proxy=Proxy.TENSOR_MAP_RELEASE))
