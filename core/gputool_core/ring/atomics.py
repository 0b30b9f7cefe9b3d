"""Atomics, system calls and the clock, for the ring's kernels.

LLVM picks the instructions. An acquire load, a release store and the fence are mov, mov and a
locked operation on x86-64, and ldar, stlr and dmb on AArch64.
"""

import platform
import sys
from typing import Any

from llvmlite import ir

from gputool_core.jit import intrinsics, subroutine
from gputool_core.jit.intrinsics import INT, WORD, Operation, emit_call, emit_pointer, operation
from gputool_core.ring.errors import RingError

_SYSTEM_CALLS = {"x86_64": (202, 319), "aarch64": (98, 279)}
SYS_FUTEX, SYS_MEMFD_CREATE = _SYSTEM_CALLS.get(platform.machine(), (-1, -1))
CLOCK_MONOTONIC, _CLOCK_MONOTONIC_COARSE = 1, 6
NS_PER_SECOND = 1_000_000_000


def require_support() -> None:
    machine = platform.machine()
    if sys.platform != "linux" or machine not in _SYSTEM_CALLS or sys.maxsize < 1 << 32:
        raise RingError(
            "the ring buffer needs 64-bit Linux on x86-64 or AArch64, and this is "
            f"{sys.platform} on {machine}; the rest of gputool works here"
        )
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        raise RingError("threads that share a ring's handle rely on the GIL; set PYTHON_GIL=1")


def _load_and_store(load_order: str, store_order: str) -> tuple[Operation, Operation]:
    return (
        operation(lambda b, at: b.load_atomic(emit_pointer(b, at), load_order, 8)),
        operation(lambda b, at, value: b.store_atomic(value, emit_pointer(b, at), store_order, 8)),
    )


load_acquire, store_release = _load_and_store("acquire", "release")
load_relaxed, store_relaxed = _load_and_store("monotonic", "monotonic")
full_fence = operation(lambda b: b.fence("seq_cst"))


@operation
def relax(builder: Any) -> None:
    """Tell the processor that this loop is a spin."""
    if platform.machine() == "x86_64":
        emit_call(builder, "llvm.x86.sse2.pause", ir.FunctionType(ir.VoidType(), []))
    else:
        yield_hint = [INT(1)]
        emit_call(builder, "llvm.aarch64.hint", ir.FunctionType(ir.VoidType(), [INT]), yield_hint)


@operation
def system_call(builder: Any, *words: Any) -> Any:
    """Return the call's result, or minus its errno."""
    result = emit_call(builder, "syscall", ir.FunctionType(WORD, [WORD], var_arg=True), words)
    errno = builder.load(
        emit_call(builder, "__errno_location", ir.FunctionType(INT.as_pointer(), []))
    )
    failed = builder.icmp_signed("<", result, WORD(0))
    return builder.select(failed, builder.neg(builder.sext(errno, WORD)), result)


timespec = intrinsics.scratch(16)
_clock_gettime = intrinsics.c_function("clock_gettime", "int", "int", "pointer")


@subroutine
def _read_clock(clock_id: int) -> int:
    time = timespec()
    _clock_gettime(clock_id, time)
    return intrinsics.load(time) * NS_PER_SECOND + intrinsics.load(time + 8)


@subroutine
def now_ns() -> int:
    """The clock of `time.monotonic_ns`."""
    return _read_clock(CLOCK_MONOTONIC)


@subroutine
def coarse_now_ns() -> int:
    """The same clock, up to a scheduler tick behind, at a fraction of the cost."""
    return _read_clock(_CLOCK_MONOTONIC_COARSE)
