"""Operations on all 32 lanes at once, for routines. A set of lanes is a mask of 32 bits."""

from collections.abc import Callable, Iterable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl, lower_builtin
from numba.extending import intrinsic, models, register_model

from gputool_core.emulator.native.vectors import Vector
from gputool_core.jit.intrinsics import BYTE, INT, WORD, c_function, emit_pointer, operation

ALL = 0xFFFFFFFF

count = operation(lambda builder, mask: builder.ctpop(mask))
first = operation(lambda builder, mask: builder.cttz(mask, cgutils.false_bit))
fill_bytes = c_function("memset", "pointer", "pointer", "int", "word")


class _Lanes(types.SimpleIteratorType):  # type: ignore[misc]
    """Iterates by clearing the bits of a mask on the stack."""


@register_model(_Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes_type: _Lanes) -> None:
        super().__init__(manager, lanes_type, WORD.as_pointer())


def _iterate(_: Any, mask: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return cgutils.alloca_once_value(builder, values[0])

    return _Lanes("lanes", types.int64)(types.int64), generate


def _next_lane(_context: Any, builder: Any, _signature: Any, values: Any, result: Any) -> None:
    mask = builder.load(values[0])
    result.set_valid(builder.icmp_unsigned("!=", mask, WORD(0)))
    result.yield_(builder.cttz(mask, cgutils.false_bit))
    builder.store(builder.and_(mask, builder.sub(mask, WORD(1))), values[0])


lower_builtin("iternext", _Lanes)(iternext_impl(RefType.UNTRACKED)(_next_lane))
each_lane = cast(Callable[[int], Iterable[int]], intrinsic(_iterate))


@operation
def nonzero(builder: Any, row: Any) -> Any:
    return Vector.load(builder, row).differs(0).mask()


@operation
def equal_to(builder: Any, row: Any, value: Any) -> Any:
    return Vector.load(builder, row).equals(value).mask()


@operation
def at_least(builder: Any, row: Any, value: Any) -> Any:
    return (Vector.load(builder, row) >= value).mask()


@operation
def lowest(builder: Any, row: Any, lanes: Any) -> Any:
    """The least value of these lanes; ALL if there are none."""
    return Vector.of_mask(builder, lanes).where(Vector.load(builder, row), ALL).reduce("umin")


@operation
def fill(builder: Any, row: Any, lanes: Any, value: Any) -> None:
    Vector.load(builder, row).like(value).store_lanes(row, lanes)


@operation
def copy_lanes(builder: Any, row: Any, lanes: Any, source: Any) -> None:
    Vector.load(builder, source).store_lanes(row, lanes)


@operation
def increment(builder: Any, row: Any, lanes: Any) -> None:
    (Vector.load(builder, row) + Vector.of_mask(builder, lanes).resized(32)).store(row)


@operation
def raise_to(builder: Any, row: Any, source: Any) -> None:
    Vector.load(builder, row).max(Vector.load(builder, source)).store(row)


@operation
def set_addresses(builder: Any, addresses: Any, low: Any, high: Any, offset: Any) -> None:
    """Join two rows into 32 words of 64 bits, and add `offset`."""
    halves = [lane + half for lane in range(32) for half in (0, 32)]
    joined = Vector.load(builder, low).shuffled(halves, Vector.load(builder, high)).value
    (Vector(builder, builder.bitcast(joined, ir.VectorType(WORD, 32))) + offset).store(addresses)


@operation
def set_short_addresses(builder: Any, addresses: Any, row: Any, offset: Any, base: Any) -> None:
    """The same for addresses that wrap at 32 bits, in a window that starts at `base`."""
    ((Vector.load(builder, row) + offset).resized(64) + base).store(addresses)


@operation
def aligned_within(builder: Any, addresses: Any, start: Any, last: Any, size: Any) -> Any:
    """The lanes whose address is a multiple of `size`, from `start` to `last`."""
    given = Vector.load(builder, addresses, WORD).signed()
    misaligned = (given.resized(32) & builder.sub(size, WORD(1))).differs(0)
    return ((given >= start) & (given <= last) & ~misaligned).mask()


@operation
def all_aligned_within(builder: Any, addresses: Any, start: Any, last: Any, size: Any) -> Any:
    """Whether `aligned_within` would give every lane. It needs no comparison, so it is quicker."""
    given = Vector.load(builder, addresses, WORD)
    signs = ((given - start) | (given.like(last) - given)) & -(1 << 63)
    faults = builder.or_(WORD(-(1 << 63)), builder.sub(size, WORD(1)))
    is_good = builder.icmp_unsigned(
        "==", builder.and_((signs | given).reduce("or"), faults), WORD(0)
    )
    return builder.zext(is_good, WORD)


@operation
def in_line(builder: Any, addresses: Any, line: Any) -> Any:
    """The lanes whose address is in the 128 bytes from `line`."""
    return (Vector.load(builder, addresses, WORD) & -128).equals(line).mask()


@operation
def set_line_offsets(builder: Any, offsets: Any, addresses: Any) -> None:
    (Vector.load(builder, addresses, WORD).resized(8) & 127).store(offsets)


def _bytes_touched(builder: Any, offsets: Any, size: Any, half: Any) -> Vector:
    """For each lane, a bit for each byte that it touches in one half of a line."""
    start: Vector = Vector.load(builder, offsets, BYTE).resized(64) - builder.mul(half, WORD(64))
    ones: Vector = start.like(builder.sub(builder.shl(WORD(1), size), WORD(1)))
    return ones << start


@operation
def bytes_of(builder: Any, offsets: Any, size: Any, lanes: Any, half: Any) -> Any:
    touched = _bytes_touched(builder, offsets, size, half)
    return Vector.of_mask(builder, lanes).where(touched, 0).reduce("or")


@operation
def lanes_touching(builder: Any, offsets: Any, size: Any, low: Any, high: Any) -> Any:
    halves = (_bytes_touched(builder, offsets, size, WORD(half)) for half in (0, 1))
    return ((next(halves) & low) | (next(halves) & high)).differs(0).mask()


@operation
def same_offsets(builder: Any, left: Any, right: Any) -> Any:
    return Vector.load(builder, left, BYTE).equals(Vector.load(builder, right, BYTE)).mask()


@operation
def gather(builder: Any, row: Any, addresses: Any, bias: Any) -> None:
    """Load 32 bits from `addresses[lane] + bias` for every lane."""
    places, result = emit_pointer(builder, addresses), Vector.load(builder, row)
    for lane in map(INT, range(32)):
        # Atomic only so that LLVM leaves these as scalar loads, which are quicker than its gather.
        place = builder.load_atomic(builder.gep(places, [lane]), "monotonic", 8)
        word = builder.load(emit_pointer(builder, builder.add(place, bias), INT), align=1)
        result = Vector(builder, builder.insert_element(result.value, word, lane))
    result.store(row)


@operation
def memory_fence(builder: Any) -> None:
    builder.fence("seq_cst")
