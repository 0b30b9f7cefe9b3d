"""Functions that numba compiles for their annotations, with no Python wrapper around them.

numba optimises a callee again inside every caller, which for a whole emulator takes minutes. So
routines call each other through a table of addresses: each is compiled and cached once, and only
if the kernel at hand can reach it.
"""

import ctypes
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar, cast, get_type_hints

import llvmlite.binding as llvm
import numba
from llvmlite import ir

from gputool_core.emulator.native.structs import Pointer, declare, numba_type
from gputool_core.jit import signals_deferred
from gputool_core.jit.cache import DiskCache
from gputool_core.jit.intrinsics import WORD, operation

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_LOADING = threading.RLock()


class _Compiled:
    def __init__(self, function: Callable[..., Any], is_helper: bool) -> None:
        self._function, self._is_helper = function, is_helper
        self._symbol = f"{function.__module__}.{function.__name__}.entry"
        self._entry = ctypes.c_int64()
        self._is_loaded = False
        llvm.add_symbol(self._symbol, ctypes.addressof(self._entry))
        declare(self, self._annotations, self._emit_call)

    def __call__(self, *arguments: Pointer | int) -> int:
        """Run it from Python, without the GIL."""
        result, exception = ctypes.c_int64(), ctypes.c_int64()
        words = [ctypes.addressof(result), ctypes.addressof(exception)]
        words += [value.address if isinstance(value, Pointer) else value for value in arguments]
        ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * len(words))(self.load())(*words)
        return result.value

    def load(self) -> int:
        with _LOADING:
            pending, found = [self], dict[_Compiled, None]()
            while pending:
                if not (routine := pending.pop())._is_loaded and routine not in found:
                    found[routine] = None
                    pending += routine._callees()
            for routine in found:
                if not routine._is_helper:
                    library, name = routine._result.library, routine._result.fndesc.llvm_func_name
                    routine._entry.value = library.get_pointer_to_function(name)
            for routine in found:  # Only now, as Ctrl-C may have cut the last loop short.
                routine._is_loaded = True
            return self._entry.value

    def _annotations(self) -> tuple[Any, ...]:
        *arguments, result = get_type_hints(self._function).values()
        return result, *arguments

    def _callees(self) -> list["_Compiled"]:
        named = map(self._function.__globals__.get, self._function.__code__.co_names)
        return [value for value in named if isinstance(value, _Compiled)]

    @cached_property
    def _result(self) -> Any:
        dispatcher = numba.njit(error_model="numpy", forceinline=self._is_helper, **_OPTIONS)(
            self._function
        )
        if not self._is_helper:
            dispatcher._cache = DiskCache(self._function, dispatcher.targetctx, has_arrays=False)
        result, *arguments = map(numba_type, self._annotations())
        with signals_deferred():
            dispatcher.compile(result(*arguments))
        return dispatcher.overloads[tuple(arguments)]

    def _emit_call(self, context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, types = context.call_conv, (signature.return_type, signature.args)
        if self._is_helper:
            context.add_linking_libs([self._result.library])
            callee = context.declare_function(builder.module, self._result.fndesc)
        else:
            module = builder.module
            entry = module.globals.get(self._symbol) or ir.GlobalVariable(
                module, WORD, self._symbol
            )
            pointer = convention.get_function_type(*types).as_pointer()
            callee = builder.inttoptr(builder.load(entry), pointer)
        return convention.call_function(builder, callee, *types, values)[1]


def routine(function: Function) -> Function:
    """Compile on first use, and cache on disk. It cannot raise, or allocate arrays."""
    return cast(Function, _Compiled(function, is_helper=False))


def helper(function: Function) -> Function:
    """A function so small that each routine that calls it takes a copy."""
    return cast(Function, _Compiled(function, is_helper=True))


def entry_point(function: Callable[..., Any]) -> int:
    """Load a routine and all that it calls, and return its address for `invoke`."""
    return cast(_Compiled, function).load()


@operation
def invoke(builder: Any, address: Any, *words: Any) -> None:
    """Call the routine at `address`. numba's convention puts two pointers first."""
    with builder.goto_entry_block():
        unused = builder.ptrtoint(builder.alloca(WORD), WORD)
    prototype = ir.FunctionType(ir.IntType(32), [WORD] * (2 + len(words)))
    builder.call(builder.inttoptr(address, prototype.as_pointer()), [unused, unused, *words])
