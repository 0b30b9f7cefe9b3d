"""Compiles kernels ahead of their first call."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from numba import int64


def compile_for_integers(function: Any) -> Any:
    return compile_for(function, *[int64] * function.py_func.__code__.co_argcount)


def compile_for(function: Any, *types: Any) -> Any:
    """Return numba's result. Ctrl-C takes effect once it is ready."""
    with _signals_held():
        function.compile(types)
    return function.overloads[types]


@contextmanager
def _signals_held() -> Iterator[None]:
    """LLVM calls back into Python, where a handler's exception is dropped and spoils the code."""
    with ExitStack() as afterwards:
        if threading.current_thread() is threading.main_thread():  # Only it runs handlers.
            pending = afterwards.enter_context(ExitStack())
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(handler := signal.getsignal(number)):
                    afterwards.callback(signal.signal, number, handler)
                    signal.signal(number, lambda *call, run=handler: pending.callback(run, *call))
        yield
