"""Raw memory and C calls for kernels. Nothing here checks a bound, or needs alignment.

Addresses are plain integers, so a kernel is compiled once for every dtype and counts no
references. Take the address only of a kernel's argument: numba frees a local array after its last
use by name.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.types.containers import StarArgTuple
from numba.extending import intrinsic

Operation = Callable[..., int]
Words = Any  # A pointer to int64.

BYTE, INT, WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_C_TYPES = {"word": WORD, "int": INT, "pointer": BYTE.as_pointer(), "void": ir.VoidType()}


def operation(emit: Callable[..., Any], result: Any = types.int64) -> Operation:
    """Make `emit(builder, *words)`, which writes LLVM code, callable from kernels.

    Every argument is cast to int64. The call gives what `emit` returns if that is a `result`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = cgutils.unpack_tuple(builder, arguments[0])
        typed = zip(values, signature.args[0].types, strict=True)
        value = emit(builder, *(context.cast(builder, *pair, types.int64) for pair in typed))
        return value if getattr(value, "type", None) == context.get_value_type(result) else WORD(0)

    def describe(_: Any, *words):  # type: ignore[no-untyped-def]
        return result(StarArgTuple.from_types(words)), generate

    defined = intrinsic(describe)
    defined.emit = emit  # So that the same code can be built for another processor.
    return cast(Operation, defined)


def emit_pointer(builder: Any, address: Any, kind: Any = WORD) -> Any:
    return builder.inttoptr(address, kind.as_pointer())


def emit_load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(emit_pointer(builder, address, kind), align=1)


def emit_store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, emit_pointer(builder, address, value.type), align=1)


def emit_call(builder: Any, name: str, prototype: Any, arguments: Any = ()) -> Any:
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)


def c_function(name: str, result: str, *parameters: str) -> Operation:
    """A function of the C library or the interpreter. Types are word, int, pointer or void."""
    prototype = ir.FunctionType(_C_TYPES[result], [_C_TYPES[kind] for kind in parameters])

    def emit(builder: Any, *words: Any) -> Any:
        arguments = [
            (builder.inttoptr if kind == "pointer" else builder.trunc)(word, _C_TYPES[kind])
            for word, kind in zip(words, parameters, strict=True)
        ]
        value = emit_call(builder, name, prototype, arguments)
        widen = builder.ptrtoint if result == "pointer" else builder.sext
        return None if result == "void" else widen(value, WORD)

    return operation(emit)


def scratch(size: int) -> Operation:
    """An operation that gives the address of `size` bytes on its caller's stack."""
    space = ir.ArrayType(WORD, size // 8)
    return operation(lambda b: b.ptrtoint(cgutils.alloca_once(b, space), WORD))


def _load_and_store(bits: int) -> tuple[Operation, Operation]:
    kind = ir.IntType(bits)
    return (
        operation(lambda b, address: b.zext(emit_load(b, address, kind), WORD)),
        operation(lambda b, address, word: emit_store(b, address, b.trunc(word, kind))),
    )


load, store = _load_and_store(64)
(load8, store8), (load16, store16), (load32, store32) = map(_load_and_store, (8, 16, 32))
words_at: Callable[[int], Words] = operation(emit_pointer, types.CPointer(types.int64))

# These wrap at 2**64; numba lets LLVM assume that its own +, - and * never do.
wrapping_add = operation(lambda b, left, right: b.add(left, right))
wrapping_sub = operation(lambda b, left, right: b.sub(left, right))
wrapping_mul = operation(lambda b, left, right: b.mul(left, right))
leading_zeros = operation(lambda b, word: b.ctlz(word, cgutils.false_bit))


@intrinsic  # type: ignore[untyped-decorator]
def address_of(_: Any, buffer: Any) -> Any:
    """The address of the first byte of an array, a `bytes` or a `memoryview`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(buffer)(context, builder, values[0]).data, WORD)

    return types.int64(buffer), generate


@operation
def copy(builder: Any, target: Any, source: Any, length: Any) -> None:
    target, source = (emit_pointer(builder, address, BYTE) for address in (target, source))
    cgutils.raw_memcpy(builder, target, source, length, 1)


@operation
def prefetch(builder: Any, address: Any) -> None:
    """Ask for a cache line. Any address will do: a prefetch never faults."""
    pointer = emit_pointer(builder, address, BYTE)
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, INT, INT, INT])
    function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], signature)
    builder.call(function, [pointer, INT(0), INT(3), INT(1)])  # Read, keep close, data.
