"""Functions that are compiled to machine code, each once, and only if a kernel can reach it.

A routine takes and returns numbers and pointers, by its annotations. It may call other routines,
and plain functions, which are inlined. `compiler` has the part of Python that they may use.
"""

import ctypes
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast, get_type_hints

from gputool_core.emulator.native.linker import Code, digest, link
from gputool_core.emulator.native.members import word_type
from gputool_core.emulator.native.structs import Pointer
from gputool_core.emulator.native.values import Word, integer, unwrapped, wrapped

Function = TypeVar("Function", bound=Callable[..., Any])


class Routine(Code):
    def __init__(self, function: Callable[..., Any], variant: str = "") -> None:
        symbol = f"{function.__module__}.{function.__qualname__}{variant}"
        if not symbol.startswith("gputool_core."):  # The cache knows only our own source.
            symbol += digest(Path(function.__code__.co_filename).read_bytes())
        super().__init__(symbol)
        self.function = function
        self._owner: type = object
        self.export()

    def __set_name__(self, owner: type, _name: str) -> None:
        self._owner = owner

    def specialized(self, owner: type, variant: str) -> "Routine":
        """The method, for a `self` of this type. `variant` tells the type from all others."""
        special = Routine(self.function, f".{variant}")
        special._owner = owner
        return special

    def __call__(self, *arguments: Pointer | int) -> int:
        """Run it from Python, without the GIL."""
        words = [value.address if isinstance(value, Pointer) else value for value in arguments]
        return int(self._from_python(*words))

    def build(self) -> tuple[Any, Sequence[Code]]:
        from gputool_core.emulator.native.compiler import Compiler  # Cached code needs none.

        names = inspect.signature(self.function).parameters
        compiler = Compiler(self.symbol, len(names))
        types = (word_type(self._hints.get(name, self._owner)) for name in names)
        arguments = list(map(Word, compiler.arguments, types))
        return compiler.finish(compiler.call(self.function, arguments))

    def expand(self, compiler: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return self.expand_call(compiler, self, arguments, keywords)

    def expand_call(
        self,
        compiler: Any,
        code: Code | Word,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> Any:
        """Compile a call of `code`, which has this routine's parameters."""
        bound = inspect.signature(self.function).bind(*arguments, **keywords)
        bound.apply_defaults()
        result = compiler.call_code(code, bound.arguments.values())
        return compiler.converted(result, self._hints["return"])

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return get_type_hints(self.function)

    @cached_property
    def _from_python(self) -> Any:
        link([self])
        parameters = [ctypes.c_int64] * self.function.__code__.co_argcount
        return ctypes.CFUNCTYPE(ctypes.c_int64, *parameters)(self.address)


def routine(function: Function) -> Function:
    return cast(Function, Routine(function))


class Macro:
    """A call that `expand(compiler, *values)` compiles. Python itself cannot make it."""

    def __init__(self, expand: Callable[..., Any]) -> None:
        self.expand = expand

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise TypeError("only a routine can call this")


def operation(emit: Callable[..., Any]) -> Callable[..., int]:
    """Let routines call `emit(builder, *words)`, which writes LLVM code."""

    def expand(compiler: Any, *words: Any) -> Any:
        return wrapped(compiler.builder, emit(compiler.builder, *map(integer, words)))

    return Macro(expand)


def staged(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `operation`, but constants stay Python's, and vectors pass both ways."""

    def expand(compiler: Any, *values: Any) -> Any:
        return wrapped(compiler.builder, function(compiler.builder, *map(unwrapped, values)))

    return Macro(expand)


# Calls the code at an address, with words.
invoke: Callable[..., int] = Macro(
    lambda compiler, address, *words: compiler.call_code(address, words)
)
