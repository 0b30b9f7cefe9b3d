"""Raw memory access for kernels. Nothing here checks a bound, and nothing needs alignment.

Addresses are plain integers, so a kernel is compiled once for every dtype and counts no
references. Take the address only of a kernel's argument: numba frees a local array after its last
use by name.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

Words = Any  # A pointer to int64.

_BYTE, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_CHUNK = ir.VectorType(_WORD, 2)
_WIDEST_STORE = 64


def _operation(result: Any, *parameters: Any) -> Callable[[Any], Any]:
    """Make a function that emits LLVM code, given a builder and values, callable from kernels."""

    def define(emit: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(builder, *values)
            return context.get_dummy_value() if result is types.void else value

        typers = {
            1: lambda context, a: (result(*parameters), generate),
            2: lambda context, a, b: (result(*parameters), generate),
            3: lambda context, a, b, c: (result(*parameters), generate),
            4: lambda context, a, b, c, d: (result(*parameters), generate),
        }
        return intrinsic(typers[len(parameters)])

    return define


def _load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


@intrinsic  # type: ignore[untyped-decorator]
def address_of(typing_context: Any, buffer: Any) -> Any:
    """The address of an array's first byte, or of a bytes object's."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(buffer)(context, builder, values[0]).data, _WORD)

    return types.int64(buffer), generate


def _pointer_maker(element: Any, kind: Any) -> Any:
    define = _operation(types.CPointer(element), types.int64)
    return define(lambda builder, address: builder.inttoptr(address, kind.as_pointer()))


words_at = _pointer_maker(types.int64, _WORD)
bytes_at = _pointer_maker(types.uint8, _BYTE)


def _reader(bits: int) -> Any:
    define = _operation(types.int64, types.int64)
    return define(lambda builder, at: builder.zext(_load(builder, at, ir.IntType(bits)), _WORD))


def _writer(bits: int) -> Any:
    define = _operation(types.void, types.int64, types.int64)
    return define(
        lambda builder, at, word: _store(builder, at, builder.trunc(word, ir.IntType(bits)))
    )


read16, read32, read64 = map(_reader, (16, 32, 64))
write16, write32, write64 = map(_writer, (16, 32, 64))


@_operation(types.void, types.int64, types.int64)
def move_chunk(builder: Any, target: Any, source: Any) -> None:
    """Copy 16 bytes as one vector."""
    _store(builder, target, _load(builder, source, _CHUNK))


def _swizzling_mover(size: int) -> Any:
    """Copies `size` bytes, so that the chunk at `source + i` lands at `base + (offset + i ^ mask)`.

    `offset` is a multiple of `size`. Chunks trade places in registers, as one wide store beats
    several narrow ones.
    """
    piece = min(size, _WIDEST_STORE)
    words, starts = piece // 8, range(0, size, piece)

    def emit(builder: Any, base: Any, offset: Any, source: Any, mask: Any) -> None:
        kind = ir.VectorType(_WORD, words)
        vectors = [_load(builder, builder.add(source, _WORD(at)), kind) for at in starts]
        for at, vector in zip(starts, vectors, strict=True):
            for bit in (bit for bit in (16, 32) if bit < piece):
                order = [word ^ bit // 8 for word in range(words)]
                swapped = builder.shuffle_vector(
                    vector, vector, ir.Constant(ir.VectorType(_INT, words), order)
                )
                swaps = builder.icmp_unsigned("!=", builder.and_(mask, _WORD(bit)), _WORD(0))
                vector = builder.select(swaps, swapped, vector)
            place = builder.xor(builder.add(offset, _WORD(at)), builder.and_(mask, _WORD(-piece)))
            _store(builder, builder.add(base, place), vector)

    return _operation(types.void, *[types.int64] * 4)(emit)


move32, move64, move128 = map(_swizzling_mover, (32, 64, 128))


@_operation(types.void, types.int64, types.int64, types.int64)
def convert_chunk(builder: Any, address: Any, rounds: Any, flushes: Any) -> None:
    """On four f32 values in place, if asked: flush subnormals, then round to tf32."""
    lanes = ir.VectorType(_INT, 4)

    def each(value: int) -> Any:
        return ir.Constant(lanes, [value] * 4)

    def where(wanted: Any, lanes_to_change: Any, changed: Any, bits: Any) -> Any:
        is_wanted = builder.icmp_unsigned("!=", wanted, _WORD(0))
        return builder.select(is_wanted, builder.select(lanes_to_change, changed, bits), bits)

    bits = _load(builder, address, lanes)
    exponent = builder.and_(bits, each(0x7F80_0000))
    subnormal = builder.icmp_unsigned("==", exponent, each(0))
    bits = where(flushes, subnormal, builder.and_(bits, each(0x8000_0000)), bits)
    # To nearest, ties to even, at 10 mantissa bits. `cvt.rna` differs: its ties go away from zero.
    is_odd = builder.and_(builder.lshr(bits, each(13)), each(1))
    rounded = builder.and_(builder.add(builder.add(bits, each(0xFFF)), is_odd), each(~0x1FFF))
    finite = builder.icmp_unsigned("!=", exponent, each(0x7F80_0000))
    _store(builder, address, where(rounds, finite, rounded, bits))


@_operation(types.void, types.int64)
def prefetch(builder: Any, address: Any) -> None:
    """Ask for a cache line. Any address will do: a prefetch never faults."""
    pointer = builder.inttoptr(address, _BYTE.as_pointer())
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, _INT, _INT, _INT])
    function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], signature)
    builder.call(function, [pointer, _INT(0), _INT(3), _INT(1)])  # Read, keep close, data.
