"""What routines need of the processor and the C library. Nothing here checks a bound."""

import time
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir

from gputool_core.emulator.native.routines import Macro, operation, staged
from gputool_core.emulator.native.structs import I64, U8, U16, U32
from gputool_core.emulator.native.values import Word, call_c
from gputool_core.emulator.native.vectors import BYTE, DOUBLE, FALSE, FLOATS, INT, WORD, emit_call

_MONOTONIC = getattr(time, "CLOCK_MONOTONIC", 0)  # Windows has none, and runs no kernel.


def _c_function(name: str) -> Callable[..., int]:
    return operation(lambda builder, *words: call_c(builder, name, WORD, *words).value)


def _memory_intrinsic(builder: Any, name: str, *arguments: Any) -> None:
    prototype = ir.FunctionType(ir.VoidType(), [value.type for value in (*arguments, FALSE)])
    emit_call(builder, name, prototype, [*arguments, FALSE])


@operation
def move_bytes(builder: Any, target: Any, source: Any, size: Any) -> None:
    pointers = (builder.inttoptr(address, BYTE.as_pointer()) for address in (target, source))
    _memory_intrinsic(builder, "llvm.memmove.p0.p0.i64", *pointers, size)


@operation
def fill_bytes(builder: Any, target: Any, byte: Any, size: Any) -> None:
    pointer = builder.inttoptr(target, BYTE.as_pointer())
    _memory_intrinsic(builder, "llvm.memset.p0.i64", pointer, builder.trunc(byte, BYTE), size)


@operation
def prefetch(builder: Any, address: Any) -> None:
    values = [builder.inttoptr(address, BYTE.as_pointer()), INT(0), INT(3), INT(1)]
    prototype = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    emit_call(builder, "llvm.prefetch.p0", prototype, values)


calloc, free, _memcmp, _clock_gettime = map(
    _c_function, ("calloc", "free", "memcmp", "clock_gettime")
)
memory_fence = operation(lambda builder: builder.fence("seq_cst"))
swap = operation(
    lambda builder, address, word: builder.atomic_rmw(
        "xchg", builder.inttoptr(address, WORD.as_pointer()), word, "acq_rel"
    )
)


ROUNDINGS = {"rz": 0, "rn": 1, "rp": 2, "rm": 3}  # As C's FLT_ROUNDS numbers them.


def emit_set_rounding(builder: Any, mode: Any) -> None:
    prototype = ir.FunctionType(ir.VoidType(), [INT])
    emit_call(builder, "llvm.set.rounding", prototype, [builder.trunc(mode, INT)])


set_rounding = operation(emit_set_rounding)


def _swap_if_equal(bits: int) -> Callable[..., int]:
    def emit(builder: Any, address: Any, *words: Any) -> Any:
        kind = ir.IntType(bits)
        old, new = (builder.trunc(word, kind) for word in words)
        pair = builder.cmpxchg(builder.inttoptr(address, kind.as_pointer()), old, new, "seq_cst")
        return builder.extract_value(pair, 1)

    return operation(emit)


_swap16, _swap32, _swap64 = map(_swap_if_equal, (16, 32, 64))


def compare_and_swap(address: int, size: int, old: int, new: int) -> bool:
    if size == 2:
        return bool(_swap16(address, old, new))
    return bool(_swap32(address, old, new) if size == 4 else _swap64(address, old, new))


def _on_stack(compiler: Any, kind: Any, words: int) -> Word:
    place = compiler.on_stack(ir.ArrayType(WORD, words))
    place.align = 64 if words >= 16 else 8  # Rows are quicker at the start of a cache line.
    return Word(compiler.builder.ptrtoint(place, WORD), kind)


on_stack: Callable[[type, int], Any] = Macro(_on_stack)  # A pointer of that type to so many words.

# An f64 to and from the bits of an f64, and of an f32.
as_float = cast(Callable[[int], float], operation(lambda b, bits: b.bitcast(bits, DOUBLE)))
as_bits: Callable[[float], int] = staged(lambda b, value: b.bitcast(value, WORD))
single_as_float = cast(
    Callable[[int], float],
    operation(lambda b, bits: b.fpext(b.bitcast(b.trunc(bits, INT), FLOATS[32]), DOUBLE)),
)
single_bits: Callable[[float], int] = staged(
    lambda b, value: b.bitcast(b.fptrunc(value, FLOATS[32]), INT)
)


def bytes_differ(left: int, right: int, size: int) -> bool:
    return _memcmp(left, right, size) & 0xFFFFFFFF != 0


def nanoseconds() -> int:
    """As `time.monotonic_ns` counts."""
    now: I64 = on_stack(I64, 2)
    _clock_gettime(_MONOTONIC, now)
    return now[0] * 1_000_000_000 + now[1]


def lock(word: I64) -> None:
    while swap(word, 1):
        pass


def unlock(word: I64) -> None:
    swap(word, 0)


def read_bits(address: int, size: int) -> int:
    if size >= 4:
        return U32(address)[0] if size == 4 else I64(address)[0]
    return U16(address)[0] if size == 2 else U8(address)[0]


def write_bits(address: int, size: int, value: int) -> None:
    if size == 4:
        U32(address)[0] = value
    elif size == 8:
        I64(address)[0] = value
    elif size == 2:
        U16(address)[0] = value
    else:
        U8(address)[0] = value


def low_bits(count: int) -> int:
    """A mask of 0 to 64 bits."""
    return -1 if count >= 64 else (1 << count) - 1


def sign_extended(word: int, bits: int = 32) -> int:
    """The signed value of a word's lowest bits."""
    return word << 64 - bits >> 64 - bits


def mixed(digest: int, word: int) -> int:
    """A hash with one more word in it. Its upper bits are the best."""
    return (digest ^ digest >> 32 & 0xFFFFFFFF ^ word) * 0x2545F4914F6CDD1D
