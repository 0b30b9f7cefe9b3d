"""How every kernel is compiled. `cache` stores them, and `intrinsics` has their raw operations."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from gputool_core.errors import GputoolError
from gputool_core.jit.cache import DiskCache

Function = TypeVar("Function", bound=Callable[..., Any])

if numba.config.DISABLE_JIT:  # Intrinsics have no meaning in Python.
    raise GputoolError("gputool's kernels must be compiled; unset NUMBA_DISABLE_JIT")


def kernel(function: Function) -> Function:
    """Compile on first call, cache on disk, and run without the GIL. Not for closures.

    Ctrl-C waits for a kernel to compile or return, so give each call a bounded amount of work.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    dispatcher._cache = DiskCache(function, dispatcher.targetctx)
    dispatcher.compile = signals_deferred()(dispatcher.compile)
    return cast(Function, dispatcher)


def compile_for_integers(function: Any) -> Any:
    """Compile a kernel ahead of its first call, and return numba's result."""
    types = (numba.int64,) * function.py_func.__code__.co_argcount
    function.compile(types)
    return function.overloads[types]


def subroutine(function: Function) -> Function:
    """Let kernels call this function. Called from Python, it stays plain Python."""
    return cast(Function, register_jitable(error_model="numpy")(function))


@contextmanager
def signals_deferred() -> Iterator[None]:
    """LLVM calls back into Python, where a handler's exception is dropped and spoils the code."""
    with ExitStack() as afterwards:
        if threading.current_thread() is threading.main_thread():  # Only it runs handlers.
            pending = afterwards.enter_context(ExitStack())
            for number in signal.Signals:
                if callable(handler := signal.getsignal(number)):
                    afterwards.callback(signal.signal, number, handler)
                    signal.signal(number, lambda *call, run=handler: pending.callback(run, *call))
        yield
