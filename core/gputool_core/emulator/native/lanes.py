"""Operations on all 32 lanes at once, for routines. A set of lanes is a mask of 32 bits."""

import ast
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir

from gputool_core.emulator.native.builtin_calls import Loop
from gputool_core.emulator.native.linker import processor_features
from gputool_core.emulator.native.routines import Macro, operation, staged
from gputool_core.emulator.native.structs import U32
from gputool_core.emulator.native.values import combine
from gputool_core.emulator.native.vectors import FALSE, FLOATS, INT, WORD, Vector, emit_call

ALL = 0xFFFFFFFF
CAN_PERMUTE = "avx512f" in processor_features()

count = operation(lambda builder, mask: builder.ctpop(mask))
first = operation(lambda builder, mask: builder.cttz(mask, FALSE))  # 64 if there is none.
last = operation(lambda builder, mask: builder.sub(WORD(63), builder.ctlz(mask, FALSE)))


def _each_lane(compiler: Any, mask: Any) -> Loop:
    builder = compiler.builder
    return Loop(
        mask,
        lambda rest: rest,
        lambda rest: compiler.call(first, [rest]),
        lambda rest: combine(builder, ast.BitAnd, rest, combine(builder, ast.Sub, rest, 1)),
    )


each_lane: Callable[[int], Iterable[int]] = Macro(_each_lane)


def _word(value: Any) -> Any:
    return WORD(value) if isinstance(value, int) else value


# vector(address, bits=32, count=32) loads integers, and doubles(address, count) f64 values.
vector: Callable[..., Vector] = staged(
    lambda builder, address, bits=32, count=32: Vector.load(
        builder, address, ir.IntType(bits), count
    )
)
doubles: Callable[[Any, int], Vector] = staged(
    lambda builder, address, count: Vector.load(builder, address, FLOATS[64], count)
)
of_mask: Callable[[int], Vector] = staged(lambda b, mask: Vector.of_mask(b, _word(mask)))
lane_ids: Callable[[], Vector] = staged(
    lambda builder: Vector(builder, ir.Constant(ir.VectorType(INT, 32), list(range(32))))
)


@staged
def masked_vector(builder: Any, address: Any, lanes: Any, bits: int = 32) -> Vector:
    """Load only these lanes, so that the others' addresses need not exist. They give 0."""
    kind, mask = ir.VectorType(ir.IntType(bits), 32), Vector.of_mask(builder, lanes).value
    values = [builder.inttoptr(address, kind.as_pointer()), INT(1), mask, ir.Constant(kind, None)]
    prototype = ir.FunctionType(kind, [value.type for value in values])
    return Vector(builder, emit_call(builder, f"llvm.masked.load.v32i{bits}.p0", prototype, values))


@staged
def masked_store(builder: Any, address: Any, lanes: Any, given: Vector) -> None:
    pointer, mask = given.value.type.as_pointer(), Vector.of_mask(builder, lanes).value
    values = [given.value, builder.inttoptr(address, pointer), INT(1), mask]
    prototype = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    emit_call(builder, f"llvm.masked.store.v32i{given.bits}.p0", prototype, values)


@staged
def pick_words(builder: Any, address: Any, indices: Vector) -> Vector:
    """Sixteen of the 32 words at `address`. Only where CAN_PERMUTE."""
    low, high = (Vector.load(builder, builder.add(address, WORD(at)), INT, 16) for at in (0, 64))
    values = [low.value, indices.value, high.value]
    prototype = ir.FunctionType(low.value.type, [value.type for value in values])
    return Vector(
        builder, emit_call(builder, "llvm.x86.avx512.vpermi2var.d.512", prototype, values)
    )


def splat(value: int) -> Vector:
    return lane_ids().like(value)


def nonzero(row: U32) -> int:
    return int(vector(row).differs(0).mask())


def equal_to(row: U32, value: int) -> int:
    return int(vector(row).equals(value).mask())


def at_least(row: U32, value: int) -> int:
    return int((vector(row) >= value).mask())


def lowest(row: U32, lanes: int) -> int:
    """The least value of these lanes; ALL if there are none."""
    return int(of_mask(lanes).where(vector(row), ALL).reduce("umin"))


def put(row: U32, lanes: int, values: Vector) -> None:
    if lanes == ALL:  # A later load need not wait for a whole store, as it must for a masked one.
        values.store(row)
    else:
        of_mask(lanes).where(values, vector(row)).store(row)


def fill(row: U32, lanes: int, value: int) -> None:
    put(row, lanes, splat(value))


def copy_lanes(row: U32, lanes: int, source: U32) -> None:
    put(row, lanes, vector(source))


def increment(row: U32, lanes: int) -> None:
    put(row, lanes, vector(row) + 1)
