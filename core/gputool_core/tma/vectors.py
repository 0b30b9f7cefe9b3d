"""The vector instructions with which kernels move and convert a tile's 16-byte chunks."""

from typing import Any

from llvmlite import ir

from gputool_core.jit.intrinsics import BYTE, INT, WORD, Operation, emit_load, emit_store, operation

_CHUNK = ir.VectorType(WORD, 2)
_WIDEST_STORE = 64


@operation
def move_chunk(builder: Any, target: Any, source: Any) -> None:
    """Copy 16 bytes as one vector."""
    emit_store(builder, target, emit_load(builder, source, _CHUNK))


@operation
def blend_chunk(builder: Any, target: Any, source: Any, inside: Any, fill: Any) -> None:
    """Write the first `inside` bytes of a chunk, 0 to 16, and then the fill. It reads all 16."""
    as_bytes = ir.VectorType(BYTE, 16)
    limit = _splat(builder, builder.trunc(inside, BYTE), 16)
    is_inside = builder.icmp_signed("<", ir.Constant(as_bytes, list(range(16))), limit)
    filler = builder.bitcast(_splat(builder, fill, 2), as_bytes)
    loaded = emit_load(builder, source, as_bytes)
    emit_store(builder, target, builder.select(is_inside, loaded, filler))


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, INT(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT, lanes)(None))


def _swizzling_mover(size: int) -> Operation:
    """Copies `size` bytes, so that the chunk at `source + i` lands at `base + (offset + i ^ mask)`.

    `offset` is a multiple of `size`. Chunks trade places in registers, as one wide store beats
    several narrow ones.
    """
    piece = min(size, _WIDEST_STORE)
    words, starts = piece // 8, range(0, size, piece)

    def emit(builder: Any, base: Any, offset: Any, source: Any, mask: Any) -> None:
        kind = ir.VectorType(WORD, words)
        vectors = [emit_load(builder, builder.add(source, WORD(at)), kind) for at in starts]
        for at, vector in zip(starts, vectors, strict=True):
            for bit in (bit for bit in (16, 32) if bit < piece):
                order = [word ^ bit // 8 for word in range(words)]
                swapped = builder.shuffle_vector(
                    vector, vector, ir.Constant(ir.VectorType(INT, words), order)
                )
                swaps = builder.icmp_unsigned("!=", builder.and_(mask, WORD(bit)), WORD(0))
                vector = builder.select(swaps, swapped, vector)
            place = builder.xor(builder.add(offset, WORD(at)), builder.and_(mask, WORD(-piece)))
            emit_store(builder, builder.add(base, place), vector)

    return operation(emit)


move32, move64, move128 = map(_swizzling_mover, (32, 64, 128))


@operation
def convert_chunk(builder: Any, address: Any, rounds: Any, flushes: Any) -> None:
    """On four f32 values in place, if asked: flush subnormals, then round to tf32."""
    lanes = ir.VectorType(INT, 4)

    def splat(value: int) -> Any:
        return ir.Constant(lanes, [value] * 4)

    def where(wanted: Any, lanes_to_change: Any, changed: Any, bits: Any) -> Any:
        is_wanted = builder.icmp_unsigned("!=", wanted, WORD(0))
        return builder.select(is_wanted, builder.select(lanes_to_change, changed, bits), bits)

    bits = emit_load(builder, address, lanes)
    exponent = builder.and_(bits, splat(0x7F80_0000))
    subnormal = builder.icmp_unsigned("==", exponent, splat(0))
    bits = where(flushes, subnormal, builder.and_(bits, splat(0x8000_0000)), bits)
    # To nearest, ties to even, at 10 mantissa bits. `cvt.rna` differs: its ties go away from zero.
    is_odd = builder.and_(builder.lshr(bits, splat(13)), splat(1))
    rounded = builder.and_(builder.add(builder.add(bits, splat(0xFFF)), is_odd), splat(~0x1FFF))
    finite = builder.icmp_unsigned("!=", exponent, splat(0x7F80_0000))
    emit_store(builder, address, where(rounds, finite, rounded, bits))
