"""What numba's Python cannot say: atomics, raw memory and system calls. Addresses are integers.

LLVM picks the instructions. An acquire load, a release store and the fence are mov, mov and a
locked operation on x86-64, and ldar, stlr and dmb on AArch64.
"""

import platform
import sys
from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import StarArgTuple
from numba.extending import intrinsic

from gputool_core.jit import subroutine
from gputool_core.ring.errors import RingError

if numba.config.DISABLE_JIT:  # Not even the kernels' decorators would work.
    raise RingError("the ring buffer's atomics must be compiled; unset NUMBA_DISABLE_JIT")

_SYSTEM_CALLS = {"x86_64": (202, 319), "aarch64": (98, 279)}
SYS_FUTEX, SYS_MEMFD_CREATE = _SYSTEM_CALLS.get(platform.machine(), (-1, -1))
CLOCK_MONOTONIC = 1
NS_PER_SECOND = 1_000_000_000

_WORD = ir.IntType(64)
_INT = ir.IntType(32)
_POINTER = ir.IntType(8).as_pointer()
_C_TYPES = {"word": _WORD, "int": _INT, "pointer": _POINTER, "void": ir.VoidType()}

Operation = Callable[..., int]


def require_support() -> None:
    machine = platform.machine()
    if sys.platform != "linux" or machine not in _SYSTEM_CALLS or sys.maxsize < 1 << 32:
        raise RingError(
            "the ring buffer needs 64-bit Linux on x86-64 or AArch64, and this is "
            f"{sys.platform} on {machine}; the rest of gputool works here"
        )
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        raise RingError("threads that share a ring's handle rely on the GIL; set PYTHON_GIL=1")


def _operation(emit: Callable[..., Any]) -> Operation:
    """Make `emit(builder, *words)` callable from kernels. Integers go in, and one comes out."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = zip(
            cgutils.unpack_tuple(builder, arguments[0]), signature.args[0].types, strict=True
        )
        result = emit(builder, *(context.cast(builder, *value, types.int64) for value in values))
        return result if getattr(result, "type", None) == _WORD else _WORD(0)

    def describe(_: Any, *words):  # type: ignore[no-untyped-def]
        return types.int64(StarArgTuple.from_types(words)), generate

    operation = intrinsic(describe)
    operation.emit = emit  # So that the same code can be built for another processor.
    return cast(Operation, operation)


def _at(builder: Any, address: Any, bits: int = 64) -> Any:
    return builder.inttoptr(address, ir.IntType(bits).as_pointer())


def _call(builder: Any, name: str, prototype: Any, arguments: Any = ()) -> Any:
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)


def c_function(name: str, result: str, *parameters: str) -> Operation:
    """A function of the C library or the interpreter. Types are word, int, pointer or void."""
    prototype = ir.FunctionType(_C_TYPES[result], [_C_TYPES[each] for each in parameters])

    def emit(builder: Any, *words: Any) -> Any:
        arguments = [
            (builder.inttoptr if kind is _POINTER else builder.trunc)(word, kind)
            for word, kind in zip(words, prototype.args, strict=True)
        ]
        value = _call(builder, name, prototype, arguments)
        if result == "void":
            return None
        return (builder.ptrtoint if result == "pointer" else builder.sext)(value, _WORD)

    return _operation(emit)


def scratch(size: int) -> Operation:
    """An operation that gives the address of `size` bytes on its caller's stack."""
    space = ir.ArrayType(_WORD, size // 8)
    return _operation(lambda b: b.ptrtoint(cgutils.alloca_once(b, space), _WORD))


load = _operation(lambda b, address: b.load(_at(b, address), align=8))
store = _operation(lambda b, address, value: b.store(value, _at(b, address), align=8))
load_unaligned = _operation(lambda b, address: b.load(_at(b, address), align=1))
store_unaligned = _operation(lambda b, address, value: b.store(value, _at(b, address), align=1))
load_acquire = _operation(lambda b, address: b.load_atomic(_at(b, address), "acquire", 8))
load_relaxed = _operation(lambda b, address: b.load_atomic(_at(b, address), "monotonic", 8))
store_release = _operation(
    lambda b, address, value: b.store_atomic(value, _at(b, address), "release", 8)
)
store_relaxed = _operation(
    lambda b, address, value: b.store_atomic(value, _at(b, address), "monotonic", 8)
)
full_fence = _operation(lambda b: b.fence("seq_cst"))

# Positions wrap at 2**64, and numba lets LLVM assume that its own + and - never do.
advance = _operation(lambda b, position, count: b.add(position, count))
distance = _operation(lambda b, later, earlier: b.sub(later, earlier))
times = _operation(lambda b, left, right: b.mul(left, right))
leading_zeros = _operation(lambda b, word: b.ctlz(word, cgutils.false_bit))


@intrinsic  # type: ignore[untyped-decorator]
def address_of(_: Any, buffer: Any) -> Any:
    """Where the first byte of a `bytes` or a `memoryview` is."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        return builder.ptrtoint(array.data, _WORD)

    return types.int64(buffer), generate


@_operation
def copy(builder: Any, target: Any, source: Any, length: Any) -> None:
    cgutils.raw_memcpy(builder, _at(builder, target, 8), _at(builder, source, 8), length, 1)


@_operation
def relax(builder: Any) -> None:
    """Tell the processor that this loop is a spin."""
    if platform.machine() == "x86_64":
        _call(builder, "llvm.x86.sse2.pause", ir.FunctionType(ir.VoidType(), []))
    else:
        yield_hint = [_INT(1)]
        _call(builder, "llvm.aarch64.hint", ir.FunctionType(ir.VoidType(), [_INT]), yield_hint)


@_operation
def system_call(builder: Any, *words: Any) -> Any:
    """Return the call's result, or minus its errno."""
    result = _call(builder, "syscall", ir.FunctionType(_WORD, [_WORD], var_arg=True), words)
    errno = builder.load(_call(builder, "__errno_location", ir.FunctionType(_INT.as_pointer(), [])))
    failed = builder.icmp_signed("<", result, _WORD(0))
    return builder.select(failed, builder.neg(builder.sext(errno, _WORD)), result)


timespec = scratch(16)
_clock_gettime = c_function("clock_gettime", "int", "int", "pointer")


@subroutine
def now_ns() -> int:
    """The clock of `time.monotonic_ns`."""
    time = timespec()
    _clock_gettime(CLOCK_MONOTONIC, time)
    return load(time) * NS_PER_SECOND + load(time + 8)
